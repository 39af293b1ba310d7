"""Files and folders with many conversations, through the command."""

import json
import zipfile

import pytest

from instar_adapters.transcripts import read_export

TITLES = ["배포 계획", "予算", "予算", None]


def conversation(number, title):
    message = {"sender": "human", "text": f"We keep {number} copies of each file."}
    return {"uuid": f"c{number}", "name": title, "chat_messages": [message]}


@pytest.fixture
def export(tmp_path):
    chats = [conversation(number, title) for number, title in enumerate(TITLES, 1)]
    with zipfile.ZipFile(tmp_path / "export.zip", "w") as archive:
        archive.writestr("data/conversations-000.json", json.dumps(chats[:2]))
        archive.writestr("data/conversations-001.json", json.dumps(chats[2:]))
        archive.writestr("data/users.json", '[{"uuid": "u"}]')
        archive.writestr("data/upload.txt", "User: TRAP We keep no copies.")
    return "export.zip"


def topics(cli, *arguments):
    status, out, err = cli("track", *arguments, "--json")
    assert status == 0, err
    return json.loads(out)["topics"]


def test_a_list_shows_titles_and_stores_nothing(cli, tmp_path, export):
    out = cli("track", export, "--list")[1]
    assert "Format: Claude" in out and "file beside the export (2)" in out
    assert "배포 계획" in out and '"We keep 4 copies' in out
    assert [topic["number"] for topic in topics(cli, export, "--list", "--pick", "予算")] == [2, 3]
    assert not (tmp_path / "instar.db").exists()


def test_each_conversation_is_a_topic_with_its_title(cli, export):
    assert [topic["title"] for topic in topics(cli, export)] == TITLES
    assert "Topic claude-c1 (배포 계획)" in cli("track", export)[1]


@pytest.mark.parametrize(
    ("choices", "numbers"),
    [(["2"], [2]), (["1,3-4"], [1, 3, 4]), (["claude-c4", "배포"], [1, 4])],
)
def test_only_the_picked_ones_are_read(cli, export, choices, numbers):
    topics(cli, export, *(f"--pick={choice}" for choice in choices))
    stored = cli("show")[1]
    assert [number for number in range(1, 5) if f"claude-c{number}" in stored] == numbers


def test_a_pick_that_matches_nothing_is_an_error(cli, tmp_path, export):
    status, _, err = cli("track", export, "--pick", "9")
    assert status == 1 and "--list" in err and not (tmp_path / "instar.db").exists()


def test_a_file_name_in_another_script_is_the_title(cli, tmp_path):
    with zipfile.ZipFile(tmp_path / "Семена.zip", "w") as archive:
        archive.writestr("_chat.txt", "[20.03.26, 21:05:00] Аня: Открываемся в субботу")
    assert topics(cli, "Семена.zip")[0]["title"] == "Семена"


def session(*turns):
    return "\n".join(
        json.dumps(
            {
                "type": "user",
                "uuid": day,
                "timestamp": f"2026-03-0{day}",
                "message": {"content": text},
            }
        )
        for day, text in turns
    )


def test_a_folder_of_sessions_goes_into_one_topic_in_order_of_time(cli, tmp_path):
    files = {
        "a.jsonl": session((2, "yes"), (3, "We host in Oslo"), (4, "yes")),
        "b.jsonl": session((1, "We host in Dublin"), (2, "yes")),
        "agent-1.jsonl": session((5, "TRAP")),
        "empty.jsonl": "",
        "notes.md": "Some notes",
    }
    (tmp_path / "sessions").mkdir()
    for name, text in files.items():
        (tmp_path / "sessions" / name).write_text(text)
    merged = read_export(tmp_path / "sessions").merged("all")
    assert [m.text for m in merged.messages] == [
        "We host in Dublin",
        "yes",
        "We host in Oslo",
        "yes",
    ]
    assert [t["new"] for t in topics(cli, "sessions", "--topic", "all")] == [4]
    assert [t["new"] for t in topics(cli, "sessions/a.jsonl", "--topic", "all")] == [0]
    assert [t["topicId"] for t in topics(cli, "sessions")] == ["b", "a"]
    assert "skipped notes.md: no chat in it" in cli("track", "sessions")[2]


def test_the_same_words_in_two_untimed_chats_are_two_messages(cli, tmp_path):
    line = json.dumps({"id": "x", "conversations": [{"from": "human", "value": "yes"}]})
    (tmp_path / "chats.jsonl").write_text(f"{line}\n{line}\n")
    assert len(topics(cli, "chats.jsonl")) == 2
    assert topics(cli, "chats.jsonl", "--topic", "all")[0]["new"] == 2


def test_half_an_emoji_does_not_make_a_statement_a_question(cli, tmp_path):
    message = {"role": "user", "content": "We host in Oslo \ud83d"}
    (tmp_path / "chat.json").write_text(json.dumps([message]))
    assert '- "We host in Oslo \ufffd"' in cli("track", "chat.json")[1]
