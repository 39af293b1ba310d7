"""Files as they are really found: damaged, translated, mixed with others, or no chat at all."""

import bz2
import gzip
import json
import lzma
import tracemalloc
import zipfile
from contextlib import suppress

import pytest

from instar_adapters.transcripts import read_export
from instar_proto import UsageError
from instar_proto.times import iso
from tests.transcripts.test_formats import code_row, codex_item, jsonl, said

HI = ["user: Hi", "agent: Hello"]
SESSION = jsonl(code_row("user", "Hi", "1"), code_row("assistant", "Hello", "2"))
ATTACHMENT = "User: TRAP\nAssistant: TRAP"
ANDROID = "20/03/2026, 21:05 - "


def encoded(content):
    if isinstance(content, bytes):
        return content
    return (content if isinstance(content, str) else json.dumps(content)).encode()


@pytest.fixture
def read(tmp_path):
    def export(content, *agent):
        (tmp_path / "chat").write_bytes(encoded(content))
        return read_export(tmp_path / "chat", agent)

    return export


@pytest.fixture
def unzip(tmp_path):
    def export(files, *agent):
        with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
            for name, content in files.items():
                archive.writestr(name, encoded(content))
        return read_export(tmp_path / "a.zip", agent)

    return export


@pytest.mark.parametrize("end", [b'{"type": "us\n', b'{"a": 1,\r\n\r\n', '{"a": "배'.encode()[:-1]])
def test_a_session_that_was_cut_off(read, end):
    export = read(f"{SESSION}\n".encode() + end)
    assert said(export) == HI and export.skipped == {"unfinished last line": 1}


def test_a_broken_line_is_named_though_the_fault_shows_later(read):
    with pytest.raises(UsageError, match="starts on line 3"):
        read(f'{SESSION}\n{{"type": "us\n{SESSION}')
    with pytest.raises(UsageError, match="line 3"):
        read(f'{SESSION}\n{{"type": "user",}}\n')


def test_a_session_that_opens_with_many_unknown_records(read):
    assert said(read('{"type": "new"}\n' * 200 + SESSION)) == HI


@pytest.mark.parametrize(
    "text",
    [
        "<image name=[Image #1]>",
        "</image>",
        "[System: Your answer was cut off. Continue.]",
        "[Image: source: /a/b.png]",
        "<tool_response>TRAP</tool_response>",
        "<context_of_the_future>\nTRAP\n</context_of_the_future>",
        "Warning: apply_patch was requested via shell. TRAP",
    ],
)
def test_what_codex_sends_as_the_user(read, text):
    rows = jsonl(codex_item("user", text), codex_item("user", "<b>Hi</b>"))
    assert said(read(rows)) == ["user: <b>Hi</b>"]


def test_openclaws_notes_on_media_and_delivery(read):
    turns = [
        ("user", "[media attached: /a.jpg]\nTo send an image back, prefer the message tool.\nHi"),
        ("assistant", "[[reply_to_current]] Hello"),
        ("assistant", "NO_REPLY"),
    ]
    rows = [
        {"type": "message", "parentId": "", "message": {"role": role, "content": text}}
        for role, text in turns
    ]
    assert said(read(jsonl(*rows))) == HI


def test_joined_gemini_sessions_and_a_path_that_is_no_command(read):
    sessions = [
        {"sessionId": n, "projectHash": "p", "messages": [{"id": 1, "type": "user", "content": t}]}
        for n, t in enumerate(["/tmp is full", "/chat save a", "Hi"])
    ]
    assert said(read(sessions)) == ["user: /tmp is full", "user: Hi"]


def chatgpt(text, time=None):
    content = {"content_type": "text", "parts": [text]}
    message = {"author": {"role": "assistant"}, "content": content, "create_time": time}
    return [{"mapping": {"a": {"message": message}}}]


def test_chatgpt_keeps_an_entitys_name_and_survives_an_odd_time(read):
    export = read(chatgpt('In \ue200entity\ue202["city","Oslo", 0]\ue201【4:0†source】.', -1))
    assert said(export) == ["agent: In Oslo."] and export.skipped == {"unreadable time": 1}


def test_a_claude_chat_that_began_before_there_were_branches(read):
    messages = [
        {"uuid": uuid, "parent_message_uuid": parent, "sender": sender, "text": text}
        for uuid, parent, sender, text in [
            ("a", None, "human", "Hi"),
            ("b", None, "assistant", "Hello"),
            ("c", "b", "human", "Go"),
        ]
    ]
    assert said(read([{"chat_messages": messages}])) == [*HI, "user: Go"]


def test_open_webuis_thinking_with_its_attributes_in_any_order(read):
    answer = {"role": "assistant", "content": '<details done="1" type="reasoning">x</details>Hello'}
    assert said(read([{"chat": {"messages": [answer]}}])) == HI[1:]


@pytest.mark.parametrize(
    "odd", [None, {"from": "wizard", "value": "x"}, {"content": "x"}, {"role": "user"}]
)
def test_one_odd_record_does_not_refuse_a_data_set(read, odd):
    asked, answered = {"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Hello"}
    export = read([{"conversations": [asked, answered]}, {"conversations": [asked, odd]}])
    assert said(export) == [*HI, "user: Hi"] and sum(export.skipped.values()) == 1
    assert "conversation 2, message 2" in export.warnings[0]
    with pytest.raises(UsageError, match="message 2"):
        read([asked, odd])


def test_specstory_tells_an_answer_that_was_stopped_from_a_quoted_label(read):
    quoting = "```\n_**User**_\n\nquoted\n```"
    turns = [("Agent", "```py\ncut"), ("User", "Hi"), ("Agent", "```\nok\n```"), ("Agent", quoting)]
    head = "---\ntitle: a\ntags: b\n---\n<!-- Generated by SpecStory -->\n\n"
    export = read(head + "".join(f"_**{who}**_\n\n{text}\n\n---\n\n" for who, text in turns))
    assert said(export) == [f"{who.lower()}: {text}" for who, text in turns]


@pytest.mark.parametrize(
    "header",
    [
        "[21:05, 20/03/2026] ",
        "[9:05 PM, 3/20/2026] ",
        "20.03.26, 9:05 abends - ",
        "20.3.2026 klo 21.05 - ",
        "[2026/3/20 晚上9:05:00] ",
        "20/03/2026, 9:05 da noite - ",
        "20.03.2026 ÖS 9:05 - ",
        "20/3/69 21:05 - ",
        "20.03.26 г., 21:05 - ",
        "2026-03-20, 21 h 05 - ",
        "20/3/26, रात 9:05 - ",
    ],
)
def test_whatsapps_other_clocks_and_calendars(read, header):
    export = read(f"{header}Ann: Hi\n{header}Bot: Hello", "Bot")
    assert said(export) == HI
    assert iso(export.transcripts[0].messages[0].at).startswith("2026-03-20T21:05")


@pytest.mark.parametrize(
    ("header", "rest"),
    [
        (ANDROID, "Ann creó el grupo 'a: TRAP'"),
        (ANDROID, "Ann: このメッセージは削除されました。"),
        (ANDROID, "Ann: Plan.pdf (Datei angehängt)"),
        ("[20.03.26, 21:05:00] ", "Ann: Plan.pdf • \u200e3 Seiten \u200eDokument weggelassen"),
    ],
)
def test_whatsapps_own_words(read, header, rest):
    assert said(read(f"{header}{rest}\n{header}Jan van 't Hof: Hi")) == HI[:1]


@pytest.mark.parametrize(
    ("header", "line"),
    [(ANDROID, "04/21/2026 10:00 - dentist"), ("[20.03.26, 21:05:00] ", "[9:00, 1/3/2026] Bo: a")],
)
def test_a_date_within_a_whatsapp_message(read, header, line):
    assert said(read(f"{header}Ann: See\n{line}")) == [f"user: See\n{line}"]


@pytest.mark.parametrize(
    ("user", "agent"),
    [
        ("Du hast gesagt:\n", "ChatGPT hat gesagt:\n"),
        ("Vous avez dit\xa0:\n", "ChatGPT a dit\xa0:\n"),
        ("你说：\n", "ChatGPT 说：\n"),
        ("나의 말:\n", "ChatGPT의 말:\n"),
        ("あなた:\n", "ChatGPT:\n"),
        ("用户：", "助手："),
        ("You said:\n", "ChatGPT said: "),
    ],
)
def test_a_copied_page_in_other_languages(read, user, agent):
    export = read(f"Skip to content\n{user}Hi\n{agent}Hello")
    assert said(export) == HI and export.skipped == {"text before the first turn": 1}


@pytest.mark.parametrize(
    ("label", "inner"),
    [("{} said:\n", "You said: no"), ("## {}\n", "### User\nA table"), ("{}: ", "  user: root")],
)
def test_an_answer_is_not_cut_into_words_of_the_user(read, label, inner):
    user = label.format("You" if "said" in label else "User")
    export = read(f"{user}Hi\n{label.format('ChatGPT')}Hello\n{inner}\n{user}Go")
    assert said(export) == ["user: Hi", f"agent: Hello\n{inner}", "user: Go"]


@pytest.mark.parametrize(
    ("label", "name"),
    [("{}: ", "my bot"), ("{}: ", "helper_2"), ("{} said:\n", "Write for me and my team")],
)
def test_the_unknown_speaker_is_the_label_that_comes_back(read, label, name):
    user, other = label.format("User"), label.format(name)
    text = f"{user}Hi\nColour: red\n{other}Hello\n{user}Go\n{other}Gone"
    assert said(read(text)) == ["user: Hi\nColour: red", "user: Go"]
    assert said(read(text, name))[1::2] == ["agent: Hello", "agent: Gone"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("db:\n  user: root\n  port: 5\ncache:\n  user: redis", "a field or a heading"),
        ("# Tool\n\n## User\n\nOne row each.\n\n## Orders\n\nMany.", "a field or a heading"),
        ("Customer: Acme\nPay in 30 days.", "a field or a heading"),
        (b"%PDF-1.4\n\xe2\xe3", "a document"),
        (rb"{\rtf1 User: Hi}", "a document"),
        (b"\x1f\x8b\x08", "unpack it"),
    ],
)
def test_what_is_no_chat(read, content, cause):
    with pytest.raises(UsageError, match=cause):
        read(content)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({}, "no chat files"),
        ({"chat.html": "<html>"}, "web page"),
        ({"[Content_Types].xml": ""}, "Office document"),
        ({"chats.zip": b"PK\x03\x04", "a.txt": "a", "b.txt": "b"}, "unpack chats.zip"),
    ],
)
def test_an_archive_with_no_chat(unzip, files, cause):
    with pytest.raises(UsageError, match=cause):
        unzip(files)


@pytest.mark.parametrize(
    "files",
    [
        {"s.jsonl": SESSION, "memory/MEMORY.md": ATTACHMENT},
        {"s.jsonl": SESSION, "result.json": {"passed": 3}},
        {"Conversations.JSON": SESSION, "files/a.txt": ATTACHMENT},
        {"s.jsonl": SESSION, "old/conversations.json": [], "old/a.txt": ATTACHMENT},
        {"A prompt v1.2": SESSION},
        {
            "WhatsApp Chat with Bot.txt": f"{ANDROID}Ann: my notes.txt (file attached)\r\n"
            f"{ANDROID}Ann: Hi\r\n{ANDROID}Meta AI: Hello",
            "my notes.txt": ATTACHMENT,
        },
    ],
    ids=lambda files: list(files)[-1],
)
def test_the_chat_is_found_among_other_files(unzip, files):
    assert said(unzip(files)) == HI


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_an_archive_that_understates_its_size_is_not_unpacked(tmp_path, method):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", method) as archive:
        archive.writestr("conversations.json", b" " * 20_000_000)
        archive.filelist[0].file_size = 1000
    tracemalloc.start()
    try:
        with pytest.raises(UsageError, match="the archive cannot be read"):
            read_export(tmp_path / "a.zip")
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()


def test_files_that_are_only_looked_into_count_towards_the_limit(unzip, monkeypatch):
    monkeypatch.setattr("instar_adapters.transcripts._files.MAX_FILE_BYTES", 2**20)
    beside = {f"{n}/result.json": b" " * 600_000 for n in range(2)}
    with pytest.raises(UsageError, match="over the limit"):
        unzip({"conversations.json": SESSION} | beside)


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress])
def test_a_compressed_file_is_named_and_not_unpacked(read, pack):
    with pytest.raises(UsageError, match="compressed; unpack it"):
        read(pack(SESSION.encode()))


def test_a_damaged_archive_is_read_or_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("é.jsonl", SESSION)
    whole = (tmp_path / "a.zip").read_bytes()
    for place in range(len(whole)):
        (tmp_path / "a.zip").write_bytes(whole[:place] + b"\xff" + whole[place + 1 :])
        with suppress(UsageError):
            assert said(read_export(tmp_path / "a.zip")) == HI


def test_a_slack_day_whose_names_are_in_another_case(read):
    day = [{"TS": "1773997200.1", "Text": "Hi"}, {"ts": "1773997260.1", "text": "Hello"}]
    day[1]["Bot_Id"] = "B1"
    assert said(read(day)) == HI
