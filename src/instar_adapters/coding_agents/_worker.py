"""The process that does a hook's work: it answers the event, and then captures what was said."""

import gc
import json
import logging
import os
import sys
import threading
from argparse import Namespace
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

if __name__ == "__main__":
    gc.disable()  # Collecting while modules load is a third of the start-up, and frees nothing.

from instar_adapters.coding_agents import _messages as messages
from instar_adapters.coding_agents._agents import CHANNEL, CLAUDE_CODE, Event
from instar_adapters.coding_agents._hook import Job
from instar_adapters.coding_agents._sources import LIFE_SECONDS, Remote, Source
from instar_proto.message import check_topic
from instar_proto.text import block, well_formed

_NOTE_CHARACTERS = 9_800
"""Claude Code and Codex cut a hook's text at 10,000."""
_REASON_CHARACTERS = 4000
_LOST_ITS_NOTES = ("startup", "clear", "compact", None)


def work(
    event: Event, options: Namespace, is_in_doubt: bool, write: Callable[[object], None]
) -> None:
    """`write` gets None once all is loaded, and then the answer, or {} for a failure."""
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
                text, is_noted = source.note(_wanted(event, is_in_doubt))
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


def _wanted(event: Event, is_in_doubt: bool) -> dict[str, Any]:
    began_by = event.fields.get("source") if event.moment == "start" else "prompt"
    is_subagent = event.delegates or event.moment == "subagent" or event.fields.get("agent_id")
    may_be_new = not is_subagent and began_by not in ("compact", "resume", "fork")
    return {
        "session": json.dumps([event.session, messages.compactions(event), event.delegates]),
        "about": messages.subject(event),
        "isFresh": is_in_doubt or event.delegates or began_by in _LOST_ITS_NOTES,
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
    """Nothing for a call that passes: `allow` would skip the user's own permission prompt."""
    if verdict["allowed"] is True:
        return ""
    if verdict["outcome"] == "unchecked":
        return event.unchecked()
    return event.denial(verdict["feedback"][:_REASON_CHARACTERS])


def _feedback(event: Event, review: dict[str, Any]) -> str:
    """Only a broken rule or a contradiction is worth another turn."""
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
        work(Event(order["event"], options.agent), options, order["is_in_doubt"], write)
    except Exception as error:
        sys.exit(f"{type(error).__name__}: {error}")


if __name__ == "__main__":
    _main()
