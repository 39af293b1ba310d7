"""The internal API of `migrations`."""

from instar_proto.migrations._format_3 import is_dissolved
