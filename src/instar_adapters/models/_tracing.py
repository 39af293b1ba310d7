"""A model call in OpenTelemetry's conventions for generative AI. No prompt or reply is recorded."""

import re
from functools import cache
from typing import Any

from instar_adapters._observability import is_traced
from instar_adapters.models._door import Door
from instar_proto import __version__
from instar_proto.internal.routing import Tier
from instar_proto.questions import Prompt
from instar_proto.routing import DoorResult

_PROVIDERS = {"claude-code": "anthropic", "codex-cli": "openai"}


async def ask_traced(door: Door, prompt: Prompt, tier: Tier) -> DoorResult:
    """Ask a door, within a span if the host traces."""
    if not is_traced():
        return await door.ask(prompt, tier)
    from opentelemetry.trace import SpanKind, StatusCode, get_current_span

    tracer, durations, tokens = _instruments()
    kind, model = str(door.settings.kind), door.settings.models.get(tier)
    labels = {"gen_ai.operation.name": "chat", "gen_ai.provider.name": _PROVIDERS.get(kind, kind)}
    labels |= {"gen_ai.request.model": model} if model else {}
    output = "json" if prompt.schema else "text"
    task_span, start = get_current_span(), door.clock.now()
    error: str | None = "cancelled"  # By its time limit, or because its caller has gone.
    with tracer.start_as_current_span(
        f"chat {model}" if model else "chat",
        kind=SpanKind.CLIENT,
        attributes=labels | {"gen_ai.output.type": output, "instar.question": prompt.name},
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        try:
            result = await door.ask(prompt, tier)
        except Exception as raised:
            error = type(raised).__name__
            raise
        else:
            error = _error_type(result)
            for side, count in (("input", result.input_tokens), ("output", result.output_tokens)):
                if count is not None:
                    span.set_attribute(f"gen_ai.usage.{side}_tokens", count)
                    tokens.record(count, labels | {"gen_ai.token.type": side})
            return result
        finally:
            if error:
                labels["error.type"] = error
                for each in (span, task_span):
                    each.set_status(StatusCode.ERROR)
                    each.set_attribute("error.type", error)
            durations.record(max(0.0, door.clock.now() - start), labels)


def _error_type(result: DoorResult) -> str | None:
    if result.outcome == "ok":
        return None
    status = re.match(r"HTTP (\d{3})", result.detail or "")
    return status[1] if status else result.outcome


@cache
def _instruments() -> tuple[Any, Any, Any]:
    from opentelemetry import metrics, trace

    meter = metrics.get_meter("instar-proto", __version__)

    def histogram(name: str, unit: str, bounds: list[float]) -> Any:
        try:
            return meter.create_histogram(name, unit, explicit_bucket_boundaries_advisory=bounds)
        except TypeError:  # The host's OpenTelemetry is older than 1.30.
            return meter.create_histogram(name, unit)

    return (
        trace.get_tracer("instar-proto", __version__),
        histogram("gen_ai.client.operation.duration", "s", [0.01 * 2**n for n in range(14)]),
        histogram("gen_ai.client.token.usage", "{token}", [4**n for n in range(14)]),
    )
