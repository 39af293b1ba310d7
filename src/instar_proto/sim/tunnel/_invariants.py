"""The tunnel's nine invariants, checked from outside: on its events, effects and public state."""

import re
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct, field

from instar_proto.machine import Cancel, Done, Effect, Event, Failed, Reply, Task
from instar_proto.runtime._stepper import Hosted, Plan
from instar_proto.sim._host import Host
from instar_proto.times import HOUR
from instar_proto.tunnel import Tunnel, events, tasks, views
from instar_proto.tunnel._stored_fields import UNREADABLE, Stored
from instar_proto.tunnel._transitions import TRANSITIONS, State, is_id_of
from instar_proto.tunnel.settings import TunnelSettings
from instar_proto.tunnel.tasks import PendingConsent

INVARIANTS = {
    1: "each relay start has its own accepted grant",
    2: "one prompt is open at most, a nonce counts once, and a rejected answer changes nothing",
    3: "the marker is stored before a relay, and cleared only by a rotation after it",
    4: "nothing starts or becomes active while rotation is owed",
    5: "idle has no timer or prompt, and every tunnel gets a teardown",
    6: "the one published URL has passed its probe and is open",
    7: "no prompt comes in cooldown, in never mode or without an owner",
    8: "no secret reaches the group, a log, the route or the store",
    9: "only listed transitions occur, and the machine never stalls",
}

_SECRET = re.compile(r"://|\d{6}|[0-9a-f]{32}")


class Violation(AssertionError):
    def __init__(self, invariant: int, detail: str) -> None:
        super().__init__(f"tunnel invariant {invariant} ({INVARIANTS[invariant]}): {detail}")
        self.invariant = invariant


def require(holds: object, invariant: int, detail: str) -> None:
    if not holds:
        raise Violation(invariant, detail)


class Seen(Struct):
    """A tunnel, from its start until its teardown has ended."""

    is_relay: bool
    url: str | None = None
    has_passed: bool = False
    is_closing: bool = False


class Invariants(Struct):
    """The checks on one tunnel. Give `step` each of its steps, or let `watch` do that."""

    may_ask: bool
    owner: str | None
    state: State = "idle"
    running: dict[str, Task[Any]] = field(default_factory=dict)
    tunnels: dict[str, Seen] = field(default_factory=dict)
    prompt: PendingConsent | None = None
    spent_nonce: str = "0" * 32
    grant: tuple[str, str] | None = None
    is_marked: bool = False
    is_exposed: bool = False
    """A relay has had the current credentials."""
    is_rotated: bool = False
    clean_rotation: str | None = None
    cooldown_until: float = 0.0
    has_opted_in: bool = False

    @classmethod
    def under(cls, settings: TunnelSettings) -> "Invariants":
        asks = settings.relays_enabled and settings.relay_consent == "ask"
        return cls(asks and settings.owner is not None, settings.owner_id)

    def watch(self, host: Host) -> None:
        """Check each step that the host's tunnel takes from now on, through its crashes."""
        watched: Tunnel | None = None

        def observe(hosted: Hosted, event: Event[Any], plan: Plan) -> None:
            nonlocal watched
            if isinstance(hosted.machine, Tunnel):
                if hosted.machine is not watched:
                    watched = hosted.machine
                    self.crashed()
                effects = [*map(Cancel, plan.cancels), *(job.task for job in plan.jobs)]
                self.step(watched, event, [*effects, *plan.publish, Reply(plan.reply)], host.now)

        host.observers.append(observe)

    def crashed(self) -> None:
        self.state, self.running, self.tunnels = "idle", {}, {}
        self.grant = self.clean_rotation = None
        self.is_marked = self.is_rotated = self.has_opted_in = False
        self._close_prompt()

    def step(
        self, tunnel: Tunnel, event: Event[Any], effects: Sequence[Effect], now: float
    ) -> None:
        before = self.state
        self._follow_moves(tunnel, now)
        if isinstance(event, Done | Failed):
            self._result(event, effects, now)
        else:
            self._command(tunnel, event, effects, now)
        if tunnel.pending_consent != self.prompt:
            self._close_prompt()
        for effect in effects:
            if isinstance(effect, Cancel):
                self.running.pop(effect.id, None)
            elif isinstance(effect, Task):
                self._task(tunnel, effect, now)
        self._check_state(tunnel, before)

    def _follow_moves(self, tunnel: Tunnel, now: float) -> None:
        for row in tunnel.moves:
            require(row[0] == self.state and row in TRANSITIONS, 9, "a move is not in the table")
            self.state = TRANSITIONS[row]
            if row[1] == "refusal":
                self.grant, self.cooldown_until = None, now + HOUR
        require(tunnel.state == self.state, 9, "the state changed without a listed move")

    def _command(
        self, tunnel: Tunnel, event: Event[Any], effects: Sequence[Effect], now: float
    ) -> None:
        reply = next((effect.value for effect in effects if isinstance(effect, Reply)), None)
        if isinstance(event, events.Consent):
            require(len(event.nonce) < 32 or event.nonce not in repr(event), 8, "a nonce shows")
            if reply == "accepted":
                self._accepted(event, now)
            else:
                acted = tunnel.moves or any(isinstance(e, Task | Cancel) for e in effects)
                is_same = not acted and tunnel.pending_consent == self.prompt
                require(is_same, 2, "a rejected answer changed something")
        elif isinstance(event, events.OptIn) and reply:
            require(self.owner and event.user == self.owner, 7, "a stranger ended the cooldown")
            self.cooldown_until, self.has_opted_in = 0.0, not tunnel.is_booted
        elif isinstance(event, events.Stop | events.Release):
            self.grant = None
        elif isinstance(event, events.Dropped) and event.attempt in self.tunnels:
            self.tunnels[event.attempt].has_passed = False

    def _accepted(self, answer: events.Consent, now: float) -> None:
        prompt = self.prompt
        if prompt is None or answer.nonce != prompt.nonce:
            raise Violation(2, "a nonce was accepted that is not the open prompt's")
        require(answer.user == self.owner, 2, "a stranger's answer was accepted")
        require(now < prompt.expires_at, 2, "an answer was accepted after the deadline")
        self._close_prompt()
        if answer.action == "grant":
            self.grant = (prompt.provider, prompt.episode_id)

    def _close_prompt(self) -> None:
        if self.prompt:
            self.spent_nonce, self.prompt = self.prompt.nonce, None

    def _result(self, event: Done | Failed, effects: Sequence[Effect], now: float) -> None:
        task = self.running.pop(event.id, None)
        if isinstance(task, tasks.CloseTunnel):
            self.tunnels.pop(task.attempt, None)
        elif isinstance(task, tasks.Load):
            self._loaded(event.value if isinstance(event, Done) else UNREADABLE, now)
        elif isinstance(event, Failed):
            return
        elif isinstance(task, tasks.OpenTunnel):
            self.tunnels[task.id].url = event.value
        elif isinstance(task, tasks.Probe):
            for seen in self.tunnels.values():
                seen.has_passed |= seen.url == task.url and not seen.is_closing
        elif isinstance(task, tasks.Save):
            self.is_marked = task.stored.rotation_pending
            self.is_rotated &= self.is_marked
        elif isinstance(task, tasks.Rotate) and task.id == self.clean_rotation:
            self.is_rotated, self.is_exposed, self.clean_rotation = True, False, None
        elif is_id_of(tasks.OpenTunnel, event.id):
            known = self.tunnels.get(event.id)
            closed = any(
                isinstance(e, tasks.CloseTunnel) and e.attempt == event.id for e in effects
            )
            require(closed or (known and not known.is_closing), 5, "a late tunnel was left open")

    def _loaded(self, stored: Stored, now: float) -> None:
        require(stored.rotation_pending or not self.is_exposed, 3, "a crash lost the marker")
        self.is_marked = stored.rotation_pending
        until = stored.cooldown_until if stored.prompt_message is None else now + HOUR
        self.cooldown_until, self.has_opted_in = 0.0 if self.has_opted_in else until, False

    def _task(self, tunnel: Tunnel, task: Task[Any], now: float) -> None:
        require(not task.durable, 8, "a task would be stored")
        if isinstance(task, tasks.OpenTunnel):
            self._opening(tunnel, task)
        elif isinstance(task, tasks.CloseTunnel):
            if seen := self.tunnels.get(task.attempt):
                seen.is_closing, seen.has_passed = True, False
        elif isinstance(task, tasks.Save):
            is_needed = self.is_exposed or (self.is_marked and not self.is_rotated)
            require(task.stored.rotation_pending or not is_needed, 3, "it is cleared too early")
            self.cooldown_until = max(self.cooldown_until, task.stored.cooldown_until)
        elif isinstance(task, tasks.Rotate):
            has_relay = any(seen.is_relay for seen in self.tunnels.values())
            self.clean_rotation = None if has_relay else task.id
        elif isinstance(task, tasks.SendPrompt):
            self._asking(tunnel, task, now)
        elif isinstance(task, tasks.TellOwner):
            require(task.url in (None, tunnel.url), 6, "the owner got a URL that does not serve")
        elif isinstance(task, tasks.TellGroup):
            require(not _SECRET.search(task.text), 8, "the group was told a secret")
        self.running[task.id] = task

    def _opening(self, tunnel: Tunnel, task: tasks.OpenTunnel) -> None:
        if task.is_relay:
            require(self.grant == (task.provider, tunnel.episode_id), 1, "a relay has no grant")
            saves = [t.stored for t in self.running.values() if isinstance(t, tasks.Save)]
            is_safe = self.is_marked and all(stored.rotation_pending for stored in saves)
            require(is_safe, 3, "a relay started before the marker was stored")
            require(not self.is_exposed, 4, "a relay started before the last one's rotation")
            self.grant = self.clean_rotation = None
            self.is_exposed, self.is_rotated = True, False
        else:
            is_healing = any(seen.is_relay and seen.has_passed for seen in self.tunnels.values())
            is_clear = tunnel.is_booted and not (self.is_marked or self.is_exposed)
            require(is_healing or is_clear, 4, "a provider started")
        self.tunnels[task.id] = Seen(task.is_relay)

    def _asking(self, tunnel: Tunnel, task: tasks.SendPrompt, now: float) -> None:
        nonce = task.consent.nonce
        require(self.may_ask, 7, "the settings forbid a prompt")
        require(now >= self.cooldown_until, 7, "a prompt came in cooldown")
        require(self.prompt is None, 2, "a second prompt was opened")
        require(nonce != self.spent_nonce, 2, "a nonce was issued twice")
        status = views.status(tunnel, enabled=True, is_named=False, is_marked=self.is_marked)
        shown = f"{task!r} {task.consent.text} {msgspec.json.encode(status)!r}"
        require(nonce not in shown, 8, "a nonce shows")
        self.prompt = task.consent

    def _check_state(self, tunnel: Tunnel, before: State) -> None:
        state, url, kept = self.state, tunnel.url, self.tunnels.values()
        if state == "active" and before != "active":
            require(not (self.is_marked or self.is_exposed), 4, "the tunnel became active")
        if state == "idle":
            require(tunnel.deadline is None, 5, "a timer is armed")
            require(tunnel.pending_consent is None, 5, "a prompt is open")
            require(all(seen.is_closing for seen in kept), 5, "a tunnel was left open")
        elif state != "active":
            is_waiting = any(not isinstance(task, tasks.Tell) for task in self.running.values())
            require(is_waiting or tunnel.deadline is not None, 9, f"nothing will end {state}")
        serves = state in ("active", "relay-active", "self-healing")
        require((url is not None) == serves, 6, f"the URL does not fit {state}")
        if url is not None:
            require(any(s.url == url and s.has_passed for s in kept), 6, "it is unproven or closed")
        has_relay = any(seen.is_relay and not seen.is_closing for seen in kept)
        if self.is_exposed and tunnel.is_booted and not has_relay:
            require(tunnel.is_rotation_owed, 4, "exposed credentials are still accepted")
