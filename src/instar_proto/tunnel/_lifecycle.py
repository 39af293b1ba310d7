"""What follows from what: rounds, the prompt, the relay, and the way back to Tier 1.

`Tunnel` turns events into calls of these methods. Every change of state goes through `_move`.
"""

from msgspec import Struct

from instar_proto.machine import IdSource, Resolve
from instar_proto.tunnel import _wording as wording
from instar_proto.tunnel._announcer import Announcer, Prompt
from instar_proto.tunnel._attempts import Attempt, Attempts, Reason
from instar_proto.tunnel._saving import RETRY_SECONDS, Saver
from instar_proto.tunnel._stored_fields import Stored
from instar_proto.tunnel._transitions import TRANSITIONS, Cause, State, StepState
from instar_proto.tunnel._wording import Ending
from instar_proto.tunnel.events import GrantOutcome, Start
from instar_proto.tunnel.settings import TunnelSettings
from instar_proto.tunnel.tasks import PendingConsent

_LADDER = (5.0, 10.0, 20.0, 40.0, 80.0, 160.0, 300.0, 300.0, 300.0, 300.0, 900.0)


class Grant(Struct, frozen=True):
    """An accepted yes, until its one attempt has ended."""

    provider: str
    request: str | None


class Parts(Struct, frozen=True):
    step: StepState
    attempts: Attempts
    saver: Saver


class Lifecycle:
    def __init__(self, settings: TunnelSettings, new_id: IdSource) -> None:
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
        self._rung = 0
        self._is_round_due = False
        self._had_outage = False

    @property
    def parts(self) -> Parts:
        """For the explorer, which picks the next move by them. No host needs these."""
        return Parts(self._step, self._attempts, self._saver)

    def blur(self) -> None:
        """For the explorer: reset what only sets a duration or a wording, or holds back news."""
        self.moves, self.reason, self.serving_since = [], None, None
        self._rung, self._had_outage, self._step.now = 0, True, 0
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
        self._rung, self._is_round_due = 0, True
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
        self._step.arm("ladder", _LADDER[self._rung])
        if self._rung < len(_LADDER) - 1:
            self._rung += 1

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
        self.serving_since, self.reason, self._rung = self._step.now, None, 0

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
