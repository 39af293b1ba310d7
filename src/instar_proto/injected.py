"""Telling what a person typed from what their client put in the same user-role message."""

import re

from instar_proto.text import without_blocks

__all__ = ["typed_text"]

# A client puts these elements beside the typed words.
_CONTEXT_TAGS = (
    "system[-_]reminder|ide_[a-z_]{1,30}|user-prompt-submit-hook|session-start-hook"
    "|environment_context|environment_details|user_instructions|session_context|hook_context"
    "|state_snapshot|turn_aborted|skill|subagent_notification|user_shell_command|user_action"
    "|in-app-browser-context|additional_data|attached_files|user_info|relevant-memories"
    "|task-notification|local-command-[a-z]{1,20}|tool_response|recommended_plugins"
    "|goal_context|codex_internal_context|hook_prompt|active_memory_plugin"
)
_CONTEXT = re.compile(rf"(?<!`)<({_CONTEXT_TAGS})(?:\s[^<>]{{0,500}})?>")

# Text that opens with one of these is the program's to its end.
_PROGRAMS_OPENING = re.compile(
    r"""\s*+(?:
      <(?:command-(?:name|message|args)|local-command-[a-z]{1,20}|bash-(?:input|stdout|stderr)
        |task-notification|teammate-message|user-memory-input)[\s>]
    | \[Request\ interrupted\ by\ user
    | Caveat:\ The\ messages\ below\ were\ generated\ by\ the\ user
    | This\ session\ is\ being\ continued\ from
    | Your\ task\ is\ to\ create\ a\ detailed\ summary\ of\ the\ conversation
    | Base\ directory\ for\ this\ skill:
    | Stop\ hook\ feedback:
    | \#\ AGENTS\.md\ instructions
    | Another\ language\ model\ started\ to\ solve\ this\ problem
    | You\ are\ performing\ a\ CONTEXT\ CHECKPOINT\ COMPACTION
    | This\ is\ the\ Gemini\ CLI\.\ We\ are\ setting\ up
    | System:\ Please\ continue\.
    | The\ conversation\ history\ before\ this\ point\ was\ compacted
    | Here\ is\ a\ summary\ of\ the\ conversation\ to\ date:
    | \[CONTEXT\ (?:COMPACTION|SUMMARY)
    | A\ new\ session\ was\ started\ via\ /new
    | Read\ HEARTBEAT\.md\ if\ it\ exists
    | \[(?:OpenClaw\ (?:heartbeat|room\ event|[a-z]++\ (?:wake|completion))|System(?:\ Message)?\]
        |Subagent\ (?:Context|Task)\]|Inter-session\ message|Internal\ task\ completion)
    | A\ scheduled\ (?:reminder\ has\ been|cron\ event\ was)\ triggered
    | An\ async\ command\ (?:you\ ran\ earlier|the\ user\ already|completion\ event|did\ not\ run)
    | A\ (?:background|subagent|cron)\ (?:task|job)\ "[^\n]{0,300}"\ just\ \w
    | OpenClaw\ runtime\ (?:context|event)\ (?:\(internal\)|for\ the\ )
    | Continue\ where\ you\ left\ off\.\ The\ previous\ model\ attempt
    | Agent-to-agent\ announce\ step
    | You\ are\ running\ a\ boot\ check
    | Pre-compaction\ memory\ flush
    | \[cron:
    | \[(?:System|SYSTEM):\ [^\n\]]*+\]\s*+\Z
    | \[SYSTEM\ NOTIFICATION\ -\ NOT\ USER\ INPUT\]
    | Warning:\ apply_patch\ was\ requested\ via
    | Warning:\ The\ maximum\ number\ of\ unified\ exec\ processes
    | Warning:\ Your\ account\ was\ flagged\ for\ potentially
    | (?:</?image(?:\ name=[^<>]{1,500})?>|\[Image:\ (?:source:|original)\ [^\n]{1,500}\])\s*+\Z
    )""",
    re.VERBOSE,
)
_EDITOR_STATE = re.compile(
    r"\s*+# (?:Context from my IDE setup|Files mentioned by the user|Selected text):"
)
_REQUEST = re.compile(r"^## My request(?: for Codex)?:", re.MULTILINE)
# Claude Code puts the message first for a command that prompts the model, else the name.
_COMMAND = re.compile(
    r"\s*+(?P<prompts><command-message>[^<]*+</command-message>)?"
    r"\s*+<command-name>/?(?P<name>[^<]*+)</command-name>"
    r"\s*+(?:<command-message>[^<]*+</command-message>)?\s*+<command-args>"
)
_SETTINGS = re.compile(
    r"add-dir|agents|bug|compact|config|export|feedback|mcp|model|permissions|plugins?|rename|resume"
)
_PLAN = re.compile(r"\s*+Implement the following plan:.*before exiting plan mode", re.DOTALL)
PLAN_FEEDBACK = "\nUser feedback on this plan:"
_ATTACHED_FILES = "--- Content from referenced files ---"
# A chat's own markup, such as <@U1> or <https://...>, is part of its sentence.
_TAG = re.compile(r"</?[A-Za-z][\w-]{0,60}+(?:\s[^<>]{0,500}+)?/?>")
_IN_A_TAG = re.compile(r"""^[\w-]++\s|=["']?""")
_LABELS = re.compile(r"^(?:[ \t]*+\[[^\]\n]*+\](?!\())++", re.MULTILINE)


def typed_text(text: str) -> str:
    """What a person typed, out of the text of a user-role message.

    Agent clients send their own words in the user's role: reminders, the editor's state, command
    output, rules files and summaries of earlier turns. They are known by the marks that Claude
    Code, Codex, Gemini CLI, Cursor and OpenClaw give them. Our own briefings go too. The time
    taken is linear in the text's length.

    Args:
        text: One text part. Give each part of a message separately, as a client may fill one
            and the person the next.

    Returns:
        The person's words without surrounding space, or "" if there are none.
    """
    if _PROGRAMS_OPENING.match(text) and not _COMMAND.match(text):
        return ""
    text = _without_context(without_blocks(text)).partition(_ATTACHED_FILES)[0]
    if command := _COMMAND.match(text):
        text = text[command.end() :].partition("</command-args>")[0]
        if not command["prompts"] and (
            len(text.split()) < 2 or _SETTINGS.fullmatch(command["name"])
        ):
            return ""
    elif plan := _PLAN.match(text):
        text = text[plan.end() :].partition(PLAN_FEEDBACK)[2]
    if _EDITOR_STATE.match(text) or _REQUEST.match(text.lstrip()):
        # The last heading counts, as a selection above it may quote one.
        _, *requests = _REQUEST.split(text.lstrip())
        text = requests[-1] if requests else ""
    text = text.strip()
    if text.startswith("<user_query>"):
        text = text.removeprefix("<user_query>").partition("</user_query>")[0].strip()
    return "" if _PROGRAMS_OPENING.match(text) else text


def without_marks(text: str) -> str:
    """All the words of a text, each mark on a line apart, so that none hides them from a gate."""
    text = _TAG.sub(lambda tag: "\n<" + _IN_A_TAG.sub("\n", tag[0][1:]) + "\n", text)
    text = _LABELS.sub(lambda labels: labels[0].replace("]", "]\n"), text)
    return "\n".join(map(_opening_apart, text.split("\n")))


def _opening_apart(line: str) -> str:
    opening = _PROGRAMS_OPENING.match(line)
    return f"{opening[0]}\n{line[opening.end() :]}" if opening else line


def _without_context(text: str) -> str:
    kept: list[str] = []
    position = 0
    unclosed: set[str] = set()
    for opening in _CONTEXT.finditer(text):
        start, tag = opening.start(), opening[1]
        if start < position:
            continue
        closing = f"</{tag}>"
        end = -1 if tag in unclosed else text.find(closing, opening.end())
        if end >= 0:
            kept.append(text[position:start])
            position = end + len(closing)
        elif start == 0 or text[start - 1] == "\n" or len(unclosed) > 50:
            return "".join([*kept, text[position:start]])  # The element was cut short.
        else:
            unclosed.add(tag)  # A person mentions the tag in a sentence.
    return "".join([*kept, text[position:]])
