"""`instar.hub`. Not built yet."""

from instar_adapters.areas.base import Area


class HubArea(Area):
    pass
