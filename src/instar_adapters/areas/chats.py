"""`instar.chats`. Not built yet."""

from instar_adapters.areas.base import Area


class ChatsArea(Area):
    pass
