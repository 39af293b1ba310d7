"""One run of a hook: it has a worker process do the work, and answers for one that cannot.

The agent waits for this process, which therefore loads almost nothing. Whether the worker hangs,
crashes or is starved, the agent is told in time. The worker stays on to read what was said.
"""

import json
import subprocess
import sys
import tempfile
import threading
import time
from argparse import Namespace
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

from instar_adapters.coding_agents._agents import Event

START_SECONDS = 12
"""The wait for the worker to load, which takes half a second unless the machine is busy."""
STORE_SECONDS = 1.5
"""The wait for an answer that needs only the store."""
GATE_SECONDS = 50
"""The wait for an answer that needs a model."""

LIFE_SECONDS = 150
"""A worker is ended after this long."""


_NO_BRIEFING = """\
=== INSTAR NO BRIEFING ===
The briefing of what the user has decided did not arrive this time, so any earlier one may be out of
date. The user's newest message wins. Ask before a step that is hard to undo.
=== END INSTAR NO BRIEFING ==="""


class Job(NamedTuple):
    """What an event and the hook's options call for."""

    briefs: bool
    checks: bool
    reviews: bool
    captures: bool

    @classmethod
    def of(cls, event: Event, options: Namespace) -> "Job":
        moment = event.moment
        return cls(
            moment in ("start", "prompt", "subagent") or event.delegates,
            event.is_call_of(options.check_tools),
            # Once any hook has sent the agent back, it is let go, so that nothing loops.
            moment == "stop" and options.review and not event.fields.get("stop_hook_active"),
            moment in ("start", "prompt", "result", "stop") and options.capture,
        )


def respond(event: Event, options: Namespace) -> str:
    """What to print for an event. It may be nothing."""
    job = Job.of(event, options)
    if not any(job):
        return ""
    # A note builds on the session's last one. A marker file is there until this note has arrived,
    # so one that was left behind means that the session needs the whole briefing.
    name = sha256(json.dumps(event.session).encode()).hexdigest()[:32]
    marker, missed_note = Path(tempfile.gettempdir(), f"instar-hook-{name}"), False
    if uses_marker := job.briefs and not event.delegates:
        try:
            marker.touch(0o600, exist_ok=False)
        except OSError:
            missed_note = True
    order = {"event": event.fields, "options": vars(options), "missed_note": missed_note}
    try:
        answer = _ask_worker(order, job, options.debug)
        output: str = answer["output"]
    except (OSError, KeyError, ValueError, Empty) as error:
        if options.debug:
            print(f"gave up on the worker: {error!r}", file=sys.stderr)
        return event.unchecked() if job.checks else event.context(_NO_BRIEFING * job.briefs)
    if uses_marker and answer["is_noted"]:
        with suppress(OSError):
            marker.unlink()
    return output


def _ask_worker(order: dict[str, Any], job: Job, is_debugging: bool) -> Any:
    """Start a worker and give its answer, which follows an empty line that says it has loaded."""
    began, lines = time.monotonic(), SimpleQueue[bytes]()
    # With -P, a module in the user's project cannot stand in for one of ours.
    worker = subprocess.Popen(
        [sys.executable, "-P", "-m", f"{__package__}._worker"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=None if is_debugging else subprocess.DEVNULL,
        start_new_session=True,
    )

    def talk() -> None:
        assert worker.stdin and worker.stdout
        with suppress(OSError), worker.stdin:
            worker.stdin.write(json.dumps(order).encode())
        with worker.stdout:
            for _ in range(2):
                lines.put(worker.stdout.readline())

    threading.Thread(target=talk, daemon=True).start()
    try:
        lines.get(timeout=START_SECONDS)
        # A machine that was slow to load it will be as slow with the rest.
        taken = time.monotonic() - began
        wait = GATE_SECONDS - taken if job.checks or job.reviews else max(STORE_SECONDS, taken)
        return json.loads(lines.get(timeout=max(wait, 0)))
    except Empty:
        if not job.captures:
            worker.kill()
        raise
