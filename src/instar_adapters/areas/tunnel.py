"""`instar.tunnel`. Not built yet."""

from instar_adapters.areas.base import Area


class TunnelArea(Area):
    pass
