"""The tunnels themselves: the one being tried, the one that serves, and those on their way out."""

from typing import Literal, get_args

from msgspec import Struct, field

from instar_proto._backoff import Backoff
from instar_proto.tunnel._transitions import StepState
from instar_proto.tunnel.tasks import UNRESOLVED, CloseTunnel, OpenTunnel, Probe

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
_PROBES = Backoff(2, 4, 6)
# A lookup that comes before the record is a miss, which resolvers remember for 30 minutes.
_NEW_NAME_SECONDS = 20.0
_LOOKUP_PAUSE_SECONDS = 30.0
_MAX_MISSED_LOOKUPS = 70
_WATCH_SECONDS = 60.0


def as_reason(code: str) -> Reason:
    """A failure's reason as one of our codes, since a provider's own words may hold a secret."""
    return _REASONS.get(code, "unknown")


class Attempt(Struct):
    """One tunnel of one provider, named by the task that opened it."""

    id: str
    provider: str
    is_relay: bool
    url: str | None = None
    probe: str | None = None
    failed_probes: int = 0
    missed_lookups: int = 0
    passes: int = 0


class Attempts(Struct):
    """The part of the tunnel that opens, probes and closes providers' tunnels."""

    new_names: tuple[str, ...] = ()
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

    def opened(self, step: StepState, url: str) -> None:
        assert self.trying is not None
        self.trying.url = url
        if self.trying.provider in self.new_names:
            step.arm("probe", _NEW_NAME_SECONDS)
        else:
            self.probe(step)

    def probe(self, step: StepState) -> None:
        assert self.trying is not None
        self.trying.probe = step.run(Probe, self.trying.url)

    def pause(self, step: StepState, reason: str) -> bool:
        """After a failed probe, wait for the next. False if that was the last."""
        attempt = self.trying
        assert attempt is not None
        attempt.probe = None
        if reason == UNRESOLVED and attempt.provider in self.new_names:
            # Another tunnel would only bring another new name, so outwait the resolver's memory.
            attempt.missed_lookups += 1
            step.arm("probe", _LOOKUP_PAUSE_SECONDS)
            return attempt.missed_lookups <= _MAX_MISSED_LOOKUPS
        if _PROBES.is_spent(attempt.failed_probes + 1):
            return False
        attempt.failed_probes += 1
        step.arm("probe", _PROBES.after(attempt.failed_probes))
        return True

    def take_passed(self) -> Attempt:
        attempt, self.trying, self.untried = self.trying, None, ()
        assert attempt is not None
        attempt.probe, attempt.failed_probes, attempt.missed_lookups = None, 0, 0
        attempt.passes += 1
        return attempt

    def serve(self, step: StepState, attempt: Attempt) -> None:
        self.serving = attempt
        step.arm("watch", _WATCH_SECONDS)

    def watch(self, step: StepState) -> None:
        """Probe the serving tunnel.

        Its program can live on after its provider has forgotten the URL.
        """
        assert self.serving is not None
        self.serving.probe = step.run(Probe, self.serving.url)

    def watched(self, step: StepState, failure: str | None) -> bool:
        """Take the result of a probe of the serving tunnel. False if that is to count as dead."""
        serving = self.serving
        assert serving is not None
        serving.probe = None
        step.arm("watch", _WATCH_SECONDS)
        if failure != UNRESOLVED:  # That speaks of our resolver, and not of the tunnel.
            serving.failed_probes = serving.failed_probes + 1 if failure else 0
        return not _PROBES.is_spent(serving.failed_probes)

    def abandon(self, step: StepState) -> None:
        """Tear down the attempt under way, if there is one."""
        if attempt := self.trying:
            self.trying = None
            step.cancel(attempt.probe if attempt.url else attempt.id)
            step.disarm("probe")
            self.close(step, attempt)

    def close_all(self, step: StepState) -> None:
        self.abandon(step)
        step.disarm("watch")
        for attempt in (self.standby, self.serving):
            if attempt:
                step.cancel(attempt.probe)
                self.close(step, attempt)
        self.standby, self.serving, self.untried = None, None, ()

    def close(self, step: StepState, attempt: Attempt) -> None:
        self.closing[step.run(CloseTunnel, attempt.id)] = attempt.is_relay

    def close_if_stale(self, step: StepState, attempt_id: str) -> None:
        """A tunnel that reports itself open too late only gets a teardown."""
        if all(a is None or a.id != attempt_id for a in (self.trying, self.standby, self.serving)):
            self.closing[step.run(CloseTunnel, attempt_id)] = False
