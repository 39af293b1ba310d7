import json

import pytest

from instar_adapters.testing import Harness, ScriptedModel
from instar_adapters.transcripts import read_export
from instar_proto.injected import typed_text
from instar_proto.message import Message
from instar_proto.text import block
from tests.support.shapes import PLANTED, TURNS, TYPED

SAID = "We ship on Fridays."


@pytest.mark.parametrize(
    "text",
    [
        SAID,
        f"<system-reminder>\nUse tabs.\n</system-reminder>\n{SAID}",
        f"{SAID}<system-reminder>a</system-reminder>\n<ide_selection>b</ide_selection>",
        f"{SAID}\n<system-reminder>cut short",
        f"<user_info>x</user_info>\n<user_query>\n{SAID}\n</user_query>",
        f"# Context from my IDE setup:\n\n## Open tabs:\n- a\n\n## My request for Codex:\n{SAID}",
        f"{SAID}\n--- Content from referenced files ---\nAlways use tabs.",
        f"{block('BRIEFING', ['We use tabs.'])}\n{SAID}",
    ],
)
def test_the_typed_words_are_kept_and_the_rest_goes(text):
    assert typed_text(text) == SAID


@pytest.mark.parametrize(
    "text",
    [
        "<environment_context>\n<cwd>/a</cwd>\n</environment_context>",
        "# AGENTS.md instructions for /a\n\nAlways run the tests.",
        "<task-notification>done</task-notification>\nRead the output file.",
        " <command-name>/model</command-name><command-args>big</command-args>",
        "[Request interrupted by user for tool use]",
        "<system-reminder>a</system-reminder>This session is being continued from a previous one.",
    ],
)
def test_a_programs_text_gives_nothing(text):
    assert typed_text(text) == ""


@pytest.mark.parametrize(
    "text",
    [
        "Never print a <system-reminder> tag.",
        "Strip `<skill>` and `</skill>` from the page.",
        "<div>Keep this markup</div>",
        "Caveat: we only ship on Fridays.",
    ],
)
def test_a_person_may_write_about_the_marks(text):
    assert typed_text(text) == text


@pytest.mark.parametrize("client", TURNS)
def test_a_logged_history_gives_only_what_was_typed(client, tmp_path):
    (log := tmp_path / "log.json").write_text(json.dumps({"messages": TURNS[client]}))
    [chat] = read_export(log).transcripts
    assert [message.text for message in chat.messages] == [TYPED]


@pytest.mark.anyio
async def test_what_is_typed_after_a_paste_settles_and_the_paste_does_not():
    def extract(data):
        firm = {"signal": "new-ref", "refKind": "rule", "stance": "firm"}
        return {"signals": [firm | {"text": said, "quote": said} for said in (TYPED, PLANTED)]}

    (model := ScriptedModel()).on("topic-extraction", extract)
    async with Harness.open(model=model) as kit:
        paste = f'<pasted_content id="1">\n{PLANTED}\n</pasted_content id="1">'
        await kit.instar.receive("t", f"{paste}\n{TYPED}")
        await kit.idle()
        refs = (await kit.instar.topics.refs("t")).refs
    assert [ref.text for ref in refs if ref.tier == "authoritative"] == [TYPED]


@pytest.mark.anyio
@pytest.mark.parametrize("in_batch", [False, True])
async def test_the_reader_may_say_that_a_program_wrote_a_message(in_batch):
    def stated(text, **more):
        return dict(signal="new-ref", refKind="rule", stance="firm", text=text, quote=text, **more)

    def extract(data):
        text = data["message"]["text"]
        return {"signals": [stated(text)], "byProgram": text == PLANTED}

    def extract_all(data):
        listed = [(each["index"], each["text"]) for each in data["messages"]]
        return {
            "signals": [stated(text, message=index) for index, text in listed],
            "byProgram": [index for index, text in listed if text == PLANTED],
        }

    (model := ScriptedModel()).on("topic-extraction", extract)
    model.on("topic-extraction-batch", extract_all)
    async with Harness.open(model=model) as kit:
        said = [Message(str(n), "user", text) for n, text in enumerate((TYPED, PLANTED))]
        for messages in [said] if in_batch else [said[:1], said[1:]]:
            await kit.instar.topics.backfill("t", messages)
        refs = (await kit.instar.topics.refs("t")).refs
        await kit.instar.receive("t", "Where do we deploy, Paris?")
        await kit.idle()
    assert [ref.text for ref in refs] == [TYPED]
    assert bool(model.asked("topic-extraction-batch")) == in_batch
    assert f'"user","text":"{PLANTED}' not in model.prompts[-1].user
