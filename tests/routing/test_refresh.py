"""The monthly bench refresh, on the real driver in virtual time."""

from datetime import UTC, datetime

import pytest

from instar_adapters import evaluation
from instar_adapters.testing import Harness
from instar_proto.routing import DoorResult, RoutingSettings
from instar_proto.routing._measuring import Score
from instar_proto.routing._probes import compare, next_run

pytestmark = pytest.mark.anyio

CASE = '{"id": 1, "question": {"statement": "s", "userReply": "yes"}, "expect": "positive"}\n'


@pytest.fixture
def cases(tmp_path, monkeypatch):
    monkeypatch.setattr(evaluation, "_CASES", tmp_path)
    (tmp_path / "confirmation-answer.jsonl").write_text(CASE * 2)
    return tmp_path / "confirmation-answer.jsonl"


async def after_two_months(spare='{"verdict": "positive"}', **settings):
    """Gives the refresh's notices and the number of model calls."""
    calls = []

    def setup(instar):
        for door, reply in (("used", '{"verdict": "negative"}'), ("spare", spare)):

            async def model(prompt, reply=reply):
                calls.append(prompt)
                return reply

            instar.models.register(door, model)

    doors = {name: {"kind": "callable"} for name in ("used", "spare")}
    models = {"order": ["used"], "doors": doors, "bench_refresh": True, **settings}
    async with Harness.open(config={"models": models}, setup=setup) as harness:
        await harness.restart(down=30 * 86400)
        assert not calls
        for _ in range(2):
            await harness.restart(down=20 * 86400)
        assert harness.instar.models.description == "used"
        return [notice for notice in harness.notices if notice.kind == "bench-refresh"], len(calls)


async def test_a_better_door_makes_one_notice_a_month_with_one_id(cases):
    (first, second), calls = await after_two_months()
    assert (first.id, calls) == (second.id, 8)
    assert "confirmation-answer: spare scored 100.0%; used, in use, scored 0.0%" in first.text


async def test_it_is_silent_when_off_or_without_cases(cases):
    assert await after_two_months(bench_refresh=False) == ([], 0)
    cases.unlink()
    assert await after_two_months() == ([], 0)


async def test_a_partial_run_is_nothing(cases):
    assert await after_two_months(DoorResult("error")) == ([], 8)
    assert await after_two_months(daily_calls=3) == ([], 6)


async def test_outdated_cases_make_a_notice_and_no_run(cases):
    cases.write_text(CASE.replace("userReply", "oldName"))
    notices, calls = await after_two_months()
    assert ({notice.id for notice in notices}, calls) == ({"bench-refresh-outdated"}, 0)


@pytest.mark.parametrize(
    ("correct", "late", "told"), [(914, 0, False), (915, 0, True), (915, 1, False)]
)
def test_a_gain_counts_from_one_and_a_half_points(correct, late, told):
    scores = [
        Score("arccheck", "openai:a", "a", 1000, 30, asked=1000, correct=900),
        Score("arccheck", "openai:b", "b", 1000, 30, asked=1000, correct=correct, late=late),
    ]
    assert bool(compare(RoutingSettings(order=("openai:a",)), scores)) is told


def test_it_runs_at_four_on_the_first():
    december, january = (
        datetime(*m, 1, 4, tzinfo=UTC).timestamp() for m in ((2026, 12), (2027, 1))
    )
    assert (next_run(december - 1), next_run(december)) == (december, january)
