import pytest

from instar_proto.sim.tunnel import explore
from instar_proto.sim.tunnel._invariants import Violation
from instar_proto.sim.tunnel._world import ScriptedProvider
from instar_proto.tunnel import Tunnel, events, tasks
from instar_proto.tunnel._transitions import is_id_of
from instar_proto.tunnel.settings import TunnelSettings
from tests.tunnel.rig import booted


def test_every_interleaving_keeps_the_invariants(cli):
    status, out, _ = cli("tunnel", "explore", "--lag", "0")
    assert status == 0
    assert "All nine invariants hold, and every transition was taken." in out


class ReusableNonce(Tunnel):
    def _granted(self, provider, request):
        prompt = self._prompt
        super()._granted(provider, request)
        self._prompt = prompt


class MarkerStoredLate(Tunnel):
    def _granted(self, provider, request):
        super()._granted(provider, request)
        self._attempts.open(self._step, provider, is_relay=True)


class StaleProbeAccepted(Tunnel):
    def _done(self, task_id, value):
        trying = self._attempts.trying
        is_probe = trying and trying.probe and is_id_of(tasks.Probe, task_id)
        super()._done(trying.probe if is_probe else task_id, value)


class LateTunnelIgnored(Tunnel):
    def _done(self, task_id, value):
        trying = self._attempts.trying
        if not is_id_of(tasks.OpenTunnel, task_id) or (trying and trying.id == task_id):
            super()._done(task_id, value)


class RotatesBeforeTheRelayHasClosed(Tunnel):
    def _carry_on(self, name):
        self._attempts.closing = dict.fromkeys(self._attempts.closing, False)
        super()._carry_on(name)


class GrantSurvivesStop(Tunnel):
    def _stop(self):
        grant = self._grant
        super()._stop()
        self._grant = grant


class StartsWhileOwed(Tunnel):
    def _carry_on(self, name):
        if self._is_round_due and self.is_booted:
            self._begin_round()
        super()._carry_on(name)


class ForgetsTheCooldown(Tunnel):
    def _refuse(self):
        super()._refuse()
        self._saver.forgive()


class GivesUp(Tunnel):
    def _back_off(self):
        pass


class TellsTheGroup(Tunnel):
    class Leak(tasks.TellGroup, frozen=True):
        text = property(lambda self: self.kind)

    def _serve(self, attempt):
        super()._serve(attempt)
        self._step.run(self.Leak, attempt.url)


@pytest.mark.parametrize(
    ("bug", "invariant", "length", "last"),
    [
        (GrantSurvivesStop, 1, 8, "stop"),
        (ReusableNonce, 2, 7, "old nonce"),
        (MarkerStoredLate, 3, 5, "the owner grants"),
        (RotatesBeforeTheRelayHasClosed, 3, 9, "Rotate"),
        (StartsWhileOwed, 4, 2, "Load"),
        (LateTunnelIgnored, 5, 4, "succeeds late"),
        (StaleProbeAccepted, 6, 7, "succeeds late"),
        (ForgetsTheCooldown, 7, 9, "fails"),
        (TellsTheGroup, 8, 4, "Probe"),
        (GivesUp, 9, 5, "dies"),
    ],
)
def test_a_planted_bug_gets_a_shortest_trace(bug, invariant, length, last):
    report = explore(bug, lag=0)
    print(report)
    assert f"invariant {invariant} " in report.violation
    assert len(report.trace) == length
    assert last in report.trace[-1]
    assert f"{length:>3}. {report.trace[-1]}" in str(report)


def test_the_checks_also_watch_a_host(monkeypatch):
    monkeypatch.setattr(Tunnel, "_judge", lambda self, answer: "accepted")
    providers = [ScriptedProvider("quick", 1, "network"), ScriptedProvider("relay", 2)]
    _, world = booted(TunnelSettings(owner="owner", relay_providers=("relay",)), providers)
    world.start()
    with pytest.raises(Violation, match="invariant 2"):
        world.send(events.Consent("grant", world.prompts[0].nonce, "stranger"))
