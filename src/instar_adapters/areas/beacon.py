"""`instar.beacon`. Not built yet."""

from instar_adapters.areas.base import Area


class BeaconArea(Area):
    pass
