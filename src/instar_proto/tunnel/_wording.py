"""What the owner and the group read, and the data on the prompt's buttons."""

import re
from datetime import UTC, datetime
from typing import Literal

from instar_proto.tunnel.events import Action, Verdict

Ending = Literal["granted", "declined", "expired", "recovered", "stopped", "restarted"]
GroupNews = Literal["asking", "relay-up", "recovered"]

ENDINGS: dict[Ending, str] = {
    "granted": "You approved the relay. If it comes up, its link follows.",
    "declined": "You declined the relay. I keep trying the usual tunnel.",
    "expired": "The relay question expired, which means no. I keep trying the usual tunnel.",
    "recovered": "The usual tunnel is back, so no relay is needed.",
    "stopped": "The tunnel was stopped, so the relay question is withdrawn.",
    "restarted": "I restarted before you answered the relay question, which means no.",
}
OWNER_NEWS = {
    "link": "I am reachable at {url}",
    "relay-link": "The relay is up. Its operator can read what you send through it.\n{url}",
    "rotated": "My credentials were replaced, as a relay may have seen them. "
    "Earlier logins and shared links no longer work.",
}
GROUP_NEWS: dict[GroupNews, str] = {
    "asking": "My public link is down. I have asked the owner about using a relay.",
    "relay-up": "I am reachable again through a temporary relay. The owner has the link.",
    "recovered": "My usual tunnel is back. The owner has the link.",
}
BUTTONS: dict[Action, str] = {"grant": "Approve the relay", "decline": "Decline"}

_WHY = {
    "rate-limited": "its provider is limiting our requests",
    "binary-missing": "its program is not installed",
    "network": "its provider cannot be reached",
    "process-exit": "its program stopped",
    "timeout": "it took too long to start",
    "reachability-failed": "its link does not answer",
}
_CALLBACK = re.compile(r"tc:([gd]):([0-9a-f]{32})")


def prompt(provider: str, reason: str | None, deadline: float) -> str:
    why = _WHY.get(reason or "", "it could not be started")
    return (
        f"My usual tunnel is down: {why}. May I use the relay {provider} until it is back?\n\n"
        "The relay's operator, and anyone on the path to it, can read all that passes through: "
        "your traffic, your PIN and private links.\n\n"
        "Afterwards I replace the PIN and the token, which ends all logins and shared links.\n\n"
        f"Answer by {datetime.fromtimestamp(deadline, UTC).isoformat(' ', 'seconds')[:19]} UTC. "
        "Silence means no."
    )


def acknowledgement(action: Action, verdict: Verdict | None) -> str:
    """The truthful answer to a press of a button."""
    if verdict == "accepted":
        return "Approved. Starting the relay." if action == "grant" else "Declined."
    if verdict is None:
        return "The tunnel did not answer. See `instar-proto tunnel status`."
    if verdict == "not-owner":
        return "Only the owner can answer this. Nothing changed."
    return "This question has expired or was already answered. Nothing changed."


def callback_data(action: Action, nonce: str) -> str:
    return f"tc:{action[0]}:{nonce}"


def parse_callback(data: str) -> tuple[Action, str] | None:
    """A button's action and nonce, or None if the data is not exactly ours."""
    match = _CALLBACK.fullmatch(data)
    if match is None:
        return None
    return "grant" if match[1] == "g" else "decline", match[2]
