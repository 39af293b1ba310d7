"""What a model writes for a beacon report is held to the same rules as the agent's drafts."""

from typing import TYPE_CHECKING

from instar_proto import inbox, org
from instar_proto.beacon.events import ReviewLine
from instar_proto.flow import Flow

if TYPE_CHECKING:
    from instar_proto.conversation._config import Config


def review_line(config: "Config", task: ReviewLine) -> Flow[bool]:
    if not config.org.enabled:
        return True
    audience = org.Audience.of(inbox.platform_of(task.topic) or None, external=True)
    candidate = org.Candidate(task.line, f"beacon {task.topic}", audience, task.topic)
    return (yield from org.passes(config.org, candidate))
