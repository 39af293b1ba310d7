"""The internal API of `history`."""

from instar_proto.history._rows import Drafted, Entry, decoded
