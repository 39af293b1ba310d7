"""Chat platforms, and the interface by which a host adds another. See `instar.chats`."""

from instar_adapters.chat._platform import Button, ChatError, Platform, Press
from instar_proto.inbox import ChatTopic, Update

__all__ = ["Button", "ChatError", "ChatTopic", "Platform", "Press", "Update"]
