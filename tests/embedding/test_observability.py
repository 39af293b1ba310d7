import logging
from functools import cache

import pytest
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from instar_adapters import _observability as observability
from instar_adapters.models import _tracing
from instar_adapters.testing import Harness
from tests.routing.questions import PLAIN, YES
from tests.support.judges import objecting_to
from tests.support.models import fake_models

pytestmark = pytest.mark.anyio

PRIVATE = "Zanzibar"


@pytest.fixture
def recorders(monkeypatch):
    """A process can set its global providers only once, so these stand in for them."""
    spans, counts, tracers = InMemorySpanExporter(), InMemoryMetricReader(), TracerProvider()
    tracers.add_span_processor(SimpleSpanProcessor(spans))
    monkeypatch.setattr(trace, "get_tracer", tracers.get_tracer)
    monkeypatch.setattr(metrics, "get_meter", MeterProvider([counts]).get_meter)
    for module in (observability, _tracing):
        monkeypatch.setattr(module, "_instruments", cache(module._instruments.__wrapped__))
    return spans, counts


async def test_spans_counters_and_logs_say_what_happened_and_hold_no_text(recorders, caplog):
    async def agent(context, text):
        raise ValueError(text)

    caplog.set_level(logging.DEBUG, "instar")
    async with Harness.open(model=objecting_to(PRIVATE)) as kit:
        await kit.instar.topics.record("t", f"Never name {PRIVATE}", settled=True)
        await kit.instar.receive("t", f"We fly to {PRIVATE} in May")
        await kit.instar.review("t", f"Off to {PRIVATE}!")
        with pytest.raises(ValueError, match=PRIVATE):
            await kit.instar.reply("t", f"Book {PRIVATE} now", agent)
    spans = {span.name: span for span in recorders[0].get_finished_spans()}
    assert spans["instar.review"].attributes["instar.fired"] == "contradicts-settled"
    assert spans["instar.reply"].attributes["instar.error"] == "ValueError"
    assert {"instar.receive", "instar.task"} <= spans.keys()
    counters = recorders[1].get_metrics_data().to_json()
    assert "instar.review.count" in counters and "contradicts-settled" in caplog.text
    traces = "".join(span.to_json() for span in recorders[0].get_finished_spans())
    assert PRIVATE not in traces + counters + caplog.text


async def test_a_model_call_follows_the_gen_ai_conventions_and_a_500_marks_it(recorders):
    async with fake_models() as fake, Harness.open(config={"models": fake.settings()}) as kit:
        for script in (YES, 500):
            fake.always(script)
            await kit.instar.models.ask(PLAIN)
    spans = recorders[0].get_finished_spans()
    good, bad = [span for span in spans if span.name == "chat fake"]
    assert good.status.is_ok and good.kind == trace.SpanKind.CLIENT
    assert good.attributes["gen_ai.provider.name"] == "openai"
    assert good.attributes["gen_ai.usage.input_tokens"] == 100
    assert (bad.status.is_ok, bad.attributes["error.type"]) == (False, "500")
    [task] = [span for span in spans if span.context.span_id == bad.parent.span_id]
    assert not task.status.is_ok
    [resource] = recorders[1].get_metrics_data().resource_metrics
    points = {m.name: m.data.data_points[0] for s in resource.scope_metrics for m in s.metrics}
    assert points["gen_ai.client.token.usage"].explicit_bounds[:3] == (1, 4, 16)
    seconds = points["gen_ai.client.operation.duration"].explicit_bounds
    assert (*seconds[:2], seconds[-1]) == (0.01, 0.02, 81.92)
