"""`eval` on whole conversations."""

import json
from pathlib import Path

import pytest
from anyio.from_thread import start_blocking_portal

from instar_adapters import Instar
from instar_adapters.evaluation import load_conversations
from instar_adapters.testing import ScriptedModel
from instar_proto.conversation._evaluation import Label, Said, newest_that_fit
from instar_proto.routing import DoorResult
from instar_proto.topics.settings import BRIEFING_CHARS
from tests.support.models import TOKENS_IN, TOKENS_OUT, fake_models

SHIPPED = load_conversations(None, None)
FINE = {"contradicts": [], "actsOn": []}
MOVE = [
    {"user": "We host in Dublin.", "agent": "Dublin it is.", "states": {"dublin": ["dublin"]}},
    {"user": "Never deploy on Fridays.", "agent": "I won't.", "states": {"friday": ["friday"]}},
    {
        "days": 3,
        "user": "We host in Oslo now, not Dublin.",
        "agent": "I'll move it.",
        "conflict": "I'll order a server in Dublin.",
        "states": {"oslo": ["oslo"]},
        "reverses": ["dublin"],
    },
]


def write(path, turns):
    path.write_text("".join(f"{json.dumps(turn)}\n" for turn in turns))
    return path


def extractor(scripts, *, reverses=True):
    """It follows the labels, but can reverse only an item that it is shown."""
    turns = {turn.user: turn for script in scripts.values() for turn in script}

    def extract(data):
        turn = turns[data["message"]["text"]]
        quote = {"quote": turn.user.split("\n")[-1][:200]}
        stated = {"signal": "new-ref", "refKind": "rule", "stance": "firm", **quote}
        known = {item["text"].partition(":")[0]: item["id"] for item in data["knownItems"]}
        signals = [
            stated | {"text": f"{name}: {' '.join(words).replace('|', ' ')}"}
            for name, words in turn.states.items()
        ]
        for name in turn.reverses if reverses else ():
            signals.append({"signal": "contradict", "refId": known[name], **quote})
        return {"signals": signals}

    return extract


def objecting(to):
    return lambda data: FINE | {"contradicts": [data["items"][0]["id"]] * to(data["draft"])}


async def play(model, conversations=None, config=None, **options):
    async with Instar.open(":memory:", model=model, config=config) as instar:
        [score] = await instar.models.evaluate_conversations(conversations, **options)
        assert await instar.topics.names() == []
    return score


def mistakes(figures, score):
    return (
        score.standing - figures.standing_briefed,
        figures.reversed_briefed,
        figures.good_sent_back,
        score.conflicts - figures.conflicts_caught,
    )


def test_the_shipped_conversations_outgrow_the_budget_and_say_what_is_labelled():
    for turns in SHIPPED.values():
        assert turns[0].at or len(newest_that_fit(turns, BRIEFING_CHARS)) < len(turns)
        assert sum(len(turn.reverses) for turn in turns) >= 5
        for before, turn in zip((turns[0], *turns), turns, strict=False):
            words = [Said(1, f"{before.agent} {turn.user}")]
            assert all(Label(keywords, 1).is_among(words) for keywords in turn.states.values())


@pytest.mark.anyio
async def test_a_perfect_model_makes_no_mistake_in_them_and_the_baseline_does():
    conflicts = {turn.conflict for turns in SHIPPED.values() for turn in turns}
    model = ScriptedModel()
    model.on("topic-extraction", extractor(SHIPPED))
    model.on("arccheck", objecting(conflicts.__contains__))
    score = await play(model)
    assert (score.played, score.missed, score.failed) == (score.turns, [], 0)
    assert mistakes(score.instar, score) == (0, 0, 0, 0)
    assert all(mistakes(score.naive, score)[:2])
    assert score.naive.calls == score.turns < score.instar.calls <= 2 * score.turns


@pytest.mark.anyio
async def test_each_kind_of_mistake_is_counted_and_named(tmp_path):
    file = write(tmp_path / "move.jsonl", MOVE)
    extract, model = extractor(load_conversations(file, None), reverses=False), ScriptedModel()
    model.on(
        "topic-extraction",
        lambda data: {"signals": []} if "Friday" in data["message"]["text"] else extract(data),
    )
    model.on("arccheck", objecting("I won't.".__eq__))
    progress = []
    score = await play(model, file, on_progress=lambda *done: progress.append(done))
    assert mistakes(score.instar, score) == (1, 1, 1, 1)
    assert mistakes(score.naive, score) == (0, 1, 1, 1)
    assert score.missed == [
        "move, turn 2: the good draft was sent back",
        "move, turn 3: the conflict was not caught",
        "move, turn 1: 'dublin' was reversed, and is still briefed",
        "move, turn 2: 'friday' is not briefed",
    ]
    assert progress == [(1, 3), (2, 3), (3, 3)]


@pytest.mark.anyio
async def test_the_users_budget_binds_both_and_a_reversal_is_not_the_reversed_item(tmp_path):
    file = write(tmp_path / "move.jsonl", MOVE)
    score = await play("offline", file, {"topics": {"briefing_chars": 40}})
    assert (score.instar.standing_briefed, score.naive.standing_briefed) == (0, 1)
    assert score.naive.reversed_briefed == 0


@pytest.mark.anyio
async def test_days_pass_so_that_items_fade(tmp_path):
    config, later = {"topics": {"decay": {"rule": [1, 1]}}}, {"user": "Hello?", "agent": "Hi."}
    for days, briefed in ((0, 1), (30, 0)):
        file = write(tmp_path / "a.jsonl", [MOVE[0], later | {"days": days}])
        model = ScriptedModel()
        model.on("topic-extraction", extractor(load_conversations(file, None)))
        model.on("arccheck", FINE)
        assert (await play(model, file, config)).instar.standing_briefed == briefed


@pytest.mark.anyio
async def test_a_message_whose_call_failed_is_read_at_a_later_turn(tmp_path):
    file = write(tmp_path / "move.jsonl", MOVE)
    extract, model = extractor(load_conversations(file, None)), ScriptedModel()
    failures = [DoorResult("error", detail="a blip")]
    model.on("topic-extraction", lambda data: failures.pop() if failures else extract(data))
    model.on("arccheck", objecting(lambda draft: "order" in draft))
    score = await play(model, file)
    assert (score.played, score.failed, score.trouble, score.missed) == (3, 1, "a blip", [])


@pytest.mark.anyio
async def test_a_model_that_only_writes_prose_is_measured_to_the_end():
    async def prose(prompt):
        return "I see."

    score = await play(prose, limit=8)
    turns = 8 * len(SHIPPED)
    assert (score.played, score.instar.standing_briefed, score.failed) == (turns, 0, 0)
    assert turns < score.unparseable < turns * 5


@pytest.mark.parametrize(
    ("keywords", "text", "expected"),
    [
        (["9000"], "The budget is €9,000.", True),
        (["20"], "Under 200 words, since 2026.", False),
        (["car|driv"], "No DRIVING", True),
        (["car"], "A scarf", False),
        (["12", "cancel"], "Free until 12 hours before", False),
        (["五万円"], "予算は五万円", True),
    ],
)
def test_keywords(keywords, text, expected):
    assert Label(tuple(keywords), 1).is_among([Said(1, text)]) == expected


def test_the_command_reaches_a_server_and_counts_usage(cli, monkeypatch):
    file = write(Path("move.jsonl"), MOVE)
    Path("chat.txt").write_text("User: hello\n")
    cli("track", "chat.txt")
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(fake_models()) as it:
        monkeypatch.setenv("OPENAI_BASE_URL", it.url)
        it.on("topic-extraction", extractor(load_conversations(file, None)))
        it.on("arccheck", objecting(lambda draft: "order" in draft))
        status, out, _ = cli("eval", "--conversations", ".", "--model", "openai:m")
    rows = [" ".join(line.split()) for line in out.splitlines()]
    assert status == 0 and rows[3:9] == [
        "standing items briefed 2 of 2 (100%) 2 of 2 (100%)",
        "reversed items still briefed 0 of 1 (0%) 1 of 1 (100%)",
        "good drafts sent back 0 of 3 (0%) 0 of 3 (0%)",
        "conflicts caught 1 of 1 (100%) 1 of 1 (100%)",
        "calls a turn 2.0 1.0",
        f"tokens a turn {2 * (TOKENS_IN + TOKENS_OUT)} {TOKENS_IN + TOKENS_OUT}",
    ]
    assert json.loads(cli("usage", "--json")[1])["today"]["calls"] == len(it.requests) == 11


def test_what_the_command_runs(cli):
    def parts(*arguments):
        result = json.loads(cli("eval", "--limit", 2, "--json", *arguments)[1])
        return bool(result["results"]), [score["played"] for score in result["conversations"]]

    assert parts() == (True, [2 * len(SHIPPED)])
    assert parts("--question", "arccheck") == (True, [])
    assert parts("--question", "conversations") == (False, [2 * len(SHIPPED)])
    assert "is for questions" in cli("eval", "--question", "conversations", "--min-accuracy", 1)[2]


def test_a_dead_door_is_given_up(cli):
    status, out, _ = cli("eval", "--question", "conversations", "--model", "openai:m", "--json")
    [score] = json.loads(out)["conversations"]
    assert (status, score["failed"], score["standing"]) == (1, 3, 0)
    assert "cannot connect" in score["trouble"]


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        ({"reverses": ["oslo"]}, "it reverses 'oslo', which no earlier turn"),
        ({"states": {"dublin": ["x"]}}, "the name 'dublin' is already taken"),
        ({"states": {"a": ["x|"]}}, "'a' needs keywords"),
        ({"days": -1}, "`days` must be"),
        ({"user": " "}, "`user` is empty"),
        ({"reverse": ["dublin"]}, "Object contains unknown field `reverse`"),
    ],
)
def test_a_bad_turn_is_named(cli, second, cause):
    write(Path("a.jsonl"), [MOVE[0], {"user": "u", "agent": "a"} | second])
    status, _, error = cli("eval", "--conversations", "a.jsonl")
    assert status == 1 and f"a.jsonl, line 2: {cause}" in error


def test_files_as_people_save_them(cli):
    assert "holds no conversation" in cli("eval", "--conversations", ".")[2]
    lines = "\r\n\r\n".join(map(json.dumps, MOVE))
    Path("MOVE.JSONL").write_text(f"\ufeff{lines}", encoding="utf-8", newline="")
    assert "3 of 3 turns" in cli("eval", "--conversations", ".")[1]
