"""The gate for a text that has a safe stand-in, and so is never revised, queued or held."""

from instar_proto.flow import Flow
from instar_proto.org._matrix import decide
from instar_proto.org._reviewers import Candidate, consult_all
from instar_proto.org.settings import OrgSettings


def passes(settings: OrgSettings, candidate: Candidate) -> Flow[bool]:
    """Whether the reviewers let a text out. If they cannot be reached, they do not."""
    opinions = yield from consult_all(settings, candidate)
    outcome = decide(settings, candidate.audience, opinions, may_retry=True)
    return outcome in ("pass", "pass-warn", "pass-observe")
