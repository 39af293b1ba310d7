"""`instar.tunnel`: a public URL for a local port."""

from instar_adapters.areas.base import Area
from instar_proto.errors import FeatureOff


class TunnelArea(Area):
    async def expose(self, port: int | None = None) -> None:
        """Start keeping a tunnel to our service, which listens on this port. It returns at once."""
        raise FeatureOff("the tunnel has no providers yet")

    async def refuses_credentials(self) -> bool:
        """Whether the token and PIN may have been seen by a relay, and are not yet replaced."""
        return False
