"""Tell an agent about the gate, in its instruction file."""

import re

_TITLE = "Organizational Intent at Runtime"
_ANCHOR = "**Topic-Project Bindings**"
_SUBSECTION = f"""\
### {_TITLE}

Your drafts are reviewed against the organization's ORG-INTENT.md before they are sent.

- Constraints are mandatory. A draft that breaks one comes back to you, or is held for an operator.
- Goals are defaults. You may specialise them, but not contradict them.
- Values shape your tone, and the tradeoff hierarchy breaks ties, earlier first.
- `instar-proto org show` prints the rules in force.
- `instar-proto org resolve A B` says which of two values wins.
"""


def migrate(text: str) -> str:
    """Add the subsection unless it is there. It only inserts, with the file's own line ending."""
    if _TITLE in text:
        return text
    ending = found[0] if (found := re.search(r"\r\n|\r|\n", text)) else "\n"
    subsection = _SUBSECTION.replace("\n", ending)
    if (anchor := text.find(_ANCHOR)) >= 0:
        after_bom = int(text.startswith("\ufeff"))
        start = max(text.rfind("\n", 0, anchor) + 1, text.rfind("\r", 0, anchor) + 1, after_bom)
        return text[:start] + subsection + ending + text[start:]
    if not text.strip("\ufeff") or text.endswith(ending * 2):
        return text + subsection
    return text + ending * (1 if text.endswith(ending) else 2) + subsection
