"""`instar.permissions`. Not built yet."""

from instar_adapters.areas.base import Area


class PermissionsArea(Area):
    pass
