"""The tunnels themselves: the one being tried, the one that serves, and those on their way out."""

from typing import Literal, get_args

from msgspec import Struct, field

from instar_proto.tunnel._step import StepState
from instar_proto.tunnel.tasks import CloseTunnel, OpenTunnel, Probe

Reason = Literal[
    "rate-limited",
    "binary-missing",
    "network",
    "process-exit",
    "timeout",
    "reachability-failed",
    "unknown",
]
_REASONS: dict[str, Reason] = {reason: reason for reason in get_args(Reason)}
_PROBE_PAUSES = (2.0, 4.0, 6.0)


def as_reason(code: str) -> Reason:
    """A provider's own words may hold a secret, so only our codes are kept."""
    return _REASONS.get(code, "unknown")


class Attempt(Struct):
    id: str
    provider: str
    is_relay: bool
    url: str | None = None
    probe: str | None = None
    failed_probes: int = 0
    passes: int = 0


class Attempts(Struct):
    trying: Attempt | None = None
    untried: tuple[str, ...] = ()
    """The providers that this round or check has yet to try."""
    standby: Attempt | None = None
    """A Tier 1 tunnel that waits, behind a relay, for its next check."""
    serving: Attempt | None = None
    closing: dict[str, bool] = field(default_factory=dict)
    """For each `CloseTunnel` under way, whether it closes a relay."""

    def try_next(self, step: StepState) -> bool:
        if not self.untried:
            return False
        self.open(step, self.untried[0], is_relay=False)
        self.untried = self.untried[1:]
        return True

    def open(self, step: StepState, provider: str, *, is_relay: bool) -> None:
        self.trying = Attempt(step.run(OpenTunnel, provider, is_relay), provider, is_relay)

    def probe(self, step: StepState) -> None:
        assert self.trying is not None
        self.trying.probe = step.run(Probe, self.trying.url)

    def pause(self, step: StepState) -> bool:
        """After a failed probe, wait for the next. False if that was the last."""
        attempt = self.trying
        assert attempt is not None
        attempt.probe = None
        if attempt.failed_probes == len(_PROBE_PAUSES):
            return False
        step.arm("probe", _PROBE_PAUSES[attempt.failed_probes])
        attempt.failed_probes += 1
        return True

    def take_passed(self) -> Attempt:
        attempt, self.trying, self.untried = self.trying, None, ()
        assert attempt is not None
        attempt.probe, attempt.failed_probes = None, 0
        attempt.passes += 1
        return attempt

    def abandon(self, step: StepState) -> None:
        """Tear down the attempt under way, if there is one."""
        if attempt := self.trying:
            self.trying = None
            step.cancel(attempt.probe if attempt.url else attempt.id)
            step.disarm("probe")
            self.close(step, attempt)

    def close_all(self, step: StepState) -> None:
        self.abandon(step)
        for attempt in (self.standby, self.serving):
            if attempt:
                self.close(step, attempt)
        self.standby, self.serving, self.untried = None, None, ()

    def close(self, step: StepState, attempt: Attempt) -> None:
        self.closing[step.run(CloseTunnel, attempt.id)] = attempt.is_relay

    def close_if_stale(self, step: StepState, attempt_id: str) -> None:
        """A tunnel that reports itself open too late only gets a teardown."""
        if all(a is None or a.id != attempt_id for a in (self.trying, self.standby, self.serving)):
            self.closing[step.run(CloseTunnel, attempt_id)] = False
