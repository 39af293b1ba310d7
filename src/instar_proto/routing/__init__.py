"""Model routing: which door a question goes through, and what happens when that fails."""

from instar_proto import flow
from instar_proto.machine import Tick
from instar_proto.questions import Ask
from instar_proto.routing import flows
from instar_proto.routing._health import Health, ReportHealth, conclude
from instar_proto.routing._lints import lint, lint_registry
from instar_proto.routing._probes import (
    BenchRefresh,
    Probe,
    RunBench,
    RunProbe,
    run_bench,
    run_probe,
)
from instar_proto.routing._usage import ATTEMPTS, Usage
from instar_proto.routing.events import Attempt, DoorResult, Report
from instar_proto.routing.machine import Router
from instar_proto.routing.settings import RoutingSettings
from instar_proto.runtime import AreaSpec

__all__ = ["Attempt", "DoorResult", "RoutingSettings", "lint", "lint_registry"]


_BENCH_REFRESH = AreaSpec[RoutingSettings](
    name="bench refresh",
    is_on=lambda settings: settings.bench_refresh,
    machines=(BenchRefresh,),
    tasks={RunBench: lambda settings, _: run_bench(settings)},
    on_start=lambda _: flow.send(BenchRefresh, "", Tick()),
)

_DAILY_PROBE = AreaSpec[RoutingSettings](
    name="daily probe",
    is_on=lambda settings: settings.daily_probe,
    machines=(Probe,),
    tasks={RunProbe: lambda _, __: run_probe()},
    on_start=lambda _: flow.send(Probe, "", Tick()),
)

SPEC = AreaSpec[RoutingSettings](
    name="models",
    machines=(Router, Usage, Health),
    journals=(ATTEMPTS,),
    tasks={
        Ask: flows.ask,
        Report: lambda _, task: flows.report(task),
        ReportHealth: lambda _, task: conclude(task),
    },
    parts=(_BENCH_REFRESH, _DAILY_PROBE),
)
