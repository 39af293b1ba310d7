"""What a model writes for a beacon report is held to the same rules as the agent's drafts."""

from instar_proto import inbox, org
from instar_proto.beacon.events import ReviewLine
from instar_proto.flow import Flow


def review_line(settings: org.OrgSettings, task: ReviewLine) -> Flow[bool]:
    if not settings.enabled:
        return True
    audience = org.Audience.of(inbox.platform_of(task.topic) or None, external=True)
    candidate = org.Candidate(task.line, f"beacon {task.topic}", audience, task.topic)
    decision = yield from org.flows.preview(settings, candidate)
    # Fixed words can stand in for the line, so it never goes out unreviewed.
    return decision.send and decision.outcome != "pass-failopen"
