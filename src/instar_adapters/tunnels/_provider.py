"""The one interface of all tunnels."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Literal


class Provider(ABC):
    name: str
    tier: Literal[1, 2] = 2
    """Tier 1 is used without asking. Tier 2 is a relay, and needs the owner's consent each time."""
    has_new_names = False
    """Whether each URL's host name is new to DNS, so that a probe must wait for it."""

    @abstractmethod
    async def run(self, port: int, ready: Callable[[str], None]) -> None:
        """Carry traffic to `127.0.0.1:port`, and call `ready` with the public URL once it can.

        It is cancelled to close the tunnel, and must leave nothing open. To return or raise means
        that the tunnel failed or died; `TaskFailed(reason)` says why.
        """
