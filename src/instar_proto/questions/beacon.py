"""What is the promised work doing, and is it getting anywhere?"""

from typing import Any, Literal

from msgspec import Struct

from instar_proto.questions._base import Question, object_of, one_of, string
from instar_proto.text import one_line, redact, well_formed

_MAX_LINE_CHARACTERS = 200


class StatusLine(Struct, frozen=True):
    line: str
    verdict: Literal["working", "stalled"]


class BeaconStatus(Question[StatusLine], frozen=True):
    promises: tuple[str, ...]
    output: str

    component = "beacon-status"
    instructions = """
An agent made `promises` to a user, who is waiting. `output` is the end of the terminal or log in
which it works, newest line last. Tell the user how it is going.

- "line": one plain sentence of at most 25 words on what the last lines show, with a count or a
  percentage if there is one. Say only what is in the output. Give no estimate, advice, link,
  command or credential, and do not say that a promise has been kept.
- "verdict": "stalled" only if the last lines show that the work cannot go on by itself: the same
  error or retry over and over, a crash with nothing after it, or a prompt that waits for a person.
  Otherwise "working". Slow work, warnings, failing tests in a run that goes on, an error that was
  overcome and finished work are all "working". When in doubt, "working".

Reply with one JSON object: {"line": "...", "verdict": "working"}
"""
    schema = object_of(line=string(_MAX_LINE_CHARACTERS), verdict=one_of("working", "stalled"))

    def interpret(self, reply: dict[str, Any]) -> StatusLine | None:
        line, verdict = reply.get("line"), str(reply.get("verdict")).strip().lower()
        if not isinstance(line, str) or verdict not in ("working", "stalled"):
            return None
        line = one_line(redact(well_formed(line)), _MAX_LINE_CHARACTERS)
        return StatusLine(line, "stalled" if verdict == "stalled" else "working")
