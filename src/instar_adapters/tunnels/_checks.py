"""The tunnel's lines in `instar-proto doctor`. They start nothing and contact nobody."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from instar_adapters._area import Check
from instar_adapters.config import Config
from instar_adapters.tunnels._cloudflared import is_named, tunnel_token
from instar_adapters.tunnels._provider import is_telegram_user


def setup_checks(
    config: Config, *, unknown_relay: str | None, can_rotate: bool, has_messenger: bool
) -> Iterator[Check]:
    settings = config.tunnel
    if not config.server.auth:
        fix = "remove `auth = false` from [server]"
        yield Check("tunnel", "error", "auth is off, so nothing will be exposed", fix)
    if path := shutil.which(settings.cloudflared):
        yield Check("cloudflared", "ok", path)
    else:
        fix = "install it, or give its path as `cloudflared` in [tunnel]"
        yield Check("cloudflared", "error", f"{settings.cloudflared} was not found", fix)
    if settings.config_file and not Path(settings.config_file).is_file():
        yield Check("named tunnel", "error", f"there is no file {settings.config_file}")
    elif is_named(settings):
        yield Check("named tunnel", "ok", f"https://{settings.hostname}")
    elif settings.hostname or settings.config_file or tunnel_token():
        fix = "set `hostname`, and either `config_file` or TUNNEL_TOKEN"
        yield Check("named tunnel", "warning", "half configured, so it is skipped", fix)
    if unknown_relay:
        fix = "check its spelling, unless your code adds it"
        yield Check("relay", "warning", f"{unknown_relay} is not built in", fix)
    else:
        yield _relay(config, can_rotate, has_messenger)


def _relay(config: Config, can_rotate: bool, has_messenger: bool) -> Check:
    settings, telegram = config.tunnel, config.telegram
    if (
        not (settings.relay_providers and settings.relays_enabled)
        or settings.relay_consent != "ask"
    ):
        return Check("relay", "ok", "none is offered")
    if settings.owner is None:
        return Check("relay", "warning", "never offered: nobody can consent", "set `owner`")
    if not can_rotate:
        fix = "pass `rotate` to `use_app`"
        return Check("relay", "warning", "never offered: your app cannot rotate", fix)
    offer = f"{settings.relay_providers[0]} is offered"
    if has_messenger:
        return Check("relay", "ok", f"{offer} through your messenger")
    if not telegram.enabled:
        return Check("relay", "ok", f"{offer} on the command line")
    if not is_telegram_user(settings.owner_id):
        fix = "set `owner` to a numeric Telegram user id"
        return Check("relay", "warning", f"{offer}, but not on Telegram", fix)
    if telegram.updates == "webhook":
        fix = 'set `updates = "polling"` in [telegram]'
        return Check("relay", "warning", "a webhook may arrive through the dead tunnel", fix)
    return Check("relay", "ok", f"{offer} on Telegram")
