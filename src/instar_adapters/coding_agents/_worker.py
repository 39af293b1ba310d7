"""The process that does a hook's work: it answers the event, and then captures what was said."""

import gc
import json
import logging
import os
import sys
import threading
from argparse import Namespace
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any, Protocol

from instar_adapters.coding_agents._hook import LIFE_SECONDS
from instar_proto.message import Message

if __name__ == "__main__":
    gc.disable()  # Collecting while modules load is a third of the start-up, and frees nothing.

from instar_adapters.coding_agents import _messages as messages
from instar_adapters.coding_agents._agents import CHANNEL, CLAUDE_CODE, Event
from instar_adapters.coding_agents._hook import Job
from instar_proto.message import check_topic
from instar_proto.text import block, well_formed

_NOTE_CHARACTERS = 9_800
"""Claude Code and Codex cut a hook's text at 10,000."""
_REASON_CHARACTERS = 4000
_LOST_ITS_NOTES = ("startup", "clear", "compact", None)


class Source(Protocol):
    """Where the answers for one topic come from. The dicts are the bodies of the HTTP routes."""

    def opened(self) -> AbstractContextManager[object]: ...

    def note(self, wanted: dict[str, Any]) -> tuple[str, bool]:
        """The session's next note, and whether the one after may build on it."""

    def check(self, call: dict[str, Any]) -> Any: ...

    def review(self, answer: str, channel: str, session: str | None) -> Any: ...

    def record(self, result: dict[str, Any]) -> None: ...

    def capture(self, message: Message | None, on_stored: Callable[[], None]) -> None:
        """Store a message, and see that it and any earlier ones are read."""


class Remote:
    """A running service as the source."""

    def __init__(self, url: str, topic: str, scopes: list[str] | None) -> None:
        # Importing httpx would take longer than all the rest.
        from urllib import request

        self._urllib, self._url = request, f"{url.rstrip('/')}/topic-intent/{topic}"
        self._shared = {"scopes": scopes} if scopes else {}

    def opened(self) -> AbstractContextManager[object]:
        return nullcontext()

    def note(self, wanted: dict[str, Any]) -> tuple[str, bool]:
        return self._post("session/note", wanted)["note"], True

    def check(self, call: dict[str, Any]) -> Any:
        return self._post("session/call", call)

    def review(self, answer: str, channel: str, session: str | None) -> Any:
        return self._post("review", {"draftText": answer, "channel": channel, "session": session})

    def record(self, result: dict[str, Any]) -> None:
        self._post("session/result", result)

    def capture(self, message: Message | None, on_stored: Callable[[], None]) -> None:
        if message:
            body = {"author": message.author, "text": message.text, "messageId": message.id}
            self._post("messages", body | {"sender": message.sender})

    def _post(self, path: str, body: dict[str, Any]) -> Any:
        data, headers = json.dumps(body | self._shared), {"Content-Type": "application/json"}
        request = self._urllib.Request(f"{self._url}/{path}", data.encode(), headers)
        if token := os.environ.get("INSTAR_TOKEN", "").strip():
            request.add_unredirected_header("Authorization", f"Bearer {token}")
        with self._urllib.urlopen(request) as response:
            return json.load(response)


def work(
    event: Event, options: Namespace, missed_note: bool, write: Callable[[object], None]
) -> None:
    """Do an event's job.

    `write` gets None once all is loaded, and then the answer, or {} for a failure. The answer is
    written as early as it may be, and perhaps again later: the hook reads only the first.
    """
    job, fields = Job.of(event, options), event.fields
    try:
        topic = _topic(event, options)
    except (KeyError, ValueError):
        if job.checks:
            raise
        write(None)
        write({"output": "", "is_noted": True})  # It has no topic, and so no briefing.
        return
    message = messages.message_in(event, options.sender) if job.captures else None
    if options.url:
        source: Source = Remote(options.url, topic, options.scope)
    else:
        from instar_adapters.coding_agents._local import Local

        source = Local(options, topic, may_create=message is not None)
    write(None)
    output, is_noted = "", True
    with source.opened():
        try:
            if job.checks:
                output = _verdict(event, source.check(_call(event, options)))
            if job.briefs and not output:
                text, is_noted = source.note(_note_request(event, missed_note))
                output = event.context(text)
            if job.reviews and (answer := messages.answer_in(event)):
                review = source.review(answer, CHANNEL, fields.get("session_id"))
                output = _feedback(event, review)
        except Exception:
            write({})
            if message:
                source.capture(message, lambda: None)
            raise

        def answer_now() -> None:
            write({"output": output, "is_noted": is_noted})

        # No prompt waits for the store. What follows an answer or a result must find it there.
        if job.briefs or output or not job.captures:
            answer_now()
        if job.captures and event.moment == "result":
            source.record(_call(event, options) | _result(event))
        elif job.captures:
            source.capture(message, answer_now)
    answer_now()


def _topic(event: Event, options: Namespace) -> str:
    if options.topic or not options.project:
        topic = check_topic(options.topic or event.fields["session_id"])
    else:
        # Another agent inherits the variable from a Claude Code that has started it.
        named = event.agent is CLAUDE_CODE and os.environ.get("CLAUDE_PROJECT_DIR")
        topic = messages.project_topic(Path(named or event.fields.get("cwd") or Path.cwd()))
    if options.debug:
        print(f"topic: {topic}", file=sys.stderr)
    return topic


def _note_request(event: Event, missed_note: bool) -> dict[str, Any]:
    """The request for the session's next note."""
    began_by = event.fields.get("source") if event.moment == "start" else "prompt"
    is_subagent = event.delegates or event.moment == "subagent" or event.fields.get("agent_id")
    may_be_new = not is_subagent and began_by not in ("compact", "resume", "fork")
    return {
        "session": json.dumps([event.session, messages.compactions(event), event.delegates]),
        "about": messages.subject(event),
        "isFresh": missed_note or event.delegates or began_by in _LOST_ITS_NOTES,
        "idPrefix": messages.id_prefix(event) if may_be_new else None,
        "limit": _NOTE_CHARACTERS,
        "channel": CHANNEL,
    }


def _call(event: Event, options: Namespace) -> dict[str, Any]:
    given = event.fields["tool_input"]
    arguments = given if isinstance(given, dict) else {"input": given}
    call = {"name": event.fields["tool_name"], "arguments": arguments}
    return call | {"sender": options.sender, "channel": CHANNEL}


def _result(event: Event) -> dict[str, Any]:
    result = event.fields.get("tool_response")
    if isinstance(result, dict):
        result = result.get("llmContent", result)  # Gemini CLI's also has a copy for the screen.
    call_id = event.fields.get("tool_use_id") or event.fields.get("timestamp") or ""
    return {"id": str(call_id), "result": result}


def _verdict(event: Event, verdict: dict[str, Any]) -> str:
    """The answer to a call.

    One that passes gets none, as `allow` would skip the user's own permission prompt.
    """
    if verdict["allowed"] is True:
        return ""
    if verdict["outcome"] == "unchecked":
        return event.unchecked()
    return event.denial(verdict["feedback"][:_REASON_CHARACTERS])


def _feedback(event: Event, review: dict[str, Any]) -> str:
    """The answer to a stop. Only a broken rule or a contradiction is worth another turn."""
    if not (review["redraft"] and (review["outcome"] == "block" or review["arc"]["goesAgainst"])):
        return ""
    lines = [
        "The user has seen your last message, and a review found this in it. Put it right.",
        *(f"- {line}" for line in review["feedback"][:_REASON_CHARACTERS].splitlines()),
    ]
    return event.sending_back(block("REVIEW FEEDBACK", lines))


def _main() -> None:
    def write(line: object) -> None:
        gc.freeze()
        gc.enable()
        with suppress(OSError):  # The hook has given up, or has its answer.
            os.write(1, b"\n" if line is None else f"{json.dumps(line)}\n".encode())

    # A thread, because nothing inside the work can interrupt a stalled lock or disk.
    watchdog = threading.Timer(LIFE_SECONDS, os._exit, [1])
    watchdog.daemon = True
    watchdog.start()
    # A lone surrogate can be neither stored nor checked.
    order = json.loads(well_formed(json.dumps(json.load(sys.stdin.buffer), ensure_ascii=False)))
    options = Namespace(**order["options"])
    if not options.debug:
        logging.disable()
    try:
        work(Event(order["event"], options.agent), options, order["missed_note"], write)
    except Exception as error:
        sys.exit(f"{type(error).__name__}: {error}")


if __name__ == "__main__":
    _main()
