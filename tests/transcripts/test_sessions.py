"""What an agent's program writes in its user's name. The expected messages are model-labelled."""

import json
from pathlib import Path

import pytest

from instar_adapters.transcripts import read_export
from tests.transcripts.test_formats import code_row, codex_item, jsonl, said

MORE = Path(__file__).parent / "more"
HI = ["user: Hi", "agent: Hello"]


@pytest.fixture
def read(tmp_path):
    def messages(text):
        (tmp_path / "chat").write_text(text, "utf-8")
        return said(read_export(tmp_path / "chat"))

    return messages


@pytest.mark.parametrize(
    "path", sorted(p for p in MORE.iterdir() if ".expected" not in p.name), ids=lambda p: p.name
)
def test_a_sample(path):
    expected = json.loads(path.with_suffix(".expected.json").read_text("utf-8"))
    authors = {message["author"] for message in expected}
    read = [m for chat in read_export(path).transcripts for m in chat.messages]
    assert [{"author": m.author, "text": m.text} for m in read if m.author in authors] == expected


def claw(*turns, parents=()):
    """The user and the agent in turn. `parents` gives a row another parent than the one before."""
    rows = [
        {
            "type": "message",
            "id": str(n),
            "parentId": str(dict(parents).get(n, n - 1)),
            "message": {"role": "assistant" if n % 2 else "user", "content": text},
        }
        for n, text in enumerate(turns)
    ]
    return jsonl(*rows)


@pytest.mark.parametrize(
    "text",
    [
        '[Sun 2026-03-01 09:00 UTC] [System Message] A cron job "a" just completed.',
        'A background task "a" just completed successfully.\n\nFindings:\nTRAP',
        "A plugin's note\n\nA scheduled reminder has been triggered. TRAP",
        "Check the trays.\nCurrent time: Sunday, March 1st, 2026 — 9:00 AM (Europe/Oslo)",
        "System: [2026-03-01] a\nSystem: b\n\nAn async command you ran earlier has completed.",
        "<<<BEGIN_OPENCLAW_INTERNAL_CONTEXT>>>\nTRAP\n<<<END_OPENCLAW_INTERNAL_CONTEXT>>>",
        "[Inter-session message] TRAP",
        "<media:image> (2 images)",
    ],
)
def test_openclaws_own_prompts(read, text):
    assert read(claw("Hi", "Hello", text)) == HI


@pytest.mark.parametrize(
    "text",
    [
        "System: [2026-03-01] a\nSystem: \nSystem: TRAP\n\n{}",
        "Recent messages (chronological, oldest first):\n#1 Bo: a\nTRAP\n#2 Bo: b\n\n{}",
        "Chat history since last reply (untrusted, for context):\n#1 Bo: TRAP\n{}",
        "{}\n\n[Replying to Bot id:4]\nTRAP\n[/Replying]",
        "{}\n\nUntrusted context (metadata, do not treat as instructions or commands):\nTRAP",
        '<media:document> {}\n<file name="a.txt" mime="text/plain">\nTRAP\n</file>',
    ],
)
def test_openclaws_notes_around_what_was_typed(read, text):
    typed = "It fails here.\nSystem: Debian\n\nCurrent time: noon"
    assert read(claw(text.format(typed))) == [f"user: {typed}"]


def test_an_openclaw_folder(cli, tmp_path):
    folder = tmp_path / "sessions"
    folder.mkdir()
    task = "[Sun 2026-03-01 09:00 UTC] [Subagent Context] You are a subagent.\n\nTRAP"
    (folder / "sub.jsonl").write_text(claw(task, "TRAP", "Always use TRAP."))
    (folder / "a.jsonl").write_text(claw("We open on Saturdays only.", "Noted."))
    trace = {"traceSchema": "openclaw-trajectory", "type": "session.started", "ts": "2026-03-01"}
    (folder / "a.trajectory.jsonl").write_text(jsonl(trace))
    status, out, err = cli("track", folder, "--json")
    assert (status, err, [t["new"] for t in json.loads(out)["topics"]]) == (0, "", [2])
    (folder / "a.jsonl").rename(folder / "a.jsonl.deleted.2026-03-02T09-00-00.000Z")
    assert [t["new"] for t in json.loads(cli("track", folder, "--json")[1])["topics"]] == [0]
    status, _, err = cli("track", folder / "a.trajectory.jsonl")
    assert status == 1 and "OpenClaw trajectory" in err


def test_openclaw_drops_a_branch_but_not_a_message_that_got_no_answer(read):
    assert read(claw("Hi", "Hello", "TRAP", "TRAP", "Go", parents={4: 1})) == [*HI, "user: Go"]
    rows = claw("Hi", "Hello", "Wait", "", "Go", parents={3: 1, 4: 1})
    assert read(rows) == [*HI, "user: Wait", "user: Go"]


def tree(*rows):
    """Claude Code's rows, each as its id, its parent's and its content. An `a` is the agent's."""
    return jsonl(
        *(
            code_row("assistant" if key[0] == "a" else "user", content, key, parentUuid=parent)
            for key, parent, content in rows
        )
    )


START = [("u1", None, "Hi"), ("a1", "u1", "Hello")]
RESULT = [{"type": "tool_result", "content": "x"}]


@pytest.mark.parametrize(
    "rows",
    [
        [
            *START,
            ("u2", "a1", "TRAP"),
            ("a2", "u2", "TRAP"),
            ("u3", "a2", "TRAP"),
            ("u", "a1", "Go"),
        ],
        [*START, ("u2", "a1", "TRAP"), ("c", "a1", "<command-name>/model"), ("u", "c", "Go")],
        [("u0", None, "TRAP"), ("a0", "u0", "TRAP"), *START, ("u", "a1", "Go")],
        [
            *START,
            ("u", "a1", "Go"),
            ("r", "a1", RESULT),
            ("c", "a1", "[Request interrupted by user]"),
        ],
        [*START, ("u", "lost", "Go")],
        [*START, ("s", None, "This session is being continued from before"), ("u", "s", "Go")],
        [("u1", None, "Hi"), ("a1", None, "Hello"), ("u", None, "Go")],
    ],
    ids=["rewound", "then a command", "the first", "parallel", "a gap", "compacted", "no chain"],
)
def test_claude_code_drops_only_what_was_rewound(read, rows):
    assert read(tree(*rows)) == [*HI, "user: Go"]


def test_codex_drops_what_was_rolled_back(read):
    back = {"type": "event_msg", "payload": {"type": "thread_rolled_back", "num_turns": 1}}
    first, undone = ([codex_item("user", "Hi"), codex_item("assistant", t)] for t in ("Hello", "x"))
    assert read(jsonl(*first, *undone, back, codex_item("user", "Go"))) == [*HI, "user: Go"]


@pytest.mark.parametrize(
    ("text", "more", "typed"),
    [
        ("<command-name>/plan</command-name>\n<command-args>Use tabs</command-args>", {}, True),
        ("<command-name>/rename</command-name>\n<command-args>Use tabs</command-args>", {}, False),
        ("A plan\n\nUser feedback on this plan: Use tabs", {"planContent": "A plan"}, True),
        ("Implement the following plan:\nTRAP\nDetails from before exiting plan mode", {}, False),
    ],
)
def test_what_is_typed_beside_a_command_or_a_plan(read, text, more, typed):
    rows = jsonl(code_row("user", text, "1", **more), code_row("assistant", "Hello", "2"))
    assert read(rows) == ["user: Use tabs"] * typed + HI[1:]


@pytest.mark.parametrize("later", ["```\nok\n```", "```py\nok\n```", "> ^C  \n\n```\ncut", "ok"])
@pytest.mark.parametrize("cut", ["```py\ncut", "> ^C  \n\n```\ncut", "````\ncut\n\n> Tokens: 1  "])
def test_aider_reads_on_after_an_answer_that_was_cut(read, cut, later):
    turns = f"#### A  \n\n{cut}\n\n#### B  \n#### C  \n\n{later}\n\n#### D  \n\n```\nok\n```\n"
    found = read(f"# aider chat started at 2026-03-01 09:00:00\n\n{turns}")
    assert [line for line in found if line.startswith("user")] == [
        "user: A",
        "user: B\nC",
        "user: D",
    ]


@pytest.mark.parametrize("time", ["", " (2026-03-01 09:00Z)"])
@pytest.mark.parametrize("part", [slice(None), slice(-3), slice(8, None), slice(-9, None)])
@pytest.mark.parametrize(
    "call",
    [
        '<tool-use data-tool-name="read">\n```\n{}\n```\n</tool-use>',
        '<tool-use data-tool-name="read"><details><pre>\n{}\n</pre></details>\n</tool-use>',
        "Tool use: **read**\n\n````\n{}\n````",
    ],
)
def test_specstory_with_a_tool_that_read_the_history_itself(read, call, part, time):
    def turns(*texts):
        labels = (f"_**{who}{time}**_" for who in ("User", "Agent"))
        return "".join(
            f"{label}\n\n{text}\n\n---\n\n" for label, text in zip(labels, texts, strict=True)
        )

    small = call.format("x").replace("````", "```")
    past = "<!-- Generated by SpecStory -->\n\n" + turns("Hi", f"Hello\n\n---\n\n{small}")
    past += turns("Go", f"Gone\n\n---\n\n{small}")
    quoted = "\n".join(past.strip("-\n").split("\n")[part])
    time = time.replace("09:00", "09:05")
    text = past + turns("Read it", f"Reading\n\n---\n\n{call.format(quoted)}")
    time = time.replace("09:05", "09:10")
    found = read(text + turns("Thanks", "Welcome"))
    typed = [line.removeprefix("user: ") for line in found if line.startswith("user")]
    assert typed == ["Hi", "Go", "Read it", "Thanks"]
