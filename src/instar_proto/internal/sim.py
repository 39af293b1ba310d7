"""The internal API of `sim`."""

from instar_proto.sim._host import START
