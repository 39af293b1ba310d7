import pytest

from instar_proto.injected import typed_text
from instar_proto.text import block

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
