"""What each format holds beyond its sample."""

import json

import pytest

from instar_adapters.transcripts import read_export
from instar_proto import UsageError
from instar_proto.times import iso


@pytest.fixture
def read(tmp_path):
    def export(content, *arguments, **options):
        text = content if isinstance(content, str) else json.dumps(content)
        (tmp_path / "chat").write_text(text, "utf-8")
        return read_export(tmp_path / "chat", *arguments, **options)

    return export


def said(export):
    return [f"{m.author}: {m.text}" for chat in export.transcripts for m in chat.messages]


def jsonl(*rows):
    return "\n".join(map(json.dumps, rows))


def code_row(kind, content, uuid, answer=None, model=None, **more):
    message = {"role": kind, "content": content, "id": answer, "model": model}
    return {"type": kind, "uuid": uuid, "message": message, **more}


def test_claude_code(read):
    def queued(prompt, **more):
        return {
            "type": "attachment",
            "attachment": {"type": "queued_command", "prompt": prompt} | more,
        }

    rows = jsonl(
        {"type": "queue-operation", "content": "yes"},
        code_row("user", "yes", "1"),
        code_row("user", "yes", "1"),
        code_row("assistant", [{"type": "text", "text": "One."}], "2", "a"),
        code_row("assistant", [{"type": "text", "text": "Two."}], "3", "a"),
        {"type": "system", "content": "TRAP"},
        {"type": "of-the-future", "content": 5},
        queued("yes"),
        queued("TRAP", commandMode="task-notification"),
        code_row("assistant", "TRAP", "4", model="<synthetic>"),
        {"type": "custom-title", "customTitle": "배포"},
    )
    export = read(rows + '\n{"type": "user", "mess')
    assert said(export) == ["user: yes", "agent: One.\nTwo.", "user: yes"]
    assert export.transcripts[0].title == "배포"
    assert export.skipped["of-the-future"] == export.skipped["unfinished last line"] == 1
    with pytest.raises(UsageError, match=r"line 12, column \d+: not valid JSON"):
        read(f"{rows}\n{{oops\n{rows}")


def codex_item(role, text):
    payload = {"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]}
    return {"type": "response_item", "payload": payload}


def codex_events(kind, text):
    item = {"type": f"{kind.title()}Message", "content": [{"type": "Text", "text": text}]}
    payloads = (
        {"type": f"{kind}_message", "message": text},
        {"type": "item_completed", "item": item},
    )
    return [{"type": "event_msg", "payload": payload} for payload in payloads]


@pytest.mark.parametrize("events", [slice(0), slice(1), slice(1, 2), slice(2)])
def test_codex_counts_a_message_once_and_a_repeated_yes_twice(read, events):
    yes = [codex_item("user", "yes"), *codex_events("user", "yes")[events]]
    done = [*codex_events("agent", "Done.")[events], codex_item("assistant", "Done.")]
    compacted = {"type": "compacted", "payload": {"replacement_history": [yes[0]["payload"]]}}
    aborted = codex_item("user", "<turn_aborted>TRAP</turn_aborted>")
    export = read(jsonl(*yes, aborted, *yes, *done, compacted, *yes, *done))
    assert said(export) == ["user: yes", "user: yes", "agent: Done.", "user: yes", "agent: Done."]


def test_chatgpt_voice_citations_tool_calls_and_a_loop(read):
    def node(parent, role, *parts, **more):
        content = {"content_type": "multimodal_text", "parts": parts}
        return {"parent": parent, "message": {"author": {"role": role}, "content": content} | more}

    voice = {"content_type": "audio_transcription", "text": "Hello"}
    mapping = {
        "c": node("b", "assistant", "Hi\ue200cite\ue202turn0\ue201."),
        "b": node("a", "assistant", "TRAP", recipient="bio"),
        "a": node("c", "user", {"content_type": "image_asset_pointer"}, voice),
    }
    assert said(read([{"mapping": mapping, "current_node": "c"}])) == ["user: Hello", "agent: Hi."]


@pytest.mark.parametrize(("leaf", "answer"), [("b", "first"), (None, "second")])
def test_claude_follows_one_branch(read, leaf, answer):
    messages = [
        {"uuid": uuid, "parent_message_uuid": parent, "sender": sender, "text": text}
        for uuid, parent, sender, text in [
            ("a", "0", "human", "Hi"),
            ("b", "a", "assistant", "first"),
            ("c", "a", "assistant", "second"),
        ]
    ]
    export = read([{"uuid": "x", "chat_messages": messages, "current_leaf_message_uuid": leaf}])
    assert said(export) == ["user: Hi", f"agent: {answer}"]


ASKED = {"type": "message", "role": "user", "content": "Hi"}
REFUSED = {"role": "assistant", "content": [{"type": "refusal", "refusal": "No."}]}


@pytest.mark.parametrize(
    "document",
    [
        {"object": "list", "data": [REFUSED, {"type": "reasoning", "content": None}, ASKED]},
        {"object": "list", "data": [ASKED, REFUSED]},
        {"input": "Hi", "output": [REFUSED]},
        {"input": [{"type": "item_reference", "id": "1"}, ASKED, REFUSED]},
        {"contents": [{"parts": [{"text": "Hi"}]}, {"role": "model", "parts": ["No."]}]},
        [
            {"lc": 1, "type": "constructor", "id": ["x", kind], "kwargs": {"content": text}}
            for kind, text in [("HumanMessage", "Hi"), ("ToolMessage", "x"), ("AIMessage", "No.")]
        ],
        {"messages": [{"role": "session_meta"}, ASKED, {"role": "new", "content": "x"}, REFUSED]},
        {
            "conversations": [
                {"from": who, "value": text}
                for who, text in [("user", "Hi"), ("observation", "x"), ("gpt", "No.")]
            ]
        },
    ],
)
def test_lists_of_messages(read, document):
    assert said(read(document)) == ["user: Hi", "agent: No."]


def test_gemini_cli_rewrites_and_rewinds(read):
    files = [
        {"text": "See @a"},
        {"text": "--- Content from referenced files ---"},
        {"text": "TRAP"},
    ]
    rows = jsonl(
        {"sessionId": "s", "projectHash": "p"},
        {"id": "1", "type": "user", "content": files},
        {"id": "2", "type": "gemini", "content": "Seen"},
        {"id": "2", "type": "gemini", "content": "Seen.", "tokens": {}},
        {"id": "3", "type": "user", "content": "TRAP"},
        {"$rewindTo": "3"},
    )
    assert said(read(rows)) == ["user: See @a", "agent: Seen."]


def test_openclaw_unwraps_a_chat_message(read):
    def row(text):
        return {"type": "message", "parentId": "", "message": {"role": "user", "content": text}}

    notes = 'Sender (untrusted metadata):\n```json\n{"name": "TRAP"}\n```\n\n'
    rows = jsonl(
        row(f"System: [2026-03-01 09:00 UTC] TRAP\n\n{notes}[Sun 2026-03-01 09:00 UTC] Hi"),
        row(notes.replace("Sender", "Forwarded message context") + "TRAP"),
        {"type": "custom_message", "content": "TRAP"},
    )
    assert said(read(rows)) == ["user: Hi"]


def test_discord_leaves_out_other_bots_and_forwards(read):
    def message(name, is_bot, **more):
        return {
            "type": "Default",
            "content": name,
            "author": {"name": name, "isBot": is_bot},
        } | more

    messages = [
        message("ann", False),
        message("bob", False, reference={"type": "Forward"}),
        message("aide", True),
        message("dice", True),
    ]
    channel = {"guild": {}, "channel": {"id": "5", "name": "種"}, "messages": messages}
    assert said(read(channel, ["aide"])) == ["user: ann", "agent: aide"]
    assert "(aide, dice); use --agent" in read(channel).warnings[0]


def test_telegram_leaves_out_what_an_inline_bot_wrote(read):
    messages = [{"id": 1, "from": "Ann", "text": "Hi"}, {"id": 2, "text": "x", "via_bot": "@wiki"}]
    assert said(read({"id": 1, "messages": messages})) == ["user: Hi"]


def test_aider_sessions_fences_and_headings(read):
    answer = "#### Plan\n```\n#### fenced  \n```"
    export = read(
        f"# aider chat started at 2026-03-01 09:00:00\n\n#### /ask Why?  \n\n{answer}\n\n"
        "# aider chat started at 2026-03-02 09:00:00\n\n#### Go  \n\n```\ncut\n\n> ^C again  \n\n"
        "#### /etc/hosts stays  \n\n```\nok\n```\n"
    )
    assert len(export.transcripts) == 2
    assert said(export) == [
        *("user: Why?", f"agent: {answer}", "user: Go", "agent: ```\ncut"),
        *("user: /etc/hosts stays", "agent: ```\nok\n```"),
    ]


def test_specstory_summaries_and_side_chains(read):
    turns = [
        "<!-- Generated by SpecStory -->\n# 種 (2026-03-01 09:00Z)",
        "_**User**_\n\nThis session is being continued from before.\n\n---\n\nUser: TRAP",
        "_**User (sidechain)**_\n\nTRAP",
        "_**Agent (<synthetic>)**_\n\nTRAP",
        "_**User**_\n\nHi",
        '_**Agent (m)**_\n\n<tool-use data-tool-name="x">\n---\nTRAP</tool-use>\nHello',
    ]
    export = read("\n\n---\n\n".join(turns))
    assert said(export) == ["user: Hi", "agent: Hello"] and export.transcripts[0].title == "種"


@pytest.mark.parametrize(
    "header",
    [
        "20/03/2026, 21:05 - ",
        "3/20/26, 9:05\u202fPM - ",
        "[20.03.26, 21:05:00] ~\u202f",
        "\u200e[3/20/26 9:05:00 p. m.] ",
        "2026/3/20 下午9:05 - ",
        "2026. 3. 20. 오후 9:05 - ",
    ],
)
def test_whatsapp_in_many_locales(read, header):
    rests = [
        "Ann changed the subject to “A: TRAP”",
        "+44 7700 900123: Hi \u200e<Diese Nachricht wurde bearbeitet>",
        "Ann: <Medien ausgeschlossen>",
        "Ann: Se eliminó este mensaje.",
        "Ann: IMG-20260320-WA0001.jpg (file attached)\nThe tray",
        "Ann: [Forwarded] TRAP",
        "🤖: Noted: yes",
    ]
    export = read("\n".join(header + rest for rest in rests), ["🤖"])
    assert said(export) == ["user: Hi", "user: The tray", "agent: Noted: yes"]
    assert iso(export.transcripts[0].messages[0].at).startswith("2026-03-20T21:05")


def test_whatsapp_has_one_order_of_dates(read):
    def first_day(export):
        return iso(export.transcripts[0].messages[0].at)[:10]

    text = "01/02/2026, 09:00 - Ann: Hi\n"
    assert first_day(read(text + "01/13/2026, 09:00 - Ann: Hi")) == "2026-01-02"
    assert first_day(read(text + "13/02/2026, 09:00 - Ann: Hi")) == "2026-02-01"
    assert "ambiguous" in read(text).warnings[0]
    told = read(text, day_first=False)
    assert (first_day(told), told.warnings) == ("2026-01-02", [])
    with pytest.raises(UsageError, match="no one order"):
        read("13/02/2026, 09:00 - Ann: Hi\n02/14/2026, 09:00 - Ann: Hi")


ANSWER = "A script:\nCustomer: I want a refund\nAgent: Sorry\nSystem: offline"


@pytest.mark.parametrize(
    ("user", "agent"),
    [
        ("User: ", "Gemini: "),
        ("Human: ", "GPT-4o: "),
        ("[2026-03-01 09:00] User: ", "[2026-03-01 09:01] Assistant: "),
        ("You said:\n", "ChatGPT said:\nThought for 5s\n"),
        ("You said\n", "Gemini said\n"),
        ("## User\n\n", "## Assistant\n\n"),
        ("**User**\n", "**Cursor**\n"),
        ("## Prompt:\n", "## Response:\n"),
        ("### 👤 User\n", "### 🤖 Assistant (m)\n"),
    ],
)
def test_plain_text_keeps_what_only_resembles_a_label(read, user, agent):
    export = read(f"# Claude\n\n{user}Hi\nBudget: 5\n{agent}{ANSWER}\n{user}Thanks")
    assert said(export) == ["user: Hi\nBudget: 5", f"agent: {ANSWER}", "user: Thanks"]


@pytest.mark.parametrize("label", ["{}: ", "{} said:\n", "## {}\n"])
def test_an_unknown_speaker_is_not_the_user(read, label):
    turns = [("User", "Hi"), ("Jarvis", "Hello"), ("User", "Go"), ("Jarvis", "Gone")]
    text = "\n".join(label.format(name) + words for name, words in turns)
    export = read(text)
    assert said(export) == ["user: Hi", "user: Go"] and "'Jarvis'" in export.warnings[0]
    assert said(read(text, ["jarvis"]))[1::2] == ["agent: Hello", "agent: Gone"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('// my chat\n[{"role": "user", "content": "Hi"}]', "line 2: JSON starts here"),
        ('# my chat\n[\n {\n  "role": "user"}]', "after a comment"),
        ('[\n// my chat\n{"role": "user", "content": "Hi"}]', "JSON has no comments"),
        ("<!DOCTYPE html><p>Hi", "web page"),
        ("services:\n" + "  - a\n" * 9 + "  user: root\n  - b", "only line 11 looks like"),
        ('{"type": "summary", "leafUuid": "1"}', r"no messages \(read as Claude Code\)"),
        ('{"messages": []}', "no messages"),
        ("[" + "{}," * 500_000 + "{}]", "empty or tiny JSON values"),
        ("User: Hi" + "\n" * 5_000_001, "5,000,000 lines"),
    ],
    ids=lambda value: value[:20],
)
def test_what_is_no_chat_is_refused_with_the_cause(read, text, cause):
    with pytest.raises(UsageError, match=cause):
        read(text)


def test_a_role_is_read_in_any_spelling_and_an_unknown_one_is_reported(read):
    roles = ["Ｕｓｅｒ", "assistant.", "wizard"]
    export = read([{"role": role, "content": "Hi"} for role in roles])
    assert said(export) == ["user: Hi", "agent: Hi"]
    assert export.warnings == ["message 3: unknown role 'wizard' was skipped"]


def test_aider_with_no_break_spaces(read):
    text = "# aider chat started at 2026-03-01 09:00:00\n\n####\xa0Hi\xa0\xa0\n\n#### Go  \n"
    assert said(read(text)) == ["user: Hi", "user: Go"]
