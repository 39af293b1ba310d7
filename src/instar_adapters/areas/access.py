"""`instar.access`. Not built yet."""

from instar_adapters.areas.base import Area


class AccessArea(Area):
    pass
