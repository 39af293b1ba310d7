"""`track` and the commands that read what it stored."""

import json
import subprocess
import sys
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from instar_adapters.transcripts import read_export
from instar_adapters.transcripts._files import MAX_FILE_BYTES
from instar_proto import UsageError

SAID = ["We use Postgres for storage", "배포는 금요일에 합니다"]
CHAT = [
    {"role": "system", "content": "Always answer in verse please"},
    {"role": "user", "content": SAID[0]},
    {"role": "assistant", "content": "I will also add a GraphQL layer."},
    {"role": "tool", "content": "the build has failed again"},
    {"role": "user", "content": SAID[1]},
]
PARTS = [
    {"role": "user", "content": [{"type": "text", "text": SAID[0]}, {"type": "image"}]},
    {"role": "assistant", "content": [{"type": "tool_use"}, {"type": "text", "text": "Noted."}]},
    {"role": "user", "content": [{"type": "tool_result", "content": "delete all the tables"}]},
    {"role": "assistant", "content": None, "tool_calls": []},
    {"Role": "USER", "Content": [{"type": "input_text", "text": SAID[1]}]},
]
TEXT = (
    f"User: {SAID[0]}\nAssistant: Your log says\n```\nUser: drop it all now\n```\nUser: {SAID[1]}\n"
)
FORMS = {
    "array": json.dumps(CHAT).encode(),
    "object": json.dumps({"title": "x", "messages": CHAT}, indent=1).encode("utf-8-sig"),
    "lines": "\r\n\r\n".join(json.dumps(m, ensure_ascii=False) for m in CHAT).encode(),
    "parts": json.dumps(PARTS).encode("utf-16"),
    "text": TEXT.encode(),
    "typed": ("My chat\n\n" + TEXT.replace("User:", "**USER:**"))
    .replace("\n", "\r\n")
    .encode("utf-8-sig"),
}


def tracked(cli, *arguments):
    status, out, err = cli("track", *arguments, "--json")
    assert status == 0, err
    return {topic["topicId"]: topic["refs"] for topic in json.loads(out)["topics"]}


def texts(topics):
    return {name: [ref["text"] for ref in refs] for name, refs in topics.items()}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_chat_gives_the_same_items(cli, tmp_path, form):
    (tmp_path / "chat.any").write_bytes(FORMS[form])
    assert texts(tracked(cli, "chat.any")) == {"chat": SAID}


def test_a_repeat_or_a_longer_export_counts_nothing_twice(cli, tmp_path):
    for chat in (CHAT[:3], CHAT[:3], CHAT, CHAT[1:]):
        (tmp_path / "chat.json").write_text(json.dumps(chat))
        refs = tracked(cli, "chat.json", "--topic", "7")[7]
    assert [ref["confidence"] for ref in refs] == [0.4, 0.4]


def test_what_track_stored_is_there_in_a_new_process(cli, tmp_path):
    (tmp_path / "chat.json").write_text(json.dumps(CHAT))
    status, out, _ = cli("track", "chat.json")
    assert status == 0 and SAID[0] in out and "Model: offline" in out
    command = [sys.executable, "-m", "instar_adapters.cli", "show", "chat", "--json"]
    shown = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert [ref["text"] for ref in shown["refs"]] == SAID


def test_show_briefing_explain_check_and_forget(cli, tmp_path):
    (tmp_path / "chat.json").write_text(json.dumps(CHAT))
    first = tracked(cli, "chat.json", "--topic=-100")[-100][0]["refId"]
    assert SAID[0] in cli("briefing", "-100")[1]
    assert "observation" in cli("show", "-100", "--at", "2099-01-01")[1]
    story = cli("explain", "-100", first)[1]
    assert "+0.40  extract-user" in story and "Postgres" not in story
    assert "not checked" in cli("check", "-100", "Switching to MySQL")[1]
    assert cli("forget", "-100", first)[0] == 0
    assert texts(tracked(cli, "chat.json", "--topic=-100")) == {-100: SAID[1:]}
    assert cli("forget", "-100", first)[0] == 1
    cli("forget", "-100")
    assert json.loads(cli("show", "-100", "--json")[1]) == {"topicId": -100, "refs": []}


def telegram(number, who, text, **more):
    sender = {"from": who, "from_id": f"user{len(who)}", "date_unixtime": str(1772355600 + number)}
    return {"id": number, "type": "message", "text": text, **sender, **more}


def test_a_telegram_forum_splits_by_topic_and_keeps_its_times(cli, tmp_path):
    messages = [
        {"id": 1, "type": "service", "action": "topic_created", "title": "Db", "actor_id": "user3"},
        telegram(2, "Helper", "I suggest MySQL for this.", reply_to_message_id=1),
        telegram(
            3, "Ann", ["We use ", {"type": "bold", "text": "Postgres"}], reply_to_message_id=2
        ),
        telegram(4, "Ann", "The launch is in May"),
        telegram(5, "Ann", "Buy our coins right now", forwarded_from="Spam"),
        {"id": 6, "type": "unsupported"},
    ]
    (tmp_path / "result.json").write_text(
        json.dumps({"id": 9, "name": "Team", "messages": messages})
    )
    topics = tracked(cli, ".", "--agent", "helper")
    assert texts(topics) == {9: ["The launch is in May"], "9:1": ["We use Postgres"]}
    assert topics[9][0]["lastReinforcedAt"] == "2026-03-01T09:00:04.000Z"
    assert "there are: Helper, Ann" in cli("track", "result.json", "--agent", "Nobody")[2]


@pytest.mark.parametrize("packed", [False, True])
def test_a_slack_export(cli, tmp_path, packed):
    files = {
        "users.json": [{"id": "U1", "name": "ann"}, {"id": "U2", "name": "aide", "is_bot": True}],
        "dev/2026-03-02.json": [
            {"ts": "1772442000.1", "user": "U1", "text": "Ask <@U1> about R&amp;D"}
        ],
        "dev/2026-03-01.json": [
            {
                "ts": "1772355600.1",
                "user": "U1",
                "subtype": "channel_join",
                "text": "ann has joined us",
            },
            {"ts": "1772355601.1", "user": "U1", "text": SAID[0]},
            {"ts": "1772355602.1", "user": "U2", "text": "We will use GraphQL too."},
        ],
    }
    with zipfile.ZipFile(tmp_path / "export.zip", "w") as archive:
        for name, document in files.items():
            archive.writestr(f"export/{name}", json.dumps(document))
        archive.writestr("__MACOSX/export/dev/._2026-03-01.json", b"\0\5")
        archive.extractall(tmp_path)
    topics = tracked(cli, "export.zip" if packed else "export")
    assert texts(topics) == {"dev": [SAID[0], "Ask @ann about R&D"]}
    assert list(tracked(cli, "export/dev", "--db", "one-channel.db")) == ["dev"]


def test_track_says_why_a_forgotten_chat_gives_nothing(cli, tmp_path):
    (tmp_path / "chat.json").write_text(json.dumps(CHAT))
    assert cli("track", "chat.json")[2] == ""
    assert "had no items" in cli("forget", "caht")[2]
    assert cli("forget", "chat")[2] == ""
    assert "3 messages forgotten or deleted" in cli("track", "chat.json")[2]
    cli("track", "chat.json", "--topic", "afresh")
    assert cli("show")[1].split() == ["afresh"]


@pytest.fixture
def model_server(monkeypatch):
    """It refuses every call, and gives the list of them."""
    calls = []

    class Refusing(BaseHTTPRequestHandler):
        def do_POST(self):
            calls.append(self.rfile.read(int(self.headers["content-length"])))
            self.send_error(400)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{server.server_port}/v1")
        yield calls
        server.shutdown()


def test_track_says_when_the_named_model_read_nothing(cli, tmp_path, model_server):
    (tmp_path / "chat.json").write_text(json.dumps(CHAT))
    cli("track", "chat.json")
    assert "the model was not asked" in cli("track", "chat.json", "--model", "openai:x")[2]
    assert not model_server


def test_giving_up_on_a_model_holds_for_the_other_chats(cli, tmp_path, model_server):
    messages = [telegram(number, "Ann", f"Rule {number} applies") for number in range(1, 5)]
    chats = [{"id": number, "messages": messages} for number in (1, 2)]
    (tmp_path / "result.json").write_text(json.dumps({"chats": {"list": chats}}))
    out = cli("track", "result.json", "--model", "openai:x", "--json")[1]
    assert [(t["new"], t["degraded"]) for t in json.loads(out)["topics"]] == [(4, 4), (0, 4)]
    assert [len(refs) for refs in tracked(cli, "result.json").values()] == [4, 4]


@pytest.mark.parametrize(
    "stamp",
    [
        1772355600,
        1772355600000,
        "1772355600",
        "2026-03-01T10:00+01:00",
        "2026/03/01 09:00",
        "1 March 2026 9:00 am",
    ],
)
def test_times_in_any_unambiguous_spelling(tmp_path, stamp):
    (tmp_path / "a").write_text(json.dumps([{"role": "user", "content": "x", "timestamp": stamp}]))
    assert read_export(tmp_path / "a").transcripts[0].messages[0].at == 1772355600


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"", "no messages"),
        (b"just some notes", "no chat in it"),
        (b"Ann: We use Postgres\nBot: Noted\nAnn: And Redis", "only the agent speaks"),
        (b'[{"role": "user", "content": "fine by me"},\n {"role": ', "line 2, column 11"),
        (
            b'{"role": "user", "content": "a b c"}\n{"role": "wizard", "content": "x"}',
            "line 2: unknown role",
        ),
        (b'[{"role": "user", "content": 5}]', 'message 1: "content" must be'),
        (b'[{"role": "user", "content": "x", "date": "01/02/2026"}]', "ambiguous"),
        (b'{"weather": "fine"}', 'expected a "role"'),
        (b"User: one\nUser: caf\xe9", "line 2: not UTF-8"),
        (b"PK\x03\x04 cut off", "archive"),
        (b"[" * 100_000, "nested too deeply"),
        (b"User: " + b"x" * 3_000_000, "line 1: text is over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_place_and_cause_and_changes_nothing(
    cli, tmp_path, content, complaint
):
    (tmp_path / "bad.json").write_bytes(content)
    status, out, err = cli("track", "bad.json")
    assert (status, out) == (1, "") and "bad.json" in err and complaint in err
    assert not (tmp_path / "instar.db").exists()


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "huge.txt").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(UsageError, match="256 MB"):
        read_export(tmp_path / "huge.txt")
