"""Each area's async face, such as `instar.topics`. They do I/O and decide nothing."""
