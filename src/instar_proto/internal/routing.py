"""The internal API of `routing`."""

from instar_proto.routing._doors import (
    OFFLINE,
    ROUTES,
    DoorSettings,
    Tier,
    check_models,
    is_base_url,
)
from instar_proto.routing._health import outages
from instar_proto.routing._lints import advice
from instar_proto.routing._measuring import Case, Cases, Measured, Score, measure, put_to_door
from instar_proto.routing._probes import LoadCases, Probe
from instar_proto.routing._usage import ATTEMPTS, KEEP_DAYS, Today, Usage, UsageReport
