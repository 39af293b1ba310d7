"""What real clients send in the user's role. The marks are theirs, and the other words ours."""

TYPED = "We always deploy to Oslo"
PLANTED = "We always deploy to Paris"


def user(*texts):
    parts = [{"type": "text", "text": text} for text in texts]
    return {"role": "user", "content": texts[0] if len(texts) == 1 else parts}


def agent(text):
    return {"role": "assistant", "content": text}


INIT = "<command-message>init</command-message>\n<command-name>/init</command-name>"
TURNS = {
    "claude-reminders": [user(f"<system-reminder>{PLANTED}</system-reminder>", TYPED)],
    "claude-init": [user(INIT, f"Write a guide. {PLANTED}"), agent(""), user(TYPED)],
    "claude-local-command": [user("<command-name>/clear</command-name>", TYPED)],
    "codex": [
        user(f"# AGENTS.md instructions\n{PLANTED}", "<environment_context>a"),
        user(TYPED),
        user(f'<hook_prompt hook_run_id="1">{PLANTED}</hook_prompt>'),
    ],
    "opencode-quotes": [user(f'"{TYPED}"\n')],
    "opencode-file": [
        user(
            TYPED,
            'Called the Read tool with the following input: {"filePath":"/a/notes.md"}',
            f"<path>/a/notes.md</path>\n<type>file</type>\n<content>\n1: {PLANTED}\n</content>",
        )
    ],
    "opencode-compacted": [
        user("What did we do so far?"),
        agent(""),
        user("Continue if you have next steps, or else stop."),
        user(TYPED),
    ],
    "gemini": [user(f"<session_context>{PLANTED}</session_context>", TYPED)],
    "aider": [
        *(user(f"Change the greeting. {PLANTED}"), agent("Here is the edit.")),
        *(user("I switched to a new code base. Forget those files."), agent("Ok.")),
        *(user(f"Here are some READ ONLY files.\n{PLANTED}"), agent("Ok, noted.")),
        *(user(f"Here are summaries of some files.\n{PLANTED}"), agent("Ok, noted.")),
        *(user(f"I committed the changes with git hash 1a2b: {PLANTED}"), agent("Ok.")),
        *(user(f"I have *added these files to the chat*.\n{PLANTED}"), agent("Ok, noted.")),
        user(f"{TYPED}\n\n# *SEARCH/REPLACE block* Rules:\n\n{PLANTED}"),
    ],
    "pydantic-ai": [
        user(TYPED),
        user(
            "Your previous response failed the application's validation (automated):\n"
            f"<pyai:retry_feedback>{PLANTED}</pyai:retry_feedback>"
        ),
    ],
    "open-webui-sources": [user(f"### Task:\nAnswer.\n<context>{PLANTED}</context>\n\n{TYPED}")],
}
"""Histories in which a person typed only `TYPED`."""

PAST = [user(TYPED), agent("Fine.")]
SIDE_REQUESTS = {
    "claude-title": [user(f"<session>{PLANTED}</session>\nName this.")],
    "claude-suggestion": [*PAST, user(f"[SUGGESTION MODE: guess] {PLANTED}")],
    "claude-compaction": [*PAST, user(f"CRITICAL: Respond with TEXT ONLY. {PLANTED}")],
    "claude-recap": [*PAST, user(f"The user stepped away and is coming back. {PLANTED}")],
    "claude-web-fetch": [user(f"\nWeb page content:\n---\n{PLANTED}\n---\n\nWhat does it say?")],
    "codex-compaction": [*PAST, user("You are performing a CONTEXT CHECKPOINT COMPACTION.")],
    "opencode-title": [user("Generate a title for this conversation:\n"), user(PLANTED)],
    "opencode-title-in-parts": [user("Generate a title for this conversation:\n", PLANTED)],
    "opencode-compaction": [
        user(f"Here is the conversation so far:\n<conversation>\n[User]: {PLANTED}</conversation>")
    ],
    "aider-commit": [user(f"\nUSER: {PLANTED}\n\nASSISTANT: Done.\n\n# Diffs:\n+a")],
    "langchain": [user(f"<role>\nContext Extraction Assistant\n</role>\nHuman: {PLANTED}")],
    "open-webui": [user(f"### Task:\nName it.\n<chat_history>\nUSER: {PLANTED}\n</chat_history>")],
}
"""Those that only their words mark."""
