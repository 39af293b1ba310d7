"""What is stored of tool calls, the events that change it, and what staff are shown."""

from msgspec import Struct

from instar_proto.machine import Journal


class CallEntry(Struct, frozen=True, rename="camel"):
    """A row of the history: a check that did not simply pass, or a stored call's new state."""

    tool: str
    outcome: str
    topic: str
    sender: str | None = None
    arguments: str = ""
    """Redacted and cut."""
    call_id: str | None = None
    by: str | None = None
    note: str = ""


CALL_LOG = Journal("tool-calls", CallEntry, keep_entries=10_000, keep_days=30)
