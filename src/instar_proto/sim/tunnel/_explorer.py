"""Walks every interleaving of answers, timers, results, stop and crash on the real machine.

The walk is breadth first, so the first violation has a shortest trace. It has no limit on depth
and ends when no new state turns up. Two things make the states finite:

- Lengths of time are left out. Any armed timer may fire next, which includes every order that
  real durations allow. States that differ only in ids, in times on the same side of the present,
  or in what only sets a duration or a wording, count as one.
  Likewise any failed probe may be the last.
- A straggler is a withdrawn prompt that is still being sent, or a store that is behind in anything
  but the marker. After `lag` other moves, a failed write among them, only stragglers go on.

News for people, and the teardown of a Tier 1 tunnel, end at once: no decision waits for them.
The walk reaches into the machine only to copy it and to take those lengths of time out.
"""

import pickle
import re
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from instar_proto.machine import Cancel, Done, Event, Failed, IdSource, Task, Tick
from instar_proto.sim.tunnel._invariants import Invariants, Violation, require
from instar_proto.tunnel import Tunnel, events, tasks
from instar_proto.tunnel._stored_fields import CLEAN, Stored
from instar_proto.tunnel._transitions import TRANSITIONS, Timer
from instar_proto.tunnel.settings import TunnelSettings

Make: TypeAlias = Callable[[TunnelSettings, IdSource], Tunnel]

_ASKING = TunnelSettings(owner="owner", relay_providers=("relay",), self_heal_successes=2)
_SETUPS: tuple[tuple[TunnelSettings, tuple[str, ...]], ...] = (
    (_ASKING, ("named", "quick")),
    (_ASKING, ()),
    (replace(_ASKING, relay_consent="never"), ("quick",)),
    (replace(_ASKING, owner=None), ("quick",)),
)

_FIXED = ("name", "records", "_settings", "_new_id")
_ID_OR_NUMBER = re.compile(rb"([#:]\d[\d.]*)")
_TEXT = re.compile(rb'"text":"[^"]*"')
_LAST_PROBE = 3
_encode = msgspec.json.Encoder(order="deterministic").encode


class Report(Struct, frozen=True):
    states: int
    steps: int
    depth: int
    lag: int
    unused_transitions: tuple[str, ...] = ()
    violation: str | None = None
    trace: tuple[str, ...] = ()

    def __str__(self) -> str:
        walked = (
            f"Visited {self.states:,} states by {self.steps:,} steps, to depth {self.depth}, "
            f"with a lag of {self.lag}."
        )
        if self.violation is None:
            unused = "; ".join(self.unused_transitions)
            taken = (
                f"but these were never taken: {unused}"
                if unused
                else "and every transition was taken"
            )
            return f"{walked}\nAll nine invariants hold, {taken}."
        trace = (f"{number:>3}. {move}" for number, move in enumerate(self.trace, 1))
        return "\n".join([walked, f"Broken: {self.violation}", "A shortest trace:", *trace])


class _Outside(Struct):
    """The explored state outside the machine: the store, the time and the checks."""

    checks: Invariants
    store: Stored = CLEAN
    now: float = 1.0
    ids: int = 0
    cancelled: dict[str, str] = field(default_factory=dict)
    """The latest start and the latest probe that were cancelled, and may answer all the same."""


class _Move(Struct, frozen=True):
    label: str
    event: Event[Any] | None = None
    timer: Timer | None = None
    at: float | None = None
    stores: Stored | None = None
    crashes: bool = False
    last_probe: str | None = None


_Trace: TypeAlias = "tuple[_Trace, str] | None"


class _Walk:
    def __init__(self, make: Make, lag: int) -> None:
        self.states = self.steps = self.depth = 0
        self.used: set[tuple[str, str]] = set()
        self.trace: _Trace = None
        self._make = make
        self._lag = lag

    def run(self, settings: TunnelSettings, tier_1: tuple[str, ...]) -> None:
        self._start = events.Start(tier_1, ("relay",), tier_1[1:])
        self._tunnel = self._make(settings, self._new_id)
        self._outside = _Outside(Invariants.under(settings))
        self._at_boot = pickle.dumps(self._inside())
        self._send(events.Boot())
        least_lag = {self._identity(self._image()): 0}
        queue: deque[tuple[bytes, _Trace, int, int]] = deque([(self._freeze(), None, 0, 0)])
        self.states += 1
        while queue:
            frozen, trace, depth, lag = queue.popleft()
            self.depth = max(self.depth, depth)
            self._thaw(frozen)
            before, is_changed = self._image(), False
            catching_up = list(self._catching_up())
            for move in catching_up if catching_up and lag == self._lag else list(self._moves()):
                if is_changed:
                    self._thaw(frozen)
                self.steps, self.trace = self.steps + 1, (trace, move.label)
                self._take(move)
                is_changed = (after := self._image()) != before
                if not is_changed:
                    continue
                is_behind = catching_up and any(self._catching_up())
                new_lag = lag + (move not in catching_up) if is_behind else 0
                identity = self._identity(after)
                if new_lag < least_lag.get(identity, self._lag + 1):
                    self.states += identity not in least_lag
                    least_lag[identity] = new_lag
                    queue.append((self._freeze(), self.trace, depth + 1, new_lag))

    def _new_id(self) -> str:
        self._outside.ids += 1
        return f"id#{self._outside.ids}"

    def _inside(self) -> dict[str, Any]:
        return {name: part for name, part in vars(self._tunnel).items() if name not in _FIXED}

    def _freeze(self) -> bytes:
        return pickle.dumps((self._inside(), self._outside))

    def _thaw(self, frozen: bytes) -> None:
        inside, self._outside = pickle.loads(frozen)
        vars(self._tunnel).update(inside)

    def _image(self) -> bytes:
        outside = self._outside
        return _encode((self._inside(), outside.checks, outside.store, sorted(outside.cancelled)))

    def _identity(self, image: bytes) -> bytes:
        """Ids in order of appearance, times as past or future, and counts as none or some."""
        parts = _ID_OR_NUMBER.split(_TEXT.sub(b"", image))
        now, names = self._outside.now, dict[bytes, bytes]()
        parts[1::2] = [
            names.setdefault(part, b"%d" % len(names))
            if part.startswith(b"#")
            else b"%d" % (float(part[1:]) > (now if b"." in part else 0))
            for part in parts[1::2]
        ]
        saver = self._tunnel.parts.saver
        parts.append(bytes([saver.wanted == saver.saved, saver.wanted == saver.sent]))
        return b"".join(parts)

    def _moves(self) -> Iterator[_Move]:
        outside, tunnel = self._outside, self._tunnel
        checks = outside.checks
        yield from self._answers()
        yield _Move("start", self._start)
        for task in checks.running.values():
            yield from self._results(task)
            if isinstance(task, tasks.Save):
                yield _Move(f"crash just after {task.id}", stores=task.stored, crashes=True)
        for task_id in outside.cancelled.values():
            yield _Move(f"cancelled {task_id} succeeds late", Done(task_id, _url(task_id)))
            yield _Move(f"cancelled {task_id} fails late", Failed(task_id, "network"))
        for attempt in checks.tunnels:
            yield _Move(f"the tunnel of {attempt} dies", events.Dropped(attempt))
        for timer, deadline in tunnel.parts.step.timers.items():
            at = deadline if timer == "prompt" else None
            yield _Move(f"the {timer} timer fires", Tick(), timer, at)
        cooled = max(tunnel.parts.saver.wanted.cooldown_until, outside.store.cooldown_until)
        if cooled > outside.now and checks.prompt is None:
            yield _Move("the cooldown ends", at=cooled)
        yield _Move("the owner opts in", events.OptIn("owner"))
        yield _Move("stop", events.Stop())
        yield _Move("crash", crashes=True)

    def _catching_up(self) -> Iterator[_Move]:
        """The moves that bring stragglers nearer to their end."""
        checks, saver = self._outside.checks, self._tunnel.parts.saver
        for task in checks.running.values():
            if isinstance(task, tasks.SendPrompt) and task.consent != checks.prompt:
                yield from self._results(task)
        is_behind = saver.saved is not None and saver.wanted != saver.saved
        if is_behind and saver.wanted.rotation_pending == saver.is_marked:
            if saver.saving:
                yield next(self._results(checks.running[saver.saving]))
            elif "chores" in self._tunnel.parts.step.timers:
                yield _Move("the chores timer fires", Tick(), "chores")
            else:
                yield _Move("stop", events.Stop())

    def _answers(self) -> Iterator[_Move]:
        checks = self._outside.checks
        if checks.spent_nonce.strip("0"):
            old = events.Consent("grant", checks.spent_nonce, "owner")
            yield _Move("the owner grants with an old nonce", old)
        if prompt := checks.prompt:
            grant = events.Consent("grant", prompt.nonce, "owner")
            yield _Move("a stranger grants", replace(grant, user="stranger"))
            yield _Move("the owner grants with a wrong nonce", replace(grant, nonce="f" * 32))
            yield _Move("the owner grants too late", grant, at=prompt.expires_at)
            yield _Move("the owner grants", grant)
            yield _Move("the owner declines", replace(grant, action="decline"))

    def _results(self, task: Task[Any]) -> Iterator[_Move]:
        value: object = task.id
        if isinstance(task, tasks.Load):
            value = self._outside.store
        elif isinstance(task, tasks.OpenTunnel):
            value = _url(task.id)
        stores = task.stored if isinstance(task, tasks.Save) else None
        name = f"{task.id} ({task.provider})" if isinstance(task, tasks.OpenTunnel) else task.id
        yield _Move(f"{name} succeeds", Done(task.id, value), stores=stores)
        if not isinstance(task, tasks.CloseTunnel):
            yield _Move(f"{name} fails", Failed(task.id, "network"))
        if isinstance(task, tasks.Probe):
            yield _Move(f"{name} fails for good", Failed(task.id, "network"), last_probe=task.id)

    def _take(self, move: _Move) -> None:
        outside, tunnel = self._outside, self._tunnel
        outside.store = move.stores or outside.store
        if move.last_probe:
            attempts = tunnel.parts.attempts
            for attempt in (attempts.trying, attempts.serving):
                if attempt and attempt.probe == move.last_probe:
                    attempt.failed_probes = _LAST_PROBE
        if move.crashes:
            vars(tunnel).update(pickle.loads(self._at_boot))
            outside.cancelled.clear()
            outside.checks.crashed()
            self._send(events.Boot())
        elif isinstance(move.event, events.Consent):
            self._answer(move.event, move.at)
        else:
            if move.timer or move.at:
                outside.now = move.at or outside.now
                timers = tunnel.parts.step.timers
                timers.update({t: outside.now + (t != move.timer) for t in timers if t != "prompt"})
            if move.event:
                self._send(move.event)

    def _answer(self, answer: events.Consent, at: float | None) -> None:
        before, prompt = self._image(), self._outside.checks.prompt
        self._send(answer, at)
        if self._outside.checks.prompt == prompt:
            require(self._image() == before, 2, "a rejected answer changed the machine")

    def _send(self, event: Event[Any], at: float | None = None) -> None:
        outside, tunnel = self._outside, self._tunnel
        effects = tunnel.handle(event, at or outside.now)
        outside.checks.step(tunnel, event, effects, at or outside.now)
        self.used.update(tunnel.moves)
        tunnel.blur()
        for effect in effects:
            if isinstance(effect, Cancel):
                outside.cancelled[effect.id.partition("#")[0]] = effect.id
            elif isinstance(effect, Task) and not self._is_awaited(effect):
                self._send(Done(effect.id))

    def _is_awaited(self, task: Task[Any]) -> bool:
        if isinstance(task, tasks.CloseTunnel):
            checks = self._outside.checks
            seen = checks.tunnels.get(task.attempt)
            closes = [t for t in checks.running.values() if isinstance(t, tasks.CloseTunnel)]
            is_repeat = sum(close.attempt == task.attempt for close in closes) > 1
            return seen is not None and seen.is_relay and not is_repeat
        return isinstance(task, tasks.SendPrompt) or not isinstance(task, tasks.Tell)


def explore(make: Make = Tunnel, *, lag: int = 1) -> Report:
    """Explore the states of a tunnel that has a relay.

    It tries four set-ups: two Tier 1 providers, none, `never`, and no owner.
    """
    walk, violation, trace = _Walk(make, lag), None, list[str]()
    try:
        for setup in _SETUPS:
            walk.run(*setup)
    except Exception as error:
        violation = str(error) if isinstance(error, Violation) else f"it raised {error!r}"
        while walk.trace:
            walk.trace, label = walk.trace
            trace.insert(0, label)
    unused = tuple(": ".join(row) for row in TRANSITIONS if row not in walk.used)
    return Report(walk.states, walk.steps, walk.depth, lag, unused, violation, tuple(trace))


def _url(task_id: str) -> str:
    return f"https://{task_id}"
