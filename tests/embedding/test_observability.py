import logging

import pytest
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from instar_adapters import _observability as observability
from instar_adapters.testing import Harness
from tests.support.judges import objecting_to

pytestmark = pytest.mark.anyio

PRIVATE = "Zanzibar"


@pytest.fixture
def recorders(monkeypatch):
    """A process can set its global providers only once, so these stand in for them."""
    spans, counts, tracers = InMemorySpanExporter(), InMemoryMetricReader(), TracerProvider()
    tracers.add_span_processor(SimpleSpanProcessor(spans))
    monkeypatch.setattr(trace, "get_tracer", tracers.get_tracer)
    monkeypatch.setattr(metrics, "get_meter", MeterProvider([counts]).get_meter)
    observability._instruments.cache_clear()
    yield spans, counts
    observability._instruments.cache_clear()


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
