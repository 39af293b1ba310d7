"""The `[telegram]` and `[slack]` sections."""

from instar_proto.machine import Settings


class TelegramSettings(Settings, frozen=True):
    pass


class SlackSettings(Settings, frozen=True):
    pass
