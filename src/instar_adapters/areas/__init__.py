"""Each area's async API, such as `instar.topics`. They run the core's flows, and do their I/O."""
