"""Debug logs, and OpenTelemetry spans and counters. They hold codes and ids, never message text."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import TYPE_CHECKING, Any, TypeAlias

from instar_proto import __version__

if TYPE_CHECKING:
    from instar_proto.conversation import Inbound, Review

logger = logging.getLogger("instar")

Attributes: TypeAlias = dict[str, str | bool | None]


def inbound_attributes(inbound: "Inbound") -> Attributes:
    return {"deliver": inbound.deliver, "duplicate": inbound.duplicate, "reason": inbound.reason}


def review_attributes(review: "Review") -> Attributes:
    return {"outcome": review.outcome, "checked": review.arc.checked, "fired": review.arc.kind}


def is_traced() -> bool:
    """Whether OpenTelemetry may be set up. A provider imports its API, so we never have to."""
    return "opentelemetry.trace" in sys.modules or "opentelemetry.metrics" in sys.modules


def is_observed() -> bool:
    """Whether anyone would see what `observed` notes."""
    return is_traced() or logger.isEnabledFor(logging.DEBUG)


@contextmanager
def observed(name: str, topic: str | None = None, *, is_root: bool = False) -> Iterator[Attributes]:
    """A span `instar.<name>`, and a count of `instar.<name>.count`, with what the block notes.

    The topic goes on the span alone: on a counter, each would become a series.
    """
    noted: Attributes = {}
    with _span(name, topic, is_root, noted) if is_traced() else nullcontext():
        try:
            yield noted
        except Exception as error:
            noted["error"] = type(error).__name__
            raise
        finally:
            logger.debug("%s in topic %s: %s", name, topic, noted)


@contextmanager
def _span(name: str, topic: str | None, is_root: bool, noted: Attributes) -> Iterator[None]:
    from opentelemetry.context import Context
    from opentelemetry.trace import StatusCode

    tracer, counter = _instruments(name)
    with tracer.start_as_current_span(
        f"instar.{name}",
        Context() if is_root else None,
        # An exception's message may quote a user.
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        try:
            yield
        finally:
            if "error" in noted:
                span.set_status(StatusCode.ERROR)
                span.set_attribute("error.type", str(noted["error"]))
            attributes = {
                f"instar.{key}": value for key, value in noted.items() if value is not None
            }
            counter.add(1, attributes)
            span.set_attributes(attributes | ({"instar.topic": topic} if topic else {}))


@cache
def _instruments(name: str) -> tuple[Any, Any]:
    from opentelemetry import metrics, trace

    meter = metrics.get_meter("instar-proto", __version__)
    return trace.get_tracer("instar-proto", __version__), meter.create_counter(
        f"instar.{name}.count"
    )
