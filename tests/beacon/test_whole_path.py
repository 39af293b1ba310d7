"""From `Instar` to real files, threads, SQLite and a fake Telegram on loopback."""

import subprocess
import threading
from datetime import UTC, datetime, timedelta

import pytest

from instar_adapters.snapshots import SourceSnapshot
from instar_adapters.testing import Harness, ScriptedModel
from instar_proto.errors import ConfigError, FeatureOff, NotFound, UsageError
from instar_proto.sim._host import START
from tests.support import warm
from tests.support.manual import each_examples
from tests.support.telegram import USER, fake_telegram

pytestmark = pytest.mark.anyio

ON = {"beacon": {"enabled": True}}
SECRET = "sk-abcdefghijklmnop1234"


def kinds(kit):
    return [item["kind"] for notice in kit.notices for item in notice.data["notices"]]


async def test_telegram_hears_three_heartbeats_a_pause_silence_and_a_resume(monkeypatch, tmp_path):
    async def agent(context, text):
        if text == "Deploy it":
            await kit.instar.promise(f"telegram:{USER}", "I'll report back", request=text)
        return "OK"

    def setup(instar):
        instar.chats.answer_with(agent)
        instar.beacon.watch_all(lambda topic: f"waiting ({kit.clock.now() - START:.0f}s)")

    async def heard_after(minutes):
        before = len(telegram.sent)
        await kit.advance(minutes=minutes)
        return telegram.texts()[before:]

    heartbeat = ['Still on it, no new output: "I\'ll report back" (CMT-001)']
    async with fake_telegram(monkeypatch) as telegram:
        config = ON | {"telegram": telegram.settings()}
        async with Harness.open(tmp_path / "a.db", config=config, setup=setup) as kit:
            telegram.now = kit.clock.now
            await telegram.say("Deploy it")
            await kit.idle()
            assert [await heard_after(10), await heard_after(10)] == [heartbeat, heartbeat]
            await kit.restart(down=300)
            assert [await heard_after(5), await heard_after(9.5)] == [heartbeat, []]
            [paused] = await heard_after(0.5)
            assert kit.clock.now() == START + 40 * 60
            assert paused.endswith('Reply "keep watching" to resume updates.')
            assert await heard_after(60) == []
            await kit.restart(down=3600)
            assert await heard_after(30) == []
            assert (await kit.instar.beacon.get("CMT-001")).status == "pending"

            await telegram.say("Keep watching")
            await kit.idle()
            assert set(telegram.texts()[5:]) == {
                'Watching again: "I\'ll report back" (CMT-001)',
                "OK",
            }
            assert [await heard_after(9.5), await heard_after(0.5)] == [[], heartbeat]


async def test_a_file_named_in_the_config_is_watched_and_its_secrets_go_nowhere(tmp_path):
    (tmp_path / "instar.toml").write_text(
        '[beacon]\nenabled = true\n[beacon.sources.launch]\nlog_file = "job.log"\n'
    )
    model = ScriptedModel()
    model.on("beacon-status", {"line": f"Login fails\nwith {SECRET}.", "verdict": "stalled"})
    async with Harness.open(tmp_path / "a.db", config=tmp_path / "instar.toml", model=model) as kit:
        [missing] = [check for check in await kit.instar.beacon._checks() if "launch" in check.name]
        assert (missing.status, "job.log" in missing.detail) == ("warning", True)
        await kit.instar.beacon.promise("launch", "I'll log in with password=hunter22")
        (tmp_path / "job.log").write_text(f"401 for {SECRET} at gateway-seven\n")
        await kit.advance(minutes=10)
        assert [notice.text for notice in kit.notices] == [
            'This may be stuck: "I\'ll log in with password=[redacted]" (CMT-001)\n'
            "Latest: Login fails with [redacted]."
        ]
        on_disk = b"".join(path.read_bytes() for path in tmp_path.glob("a.db*"))
    [prompt] = model.prompts
    assert "401 for [redacted] at gateway-seven" in prompt.user
    assert "hunter22" not in prompt.user
    assert SECRET.encode() not in on_disk
    assert b"gateway-seven" not in on_disk


async def test_with_no_model_progress_is_fixed_text():
    async def source():
        return SourceSnapshot(f"row {kit.clock.now()}", "one")

    async with Harness.open(config=ON, setup=lambda i: i.beacon.watch(7, source)) as kit:
        await kit.instar.beacon.promise(7, "Importing", session="one")
        await kit.instar.beacon.promise(7, "Exporting", session="zero")
        await kit.advance(minutes=20)
    assert kinds(kit) == ["progress", "lost", "progress"]
    assert kit.notices[1].text == 'Making progress: "Importing" (CMT-001)'


@pytest.mark.parametrize("fault", ["raises", "wrong type", "hangs", "hangs in a thread"])
async def test_a_broken_source_never_stops_the_schedule(fault, caplog):
    release, calls = threading.Event(), []

    def raises():
        raise RuntimeError(SECRET)

    def blocks():
        calls.append(1)
        release.wait(60)

    async def hangs():
        await kit.clock.sleep(None)

    sources = {"raises": raises, "wrong type": bytes, "hangs": hangs, "hangs in a thread": blocks}
    try:
        async with Harness.open(config=ON) as kit:
            kit.patience = 0.5
            await kit.instar.beacon.promise("t", "Soon")
            kit.instar.beacon.watch("t", sources[fault])
            await kit.advance(minutes=41)
    finally:
        release.set()
    assert kinds(kit) == ["heartbeat"] * 3 + ["paused"]
    assert len(calls) <= 1
    assert SECRET not in caplog.text


@pytest.mark.parametrize("hangs", [False, True])
async def test_a_broken_send_never_stops_the_schedule(hangs):
    async def send(notice):
        if hangs:
            await kit.clock.sleep(None)
        raise ConnectionError

    async with Harness.open(config=ON, on_notice=send) as kit:
        kit.patience = 0.02
        await kit.instar.beacon.promise("t", "Soon")
        await kit.advance(hours=1)
        logged = await kit.instar.notices.recent()
    assert [row.at - START for row in logged] == [600, 1200, 1800, 2400]


async def test_a_long_sleep_gives_one_heartbeat():
    async with Harness.open(config=ON) as kit:
        await kit.instar.beacon.promise("t", "Soon")
        kit.clock.jump_to(START + 8 * 3600)
        for _ in range(15):
            await kit.advance(4)
    assert kinds(kit) == ["heartbeat"]


async def test_the_agent_is_briefed_and_only_a_user_resumes():
    async with Harness.open(config=ON) as kit:
        await kit.instar.beacon.promise("t", "Soon", pause_after=1)
        await kit.advance(minutes=10)
        for author in ("agent", "system"):
            await kit.instar.receive("t", "keep watching", author=author)
        assert '- CMT-001 (updates paused): "Soon"' in await kit.instar.briefing("t")
        inbound = await kit.instar.receive("t", "keep watching")
        assert inbound.deliver
        assert '- CMT-001: "Soon"' in inbound.briefing
        await kit.instar.beacon.deliver("CMT-001")
        assert "CMT-001" not in await kit.instar.briefing("t")


async def test_forgetting_a_topic_takes_its_commitments_off_the_disk(tmp_path):
    async with Harness.open(tmp_path / "a.db", config=ON) as kit:
        beacon = kit.instar.beacon
        gone, kept = await beacon.promise("a", "Zanzibar"), await beacon.promise("b", "Soon")
        await kit.advance(minutes=10)
        await kit.instar.forget("a")
        await kit.advance(minutes=10)
        with pytest.raises(NotFound):
            await beacon.get(gone.id)
        assert [commitment.id for commitment in await beacon.commitments()] == [kept.id]
        assert not any(b"Zanzibar" in path.read_bytes() for path in tmp_path.glob("a.db*"))
    assert sorted(notice.topic for notice in kit.notices) == ["a", "b", "b"]


async def test_times_may_be_datetimes_or_spans():
    async with Harness.open(config=ON) as kit:
        promise = kit.instar.beacon.promise
        made = await promise(
            "t",
            "Soon",
            cadence=timedelta(seconds=5),
            soft_deadline=timedelta(hours=1),
            hard_deadline=datetime.fromtimestamp(START + 7200, UTC),
        )
        terms = made.terms
        assert (terms.cadence, terms.soft_deadline) == (60, START + 3600)
        assert terms.hard_deadline == START + 7200
        with pytest.raises(UsageError, match="hard_deadline needs a time zone"):
            await promise("t", "Soon", hard_deadline=datetime(2030, 1, 1))
        with pytest.raises(UsageError, match="cadance is not one of"):
            await promise("t", "Soon", cadance=60)


async def test_while_off_the_error_says_how_to_switch_it_on():
    async with Harness.open() as kit:
        with pytest.raises(FeatureOff, match=r"`enabled = true` under \[beacon\]"):
            await kit.instar.beacon.promise("t", "Soon")


@pytest.mark.parametrize(
    "source", [{}, {"tmux_pane": "a", "log_file": "b"}, {"tmux_pane": "a;"}, {"tmux_pane": "a\n"}]
)
async def test_a_bad_source_in_the_config_is_named(source):
    with pytest.raises(ConfigError, match="tmux_pane"):
        async with Harness.open(config={"beacon": {"sources": {"t": source}}}):
            pass


@each_examples("beacon.py")
def test_the_example_runs(examples):
    example = examples / "beacon.py"
    done = subprocess.run([warm.python(), example], capture_output=True, text=True, check=True)
    assert [line.split(":")[0] for line in done.stdout.splitlines() if " min " in line] == [
        " 10 min  Making progress",
        " 20 min  Still on it, no new output",
        " 30 min  Still on it, no new output",
        " 40 min  Still on it, no new output",
        " 50 min  Nothing has changed for a while, so updates are paused",
        "120 min  Watching again",
        "130 min  Making progress",
    ]


@pytest.mark.parametrize("time", [3600, "tomorrow"])
async def test_what_is_no_time_is_refused_with_the_way_to_give_one(time):
    async with Harness.open(config=ON) as kit:
        with pytest.raises(UsageError, match=r"hard_deadline .* timedelta"):
            await kit.instar.promise("t", "Soon", cadence=600, hard_deadline=time)
        assert await kit.instar.beacon.commitments() == []


async def test_while_it_is_off_commitments_wait_in_silence_and_can_be_forgotten(tmp_path):
    async with Harness.open(tmp_path / "a.db", config=ON) as kit:
        gone = await kit.instar.promise("a", "Zanzibar")
        await kit.instar.promise("b", "Soon")
        await kit.restart(config={})
        await kit.instar.forget("a")
        await kit.advance(hours=2)
        assert not any(b"Zanzibar" in path.read_bytes() for path in tmp_path.glob("a.db*"))
        assert kit.notices == []
        await kit.restart(config=ON)
        with pytest.raises(NotFound):
            await kit.instar.beacon.get(gone.id)
    assert ([notice.topic for notice in kit.notices], kinds(kit)) == (["b"], ["heartbeat"])
