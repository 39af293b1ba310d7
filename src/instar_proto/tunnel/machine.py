"""The tunnel machine: which provider is tried when, and when the owner is asked.

It is live, so closing a tunnel never waits for a commit. It keeps these promises, which
`instar_proto.sim.tunnel` checks over every interleaving:

- A relay starts only on its own accepted grant, and only once the marker is stored.
- The marker is cleared only by a rotation that began after the relay had closed. Until then no
  provider starts.
- A result counts only for the task that is waiting for it. A stale tunnel gets a teardown.
"""

from hmac import compare_digest
from typing import Any, Self, cast

from msgspec import Struct
from msgspec.structs import replace

from instar_proto import flow
from instar_proto._backoff import Backoff
from instar_proto.flow import Flow
from instar_proto.machine import (
    Abandoned,
    Done,
    Effect,
    Event,
    Failed,
    IdSource,
    Machine,
    Reply,
    Resolve,
    Setup,
    Tick,
)
from instar_proto.records import Records
from instar_proto.tunnel import _wording as wording
from instar_proto.tunnel._announcer import Announcer, Prompt
from instar_proto.tunnel._attempts import Attempt, Attempts, Reason, as_reason
from instar_proto.tunnel._saving import RETRY_SECONDS, Saver
from instar_proto.tunnel._stored_fields import UNREADABLE, Stored
from instar_proto.tunnel._transitions import TRANSITIONS, Cause, State, StepState, Timer, is_id_of
from instar_proto.tunnel._wording import Ending
from instar_proto.tunnel.events import (
    Boot,
    Consent,
    Dropped,
    GrantOutcome,
    OptIn,
    Release,
    Start,
    Stop,
    Verdict,
)
from instar_proto.tunnel.settings import TunnelSettings
from instar_proto.tunnel.tasks import Load, OpenTunnel, PendingConsent

# An expired prompt comes first: it cancels the round that a later timer would go on with.
_TIMERS: tuple[Timer, ...] = ("prompt", "probe", "ladder", "heal", "watch", "chores")
_ROUNDS = Backoff(5, 10, 20, 40, 80, 160, 300, 300, 300, 300, 900)


class Grant(Struct, frozen=True):
    """An accepted yes, until its one attempt has ended."""

    provider: str
    request: str | None


class Parts(Struct, frozen=True):
    """The tunnel's inner state, for the explorer."""

    step: StepState
    attempts: Attempts
    saver: Saver


class Tunnel(Machine):
    """The machine that keeps a tunnel up, and asks its owner before it uses a relay."""

    kind = "tunnel"
    stored = False

    def __init__(self, settings: TunnelSettings, new_id: IdSource, name: str = "") -> None:
        super().__init__(name)
        self._settings = settings
        self._new_id = new_id
        self.state: State = "idle"
        self.moves: list[tuple[State, Cause]] = []
        """The rows of the table that the last step took."""
        self.episode_id: str | None = None
        self.reason: Reason | None = None
        self.serving_since: float | None = None
        self._step = StepState()
        self._attempts = Attempts()
        self._saver = Saver()
        self._announcer = Announcer()
        self._tier_1: tuple[str, ...] = ()
        self._relay: str | None = None
        self._prompt: Prompt | None = None
        self._grant: Grant | None = None
        self._failed_rounds = 0
        self._is_round_due = False
        self._had_outage = False

    @classmethod
    def restore(cls, name: str, records: Records, setup: Setup) -> Self:
        return cls(setup.settings, setup.new_id, name)

    def handle(self, event: Event[Any], now: float) -> list[Effect]:
        step = self._step
        step.now, self.moves = now, []
        if type(event) is Done:
            self._done(event.id, event.value)
        elif type(event) is Failed:
            self._failed(event.id, event.reason)
        elif type(event) is Tick:
            self._tick()
        else:
            self._obey(event)
        self._carry_on(self.name)
        effects, step.effects = step.effects, []
        return effects

    def grant_consent(self, nonce: str, now: float) -> list[Effect]:
        """Handle a yes from someone whom the caller knows to be the owner."""
        return self.handle(Consent("grant", nonce, self._settings.owner_id), now)

    def decline_consent(self, nonce: str, now: float) -> list[Effect]:
        return self.handle(Consent("decline", nonce, self._settings.owner_id), now)

    @property
    def deadline(self) -> float | None:
        timers = self._step.timers
        return min(timers.values()) if timers else None

    @property
    def pending_consent(self) -> PendingConsent | None:
        return self._prompt.consent if self._prompt else None

    @property
    def url(self) -> str | None:
        return self._attempts.serving.url if self._attempts.serving else None

    @property
    def provider(self) -> str | None:
        return self._attempts.serving.provider if self._attempts.serving else None

    @property
    def refusals(self) -> int:
        return self._saver.wanted.refusals

    @property
    def is_booted(self) -> bool:
        """Whether it has read the store. Only then does it know of the marker."""
        return self._saver.saved is not None

    @property
    def rotation_pending(self) -> bool:
        return self._saver.is_marked

    @property
    def is_rotation_owed(self) -> bool:
        """Whether credentials must yet be rotated.

        Until then, requests with them must be refused.
        """
        return self._saver.is_marked and not self._grant and self.state != "relay-active"

    @property
    def is_busy(self) -> bool:
        """Whether a write, a teardown, a rotation or a message is under way."""
        saver = self._saver
        chore = saver.loading or saver.saving or saver.rotating
        return bool(chore or self._attempts.closing or self._announcer.under_way)

    def _obey(self, event: Event[Any]) -> None:
        match event:
            case Consent():
                self._answered(event)
            case Dropped():
                self._dropped(event)
            case Start():
                if self.state == "idle":
                    self._boot()
                    self._start(event)
            case Stop():
                self._stop()
            case OptIn():
                self._step.effects.append(Reply(self._opt_in(event.user)))
            case Boot():
                self._boot()
            case Release():
                self._release()
            case Abandoned():
                pass  # A grant stands, even if nobody waits for its outcome.
            case _:
                self.other(event)

    def _boot(self) -> None:
        saver = self._saver
        if saver.saved is None and saver.loading is None:
            saver.loading = self._step.run(Load, self.name)

    def _release(self) -> None:
        self._stop()
        saver = self._saver
        for task_id in (saver.loading, saver.saving, saver.rotating):
            self._step.cancel(task_id)
        self._saver = Saver(forgives=saver.forgives)

    def _tick(self) -> None:
        step = self._step
        timers = step.timers
        for timer in _TIMERS:
            if timer not in timers or timers[timer] > step.now:
                continue
            del timers[timer]
            if timer == "ladder":
                self._is_round_due = True
            elif timer == "probe":
                self._attempts.probe(step)
            elif timer == "heal":
                self._check_tier_1()
            elif timer == "watch":
                self._attempts.watch(step)
            elif timer == "chores":
                self._saver.retry(step)
            else:
                self._close_prompt("expired")
                self._refuse()

    def _done(self, task_id: str, value: Any) -> None:
        step, attempts, saver = self._step, self._attempts, self._saver
        trying = attempts.trying
        if task_id in attempts.closing:
            del attempts.closing[task_id]
        elif task_id in self._announcer.under_way:
            message_id = "" if value is None else str(value)
            self._announcer.delivered(step, task_id, message_id)
            if self._prompt and task_id == self._prompt.sending:
                self._prompt.message_id = message_id
                saver.note_prompt(message_id)
                self._announcer.tell_group(step, "asking")
        elif task_id == saver.saving:
            saver.confirm()
        elif trying and task_id == trying.probe:
            self._attempt_passed()
        elif trying and task_id == trying.id and trying.url is None:
            attempts.opened(step, value)
        elif attempts.serving and task_id == attempts.serving.probe:
            attempts.watched(step, None)
        elif task_id == saver.rotating:
            saver.rotating = None
            saver.mark(False)
            self._announcer.tell_rotated(step)
        elif task_id == saver.loading:
            self._loaded(value)
        elif is_id_of(OpenTunnel, task_id):
            attempts.close_if_stale(step, task_id)

    def _failed(self, task_id: str, reason: str) -> None:
        attempts, saver = self._attempts, self._saver
        trying = attempts.trying
        if trying and task_id == trying.id and trying.url is None:
            self._attempt_failed(as_reason(reason))
        elif trying and task_id == trying.probe:
            if not attempts.pause(self._step, reason):
                self._attempt_failed("reachability-failed")
        elif attempts.serving and task_id == attempts.serving.probe:
            if not attempts.watched(self._step, reason):
                self._dropped(Dropped(attempts.serving.id, "reachability-failed"))
        elif task_id in attempts.closing:
            del attempts.closing[task_id]
        elif task_id in self._announcer.under_way:
            self._announcer.lost(task_id)
            if self._prompt and task_id == self._prompt.sending:
                self._prompt_undeliverable()
        elif task_id == saver.saving:
            self._save_failed()
        elif task_id == saver.rotating:
            saver.rotating, saver.has_rotation_failed = None, True
            self._chore_failed(was_rotation=True)
        elif task_id == saver.loading:
            self._loaded(UNREADABLE)

    def _dropped(self, event: Dropped) -> None:
        attempts = self._attempts
        if attempts.serving and event.attempt == attempts.serving.id:
            self.reason = as_reason(event.reason)
            self._go_down("drop")
        elif attempts.trying and event.attempt == attempts.trying.id:
            self._attempt_failed(as_reason(event.reason))
        elif attempts.standby and event.attempt == attempts.standby.id:
            attempts.close(self._step, attempts.standby)
            attempts.standby = None

    def _is_owner(self, user: str | None) -> bool:
        return user is not None and user == self._settings.owner_id

    def _judge(self, answer: Consent) -> Verdict:
        if not self._is_owner(answer.user):
            return "not-owner"
        prompt = self._prompt
        if prompt is None or self._step.now >= prompt.consent.expires_at:
            return "not-open"
        if answer.message_id and prompt.message_id and answer.message_id != prompt.message_id:
            return "not-open"
        is_ours = answer.nonce.isascii() and compare_digest(answer.nonce, prompt.consent.nonce)
        return "accepted" if is_ours else "not-open"

    def _answered(self, answer: Consent) -> None:
        verdict = self._judge(answer)
        self._step.effects.append(Reply(verdict))
        if verdict == "accepted" and answer.action == "grant":
            assert self._relay is not None
            self._granted(self._relay, answer.id)
            return
        if verdict == "accepted":
            self._close_prompt("declined")
            self._refuse()
        if answer.id is not None:
            self._step.effects.append(Resolve(answer.id, "rejected"))

    def _opt_in(self, user: str | None) -> bool:
        if not self._is_owner(user):
            return False
        self._saver.forgive()
        if self.state == "exhausted":
            self._step.disarm("ladder")
            self._is_round_due = True
        return True

    # Rounds, the prompt, the relay and the way back. Every change of state goes through `_move`.

    @property
    def parts(self) -> Parts:
        """The inner state, by which the explorer picks its next move. No host needs it."""
        return Parts(self._step, self._attempts, self._saver)

    def blur(self) -> None:
        """Reset what only sets a duration or a wording, so that the explorer's states merge."""
        self.moves, self.reason, self.serving_since = [], None, None
        self._failed_rounds, self._had_outage, self._step.now = 0, True, 0
        announcer = self._announcer
        announcer.known_link, announcer.group_heard = None, {}
        announcer.under_way = {task: end and "stopped" for task, end in announcer.under_way.items()}
        for attempt in (self._attempts.trying, self._attempts.serving):
            if attempt:
                attempt.failed_probes = attempt.missed_lookups = 0

    def _move(self, cause: Cause) -> None:
        row = (self.state, cause)
        self.state = TRANSITIONS[row]
        self.moves.append(row)

    def _start(self, start: Start) -> None:
        self._move("start")
        self._tier_1, self._attempts.new_names = start.tier_1, start.new_names
        self._relay = next((r for r in self._settings.allowed_relays if r in start.relays), None)
        self.episode_id = self._new_id()[:16]
        self._failed_rounds, self._is_round_due = 0, True
        self._saver.retry(self._step)

    def _stop(self) -> None:
        if self.state == "active":
            self._saver.forgive_if_cooled(self._step.now)
        self._move("stop")
        self._close_prompt("stopped")
        self._end_grant("failed")
        self._attempts.close_all(self._step)
        self._step.timers.clear()
        self._saver.retry(self._step)
        self.episode_id = self.serving_since = None
        self._is_round_due = self._had_outage = False

    def _loaded(self, stored: Stored) -> None:
        saver = self._saver
        saver.loading, saver.saved, saver.wanted = None, stored, stored
        if stored.prompt_message is not None:
            self._announcer.close_message(self._step, stored.prompt_message, "restarted")
            saver.note_prompt(None)
            saver.refuse(self._step.now)
        if saver.forgives:
            saver.forgive()

    def _begin_round(self) -> None:
        self._is_round_due = False
        if self.state in ("exhausted", "retrying"):
            self._move("wait ends")
        self._attempts.untried = self._tier_1
        if not self._attempts.try_next(self._step):
            self._round_failed()

    def _cancel_round(self) -> None:
        self._attempts.close_all(self._step)
        self._step.disarm("ladder")

    def _back_off(self) -> None:
        self._had_outage = True
        self._failed_rounds += 1
        self._step.arm("ladder", _ROUNDS.after(self._failed_rounds))

    def _attempt_failed(self, reason: Reason) -> None:
        self.reason = reason
        self._attempts.abandon(self._step)
        if self._grant:
            self._refuse()
            return
        if self.state == "starting":
            self._move("attempt fails")
        if not self._attempts.try_next(self._step) and self.state != "relay-active":
            self._round_failed()

    def _round_failed(self) -> None:
        self._back_off()
        if self.state == "awaiting-consent":
            return
        if self._relay is None or self._saver.is_cooling(self._step.now):
            self._move("round fails")
        else:
            self._ask(self._relay)

    def _ask(self, relay: str) -> None:
        assert self.episode_id is not None
        self._move("round fails, may ask")
        now = self._step.now
        deadline = self._step.timers["prompt"] = now + self._settings.consent_timeout
        text = wording.prompt(relay, self.reason, deadline)
        consent = PendingConsent(self.episode_id, relay, self._new_id(), now, deadline, text)
        self._prompt = self._announcer.ask(self._step, consent)

    def _close_prompt(self, ending: Ending) -> None:
        if prompt := self._prompt:
            self._prompt = None
            self._step.disarm("prompt")
            self._saver.note_prompt(None)
            self._announcer.withdraw(self._step, prompt, ending)

    def _prompt_undeliverable(self) -> None:
        self._move("prompt undeliverable")
        self._prompt = None
        self._step.disarm("prompt")
        if self._attempts.trying:
            self._cancel_round()
            self._back_off()

    def _granted(self, provider: str, request: str | None) -> None:
        self._close_prompt("granted")
        self._cancel_round()
        self._grant = Grant(provider, request)
        self._saver.mark(True)

    def _end_grant(self, outcome: GrantOutcome) -> None:
        grant, self._grant = self._grant, None
        if grant and grant.request is not None:
            self._step.effects.append(Resolve(grant.request, outcome))

    def _refuse(self) -> None:
        self._move("refusal")
        self._end_grant("failed")
        self._cancel_round()
        self._saver.refuse(self._step.now)
        self._back_off()

    def _attempt_passed(self) -> None:
        step, attempts = self._step, self._attempts
        attempt = attempts.take_passed()
        if attempt.is_relay:
            self._move("relay passes")
            self._end_grant("relay-up")
            self._serve(attempt)
            self._saver.forgive()
            step.arm("heal", self._settings.self_heal_interval)
            self._announcer.tell_link(step, attempt.url, is_relay=True)
            self._announcer.tell_group(step, "relay-up")
        elif self.state != "relay-active":
            self._close_prompt("recovered")
            self._serve(attempt)
            self._activate("Tier 1 passes")
        elif attempt.passes < self._settings.self_heal_successes:
            attempts.standby = attempt
        else:
            self._move("Tier 1 is steady")
            step.disarm("heal")
            attempts.close_all(step)
            self._serve(attempt)

    def _serve(self, attempt: Attempt) -> None:
        self._attempts.serve(self._step, attempt)
        self.serving_since, self.reason, self._failed_rounds = self._step.now, None, 0

    def _activate(self, cause: Cause) -> None:
        serving = self._attempts.serving
        assert serving is not None
        self._move(cause)
        self._saver.forgive_if_cooled(self._step.now)
        self._announcer.tell_link(self._step, serving.url, is_relay=False)
        if self._had_outage:
            self._announcer.tell_group(self._step, "recovered")
        self.episode_id, self._had_outage = None, False

    def _check_tier_1(self) -> None:
        step, attempts = self._step, self._attempts
        step.arm("heal", self._settings.self_heal_interval)
        if attempts.standby:
            attempts.trying, attempts.standby = attempts.standby, None
            attempts.probe(step)
        elif attempts.trying is None:
            attempts.untried = self._tier_1
            attempts.try_next(step)

    def _go_down(self, cause: Cause) -> None:
        if self.state == "active":
            self._saver.forgive_if_cooled(self._step.now)
            self.episode_id = self._new_id()[:16]
        self._move(cause)
        self.serving_since = None
        self._attempts.close_all(self._step)
        self._step.disarm("heal")
        self._back_off()

    def _save_failed(self) -> None:
        saver = self._saver
        assert saver.sent is not None
        saver.saving = None
        was_marking = saver.sent.rotation_pending and not saver.is_marked
        was_clearing = saver.is_marked and not saver.sent.rotation_pending
        if was_marking:
            saver.mark(False)
            if self._grant:
                self._refuse()
        self._chore_failed(was_rotation=was_clearing)

    def _chore_failed(self, *, was_rotation: bool) -> None:
        if was_rotation and self.state == "self-healing":
            self._go_down("rotation fails")
        if self.state != "idle":
            self._step.arm("chores", RETRY_SECONDS)

    def _carry_on(self, name: str) -> None:
        """Do whatever waited for the store, for a relay to close or for rotation."""
        step, attempts, saver = self._step, self._attempts, self._saver
        if saver.saved is None:
            return
        if saver.saved.rotation_pending:
            if self._grant:
                if attempts.trying is None:
                    attempts.open(step, self._grant.provider, is_relay=True)
            elif self.state != "relay-active" and True not in attempts.closing.values():
                saver.rotate(step)
        elif self.state == "self-healing":
            self._activate("rotated")
        elif self._is_round_due and saver.is_clear:
            self._begin_round()
        saver.save(step, name)


def grant_and_wait(name: str, grant: Consent) -> Flow[GrantOutcome]:
    """Send a grant, and wait until its relay is up or has failed."""
    request = yield from flow.new_id()
    outcome = yield from flow.request(Tunnel, name, replace(grant, id=request), request)
    return cast("GrantOutcome", outcome)
