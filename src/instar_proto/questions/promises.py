"""Does a message make, keep or call off a promise? Is the promised work getting anywhere?"""

import re
from typing import Any, Literal

from msgspec import Struct

from instar_proto.questions._base import Question, list_of, nullable, object_of, one_of, string
from instar_proto.text import comparable, one_line, redact, well_formed

MAX_OPEN_PROMISES = 40
_MAX_PROMISES = 5
_MAX_CHARACTERS = 200


class SentMessage(Struct, frozen=True, rename="camel"):
    """A message to check for promises.

    `sent_at` is local ISO 8601 with its offset; small models cannot work out a `weekday`.
    """

    text: str
    author: Literal["agent", "user"] = "agent"
    sent_at: str = ""
    weekday: str = ""


class OpenPromise(Struct, frozen=True, rename="camel", omit_defaults=True):
    """A pending promise, as a model is shown it."""

    id: str
    text: str
    due: str | None
    in_other_thread: bool = False


class Promise(Struct, frozen=True):
    """A promise that a model found.

    `due` is as the model wrote it. `amends` is the open promise that this one repeats.
    """

    quote: str
    text: str
    due: str | None = None
    amends: str | None = None


class PromiseChanges(Struct, frozen=True):
    """The promises that a message makes, keeps and releases the agent from."""

    promises: tuple[Promise, ...] = ()
    kept: tuple[str, ...] = ()
    released: tuple[str, ...] = ()


class PromiseDetection(Question[PromiseChanges], frozen=True, rename="camel"):
    """The question what a message does to promises."""

    message: SentMessage
    open_promises: tuple[OpenPromise, ...] = ()

    component = "promise-detection"
    instructions = """
You keep the list of what an agent owes the people it talks to. `openPromises` is that list, and
`message` is the next message of the conversation, in any language. Say how it changes the list.
Most messages change nothing.

If `message.author` is "agent":
- "promises": each thing that the agent commits itself to do or tell AFTER this message, so that
  the user is left waiting for it. These are not promises: work that the same message goes on to
  do ("I'll fix it. Here is the change"), an offer or question that awaits a yes, what a program or
  another person will do, a standing manner ("I'll be brief"), and words that are only quoted.
  - "quote": the words that make the promise, copied exactly from the message.
  - "text": what is owed, in at most 20 words that make sense alone, in the message's language.
  - "due": when, as an ISO 8601 date and time with the offset of `message.sentAt`, counting from
    that moment. Take the end of a range, and 17:00 for a day with no hour. If the message names
    no time ("soon", "when it is done"), null. Never guess.
  - "amends": if this repeats an open promise or puts it off, that one's id, and copy its "text".
    Otherwise null.
- "kept": the ids of open promises that this message fulfils: it gives the result or the answer,
  even a bad one, or says that the thing is done. "Still working on it" fulfils nothing.
- "released": the ids of open promises that it agrees to drop because the user asked it to.

If `message.author` is "user", "promises" and "kept" are empty, and "released" has the ids of the
open promises that the user plainly no longer wants ("never mind the report"). Impatience, thanks,
"no rush" and a change of subject release nothing.

An open promise with "inOtherThread" was made in another thread of this channel, perhaps to someone
else. Keep, amend or release it only if this message plainly is about that same matter.

When in doubt, leave a promise open. Reply with one JSON object:
{"promises": [{"quote": "...", "text": "...", "due": null, "amends": null}], "kept": [],
"released": []}
"""
    schema = object_of(
        promises=list_of(
            object_of(
                quote=string(_MAX_CHARACTERS),
                text=string(_MAX_CHARACTERS),
                due=nullable(string(40)),
                amends=nullable(string(20)),
            ),
            _MAX_PROMISES,
        ),
        kept=list_of(string(20), MAX_OPEN_PROMISES),
        released=list_of(string(20), MAX_OPEN_PROMISES),
    )

    def interpret(self, reply: dict[str, Any]) -> PromiseChanges | None:
        """A promise that the message does not hold, and an id that was not shown, are dropped."""
        parts = [reply.get(key) for key in ("promises", "kept", "released")]
        if parts == [None] * 3 or not all(isinstance(part, list | None) for part in parts):
            return None
        made, kept, released = (part or [] for part in parts)
        if self.message.author == "user":
            # A user cannot keep the agent's promise, only say that nothing more is owed.
            return PromiseChanges(released=self._shown(kept + released))
        said = wording(self.message.text)
        promises = tuple(filter(None, (self._promise(item, said) for item in made)))
        return PromiseChanges(promises[:_MAX_PROMISES], self._shown(kept), self._shown(released))

    def _shown(self, ids: list[Any]) -> tuple[str, ...]:
        named = {name.strip().upper() for name in ids if isinstance(name, str)}
        return tuple(one.id for one in self.open_promises if one.id.upper() in named)

    def _promise(self, item: object, said: str) -> Promise | None:
        if not isinstance(item, dict) or not isinstance(quote := item.get("quote"), str):
            return None
        if not wording(quote) or wording(quote) not in said:
            return None
        text, due = item.get("text"), item.get("due")
        return Promise(
            _line(quote),
            (isinstance(text, str) and _line(text)) or _line(quote),
            due if isinstance(due, str) else None,
            next(iter(self._shown([item.get("amends")])), None),
        )


def wording(text: str) -> str:
    """A key under which texts that differ only in case, spacing or punctuation are equal."""
    return re.sub(r"[\W_]+", "", comparable(text))


def _line(text: str) -> str:
    return one_line(redact(well_formed(text)), _MAX_CHARACTERS)


_MAX_LINE_CHARACTERS = 200


class StatusLine(Struct, frozen=True):
    """A model's sentence on promised work, and whether that is moving."""

    line: str
    verdict: Literal["working", "stalled"]


class BeaconStatus(Question[StatusLine], frozen=True):
    """The question what promised work is doing."""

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
