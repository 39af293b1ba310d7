"""The tunnel machine: it sorts events, results and timers, and shows its state.

It is live, so closing a tunnel never waits for a commit. It keeps these promises, which
`instar_proto.sim.tunnel` checks over every interleaving:

- A relay starts only on its own accepted grant, and only once the marker is stored.
- The marker is cleared only by a rotation that began after the relay had closed. Until then no
  provider starts.
- A result counts only for the task that is waiting for it. A stale tunnel gets a teardown.
"""

from hmac import compare_digest
from typing import Any, Self, cast

from msgspec.structs import replace

from instar_proto import flow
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
from instar_proto.tunnel._attempts import as_reason
from instar_proto.tunnel._lifecycle import Lifecycle
from instar_proto.tunnel._saving import Saver
from instar_proto.tunnel._stored_fields import UNREADABLE
from instar_proto.tunnel._transitions import Timer, is_id_of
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


class Tunnel(Lifecycle, Machine):
    """The machine that keeps a tunnel up, and asks its owner before it uses a relay."""

    kind = "tunnel"
    stored = False

    def __init__(self, settings: TunnelSettings, new_id: IdSource, name: str = "") -> None:
        Machine.__init__(self, name)
        Lifecycle.__init__(self, settings, new_id)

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
        """While it is, credentialed requests must be refused."""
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


def grant_and_wait(name: str, grant: Consent) -> Flow[GrantOutcome]:
    """Send a grant, and wait until its relay is up or has failed."""
    request = yield from flow.new_id()
    outcome = yield from flow.request(Tunnel, name, replace(grant, id=request), request)
    return cast("GrantOutcome", outcome)
