"""What follows from what: rounds, the prompt, the relay, and the way back to Tier 1.

`Tunnel` turns events into calls of these methods. Every change of state goes through `_move`.
"""

from msgspec import Struct

from instar_proto.machine import IdSource, Resolve
from instar_proto.tunnel import wording
from instar_proto.tunnel.agenda import Agenda
from instar_proto.tunnel.announcer import Announcer, Prompt
from instar_proto.tunnel.attempts import Attempt, Attempts, Reason
from instar_proto.tunnel.custody import RETRY_SECONDS, Custody
from instar_proto.tunnel.events import GrantOutcome
from instar_proto.tunnel.memory import Stored
from instar_proto.tunnel.settings import TunnelSettings
from instar_proto.tunnel.tasks import PendingConsent
from instar_proto.tunnel.transitions import TRANSITIONS, Cause, State
from instar_proto.tunnel.wording import Ending

_LADDER = (5.0, 10.0, 20.0, 40.0, 80.0, 160.0, 300.0, 300.0, 300.0, 300.0, 900.0)


class Grant(Struct, frozen=True):
    """An accepted yes, until its one attempt has ended."""

    provider: str
    request: str | None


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
        self._agenda = Agenda()
        self._attempts = Attempts()
        self._custody = Custody()
        self._announcer = Announcer()
        self._tier_1: tuple[str, ...] = ()
        self._relay: str | None = None
        self._prompt: Prompt | None = None
        self._grant: Grant | None = None
        self._rung = 0
        self._is_round_due = False
        self._had_outage = False

    def _move(self, cause: Cause) -> None:
        row = (self.state, cause)
        self.state = TRANSITIONS[row]
        self.moves.append(row)

    def _start(self, tier_1: tuple[str, ...], relays: tuple[str, ...]) -> None:
        self._move("start")
        self._tier_1 = tier_1
        self._relay = next((r for r in self._settings.allowed_relays if r in relays), None)
        self.episode_id = self._new_id()[:16]
        self._rung, self._is_round_due = 0, True
        self._custody.retry(self._agenda)

    def _stop(self) -> None:
        if self.state == "active":
            self._custody.forgive_if_cooled(self._agenda.now)
        self._move("stop")
        self._close_prompt("stopped")
        self._end_grant("failed")
        self._attempts.close_all(self._agenda)
        self._agenda.timers.clear()
        self._custody.retry(self._agenda)
        self.episode_id = self.serving_since = None
        self._is_round_due = self._had_outage = False

    def _loaded(self, stored: Stored) -> None:
        custody = self._custody
        custody.loading, custody.saved, custody.wanted = None, stored, stored
        if stored.prompt_message is not None:
            self._announcer.close_message(self._agenda, stored.prompt_message, "restarted")
            custody.note_prompt(None)
            custody.refuse(self._agenda.now)
        if custody.forgives:
            custody.forgive()

    def _begin_round(self) -> None:
        self._is_round_due = False
        if self.state in ("exhausted", "retrying"):
            self._move("wait ends")
        self._attempts.untried = self._tier_1
        if not self._attempts.try_next(self._agenda):
            self._round_failed()

    def _cancel_round(self) -> None:
        self._attempts.close_all(self._agenda)
        self._agenda.disarm("ladder")

    def _back_off(self) -> None:
        self._had_outage = True
        self._agenda.arm("ladder", _LADDER[self._rung])
        if self._rung < len(_LADDER) - 1:
            self._rung += 1

    def _attempt_failed(self, reason: Reason) -> None:
        self.reason = reason
        self._attempts.abandon(self._agenda)
        if self._grant:
            self._refuse()
            return
        if self.state == "starting":
            self._move("attempt fails")
        if not self._attempts.try_next(self._agenda) and self.state != "relay-active":
            self._round_failed()

    def _round_failed(self) -> None:
        self._back_off()
        if self.state == "awaiting-consent":
            return
        if self._relay is None or self._custody.is_cooling(self._agenda.now):
            self._move("round fails")
        else:
            self._ask(self._relay)

    def _ask(self, relay: str) -> None:
        assert self.episode_id is not None
        self._move("round fails, may ask")
        now = self._agenda.now
        deadline = self._agenda.timers["prompt"] = now + self._settings.consent_timeout
        text = wording.prompt(relay, self.reason, deadline)
        consent = PendingConsent(self.episode_id, relay, self._new_id(), now, deadline, text)
        self._prompt = self._announcer.ask(self._agenda, consent)

    def _close_prompt(self, ending: Ending) -> None:
        if prompt := self._prompt:
            self._prompt = None
            self._agenda.disarm("prompt")
            self._custody.note_prompt(None)
            self._announcer.withdraw(self._agenda, prompt, ending)

    def _prompt_undeliverable(self) -> None:
        self._move("prompt undeliverable")
        self._prompt = None
        self._agenda.disarm("prompt")
        if self._attempts.trying:
            self._cancel_round()
            self._back_off()

    def _granted(self, provider: str, request: str | None) -> None:
        self._close_prompt("granted")
        self._cancel_round()
        self._grant = Grant(provider, request)
        self._custody.mark(True)

    def _end_grant(self, outcome: GrantOutcome) -> None:
        grant, self._grant = self._grant, None
        if grant and grant.request is not None:
            self._agenda.effects.append(Resolve(grant.request, outcome))

    def _refuse(self) -> None:
        self._move("refusal")
        self._end_grant("failed")
        self._cancel_round()
        self._custody.refuse(self._agenda.now)
        self._back_off()

    def _attempt_passed(self) -> None:
        agenda, attempts = self._agenda, self._attempts
        attempt = attempts.take_passed()
        if attempt.is_relay:
            self._move("relay passes")
            self._end_grant("relay-up")
            self._serve(attempt)
            self._custody.forgive()
            agenda.arm("heal", self._settings.self_heal_interval)
            self._announcer.tell_link(agenda, attempt.url, is_relay=True)
            self._announcer.tell_group(agenda, "relay-up")
        elif self.state != "relay-active":
            self._close_prompt("recovered")
            self._serve(attempt)
            self._activate("Tier 1 passes")
        elif attempt.passes < self._settings.self_heal_successes:
            attempts.standby = attempt
        else:
            self._move("Tier 1 is steady")
            agenda.disarm("heal")
            attempts.close_all(agenda)
            self._serve(attempt)

    def _serve(self, attempt: Attempt) -> None:
        self._attempts.serving = attempt
        self.serving_since, self.reason, self._rung = self._agenda.now, None, 0

    def _activate(self, cause: Cause) -> None:
        serving = self._attempts.serving
        assert serving is not None
        self._move(cause)
        self._custody.forgive_if_cooled(self._agenda.now)
        self._announcer.tell_link(self._agenda, serving.url, is_relay=False)
        if self._had_outage:
            self._announcer.tell_group(self._agenda, "recovered")
        self.episode_id, self._had_outage = None, False

    def _check_tier_1(self) -> None:
        agenda, attempts = self._agenda, self._attempts
        agenda.arm("heal", self._settings.self_heal_interval)
        if attempts.standby:
            attempts.trying, attempts.standby = attempts.standby, None
            attempts.probe(agenda)
        elif attempts.trying is None:
            attempts.untried = self._tier_1
            attempts.try_next(agenda)

    def _go_down(self, cause: Cause) -> None:
        if self.state == "active":
            self._custody.forgive_if_cooled(self._agenda.now)
            self.episode_id = self._new_id()[:16]
        self._move(cause)
        self.serving_since = None
        self._attempts.close_all(self._agenda)
        self._agenda.disarm("heal")
        self._back_off()

    def _save_failed(self) -> None:
        custody = self._custody
        assert custody.sent is not None
        custody.saving = None
        was_marking = custody.sent.rotation_pending and not custody.is_marked
        was_clearing = custody.is_marked and not custody.sent.rotation_pending
        if was_marking:
            custody.mark(False)
            if self._grant:
                self._refuse()
        self._chore_failed(was_rotation=was_clearing)

    def _chore_failed(self, *, was_rotation: bool) -> None:
        if was_rotation and self.state == "self-healing":
            self._go_down("rotation fails")
        if self.state != "idle":
            self._agenda.arm("chores", RETRY_SECONDS)

    def _carry_on(self, name: str) -> None:
        """Do whatever waited for the store, for a relay to close or for rotation."""
        agenda, attempts, custody = self._agenda, self._attempts, self._custody
        if custody.saved is None:
            return
        if custody.saved.rotation_pending:
            if self._grant:
                if attempts.trying is None:
                    attempts.open(agenda, self._grant.provider, is_relay=True)
            elif self.state != "relay-active" and True not in attempts.closing.values():
                custody.rotate(agenda)
        elif self.state == "self-healing":
            self._activate("rotated")
        elif self._is_round_due and custody.is_clear:
            self._begin_round()
        custody.save(agenda, name)
