"""The `[telegram]` and `[slack]` sections. Their secrets come from the environment."""

import re
from typing import Literal

from instar_proto.machine import Settings

_URL = re.compile(r"https?://[^\s/?#]+[^\s?#]*")
_SLACK_ID = re.compile(r"[A-Z0-9]{2,40}")


class TelegramSettings(Settings, frozen=True):
    enabled: bool = False
    updates: Literal["polling", "webhook", "off"] = "polling"
    """`off` only sends, for a host that reads the bot's updates with another library."""
    webhook_url: str | None = None
    operator_chat: int | None = None
    direct_chats: tuple[int, ...] = ()
    """Groups in which every message counts as addressed to the bot."""
    base_url: str = "https://api.telegram.org"

    def __post_init__(self) -> None:
        _check_url(self.base_url, "base_url")
        if self.webhook_url is not None:
            _check_url(self.webhook_url, "webhook_url")
            if self.updates != "webhook":
                raise ValueError('webhook_url needs updates = "webhook"')


class SlackSettings(Settings, frozen=True):
    enabled: bool = False
    updates: Literal["webhook", "off"] = "webhook"
    operator_chat: str | None = None
    direct_chats: tuple[str, ...] = ()
    """Channels in which every message counts as addressed to the bot."""
    base_url: str = "https://slack.com/api"

    def __post_init__(self) -> None:
        _check_url(self.base_url, "base_url")
        if self.operator_chat is not None and not _SLACK_ID.fullmatch(self.operator_chat):
            raise ValueError("operator_chat must be an id such as C0123ABCD, not a name")
        if not all(map(_SLACK_ID.fullmatch, self.direct_chats)):
            raise ValueError("direct_chats must be ids such as C0123ABCD, not names")


def _check_url(url: str, key: str) -> None:
    if not _URL.fullmatch(url):
        raise ValueError(f"{key} must be an http:// or https:// URL with no query")
