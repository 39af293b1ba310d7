"""The core's codes and verdicts, in words for the operator."""

from instar_proto.hub.views import AuditRecord
from instar_proto.internal.org import Opinion, ReviewOutcome
from instar_proto.internal.topics import Evidence
from instar_proto.permissions import PermissionVerdict
from instar_proto.topics.settings import EvidenceKind

# An outcome has a label, and a tone that colours it. A call's also has the end of a sentence.
REVIEW_OUTCOMES: dict[ReviewOutcome, tuple[str, str]] = {
    "pass": ("Passed", "ok"),
    "pass-warn": ("Passed with a warning", "warn"),
    "pass-observe": ("Passed, as the gate only observes", "warn"),
    "pass-exhausted": ("Passed after its last revision", "warn"),
    "pass-failopen": ("Passed unreviewed", "warn"),
    "block": ("Sent back to the agent", "bad"),
    "block-failclosed": ("Stopped unreviewed", "bad"),
    "hold": ("Held for a person", "bad"),
    "queue": ("Queued for another review", "warn"),
}
CALL_OUTCOMES = {
    "pass": ("Allowed", "ok", "passed, with a remark from a reviewer that only observes"),
    "pass-unchecked": ("Allowed", "warn", "could not be checked, and was let through"),
    "unauthorised": ("Stopped", "bad", "is more than the sender's role allows"),
    "contradicts-settled": ("Stopped", "bad", "goes against a settled item"),
    "breaks-rule": ("Stopped", "bad", "breaks one of the organisation's rules"),
    "needs-lookup": ("Stopped", "warn", "turns on a fact that the agent had not looked up"),
    "unchecked": ("Stopped", "bad", "could not be checked, and is too sensitive to let through"),
    "held": ("Held", "warn", "was held for a person"),
    "warning": ("Warning", "bad", "was checked again, and is held with a warning"),
    "approved": ("Approved", "ok", "was approved"),
    "done": ("Done", "ok", "ran"),
    "failed": ("Failed", "bad", "ended with an error"),
    "in-doubt": ("In doubt", "bad", "was cut short, and may or may not have run"),
    "refused": ("Refused", "bad", "was refused"),
    "dismissed": ("Dismissed", "", "was taken off the list"),
    "expired": ("Expired", "warn", "waited too long, and never ran"),
    "replaced": ("Replaced", "warn", "gave way to a later call, and never ran"),
}
_FLOOR_ACTIONS = {
    "prod-deploy": "a change to production",
    "money-movement": "money to be moved",
    "credential-access": "a secret",
    "destructive-data": "data to be destroyed",
    "grant-authority": "someone to be given access",
    "external-send": "something to be sent to outsiders",
}
_TIERS = ("nothing", "an answer", "a small change", "an operation", "something sensitive")
_BASES = {
    "ambient-noop": "It needs no permission.",
    "overheard": "It was not said to the agent, so it directs nothing.",
    "within-authority": "Their role allows it.",
    "unregistered": "They are not on the list of users.",
    "ambiguous-intent": "It was unclear what they wanted, so they were asked.",
    "content-name-not-authority": "They said that someone else approved it, which is no authority.",
    "floor-no-grant": "That takes a higher role or a grant, and they have neither.",
    "anomaly-stepup": "It was unusual for them, so they were asked to prove who they are.",
    "floor-granted": "Their role or a grant allows it.",
    "role-ceiling": "That is more than their role allows.",
    "gate-error": "Their permissions could not be checked.",
    "asking-is-free": "Anyone with a role may ask; only tool calls are judged.",
    "sender-cap": "Too many of their requests were refused, so this one was not read.",
}
_HUB_REASONS = {
    "not-a-command": "It was no command.",
    "below-confidence": "The model was not sure enough that it was a command.",
    "target-not-in-enum": "It named no known topic.",
    "unclear-conversation": "It was unclear which conversation it meant.",
    "command-open": "It asked to open a conversation.",
    "command-tie": "It asked to tie a conversation to a topic.",
}
_EVIDENCE: dict[EvidenceKind, str] = {
    "extract-user": "said it",
    "extract-user-firm": "said it firmly",
    "user-reref": "said it again",
    "user-affirm": "affirmed it",
    "pending-confirm-positive": "confirmed it",
    "pending-confirm-negative": "denied it",
    "contradiction": "went against it",
    "conflict-mark": "said something that set it against another item",
    "override": "said something that probably overrides it",
    "objection": "objected, without the rank to change it",
    "task-done": "marked it done",
    "gives-way": "put another item in its place, for that one's dates",
    "doubt": "said something that may have undone it",
    "extract-agent": "said it",
    "agent-reref": "said it again",
    "sharpen-retry-issued": "gave an unclear answer",
}
_FAILURES = {
    "timeout": "the model did not answer in time",
    "rate_limited": "the model is rate limited",
    "no_door": "no model is set up",
    "no-provider": "no model is set up",
    "bad_output": "the model's answer could not be read",
    "unparseable": "the model's answer could not be read",
    "unparseable-output": "the model's answer could not be read",
    "capacity": "too many model calls were under way",
    "budget": "the daily cap on model calls is reached",
    "no_handler": "no running process can do it",
    "error": "the call failed",
}


def failure(code: str) -> str:
    return _FAILURES.get(code, code.replace("_", " "))


def evidence(event: Evidence) -> str:
    # The host may also pass on a user's own answer, from a button say, and that has a verdict.
    is_vouched = event.message_id.startswith("host-") and not (event.verdict or event.retry)
    if event.by_operator or is_vouched:
        words = {"extract-user": "recorded it", "pending-confirm-negative": "retracted it"}
        who = "The operator" if event.by_operator else "The operator's program"
        return f"{who} {words.get(event.kind, _EVIDENCE[event.kind])}"
    name = event.sender_name and f"{event.sender_name} ({event.sender or 'no id'})"
    is_agents = "agent" in event.kind or (event.kind == "task-done" and not event.user_authored)
    who = "The agent" if is_agents else name or event.sender or "The user"
    return f"{who} {_EVIDENCE[event.kind]}"


def findings(opinions: tuple[Opinion, ...]) -> str:
    return " ".join(
        f"The reviewer {each.reviewer} gave no verdict: {failure(each.abstained)}."
        if each.abstained
        else each.issue or f"The reviewer {each.reviewer} objected."
        for each in opinions
        if each.abstained or each.severity or each.holds
    )


def permission(verdict: PermissionVerdict) -> str:
    wanted = _FLOOR_ACTIONS.get(verdict.floor_action or "", _TIERS[verdict.tier])
    who = f"Someone with the role {verdict.role}" if verdict.registered else "A stranger"
    tool = f", through the tool {verdict.action}" if verdict.source == "tool" else ""
    return f"{who} asked for {wanted}{tool}. {_BASES[verdict.basis]}"


def hub(record: AuditRecord) -> str:
    return _HUB_REASONS.get(record.reason) or f"It was not judged: {failure(record.reason)}."
