"""`instar.org`. Not built yet."""

from instar_adapters.areas.base import Area


class OrgArea(Area):
    pass
