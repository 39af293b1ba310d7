"""Plain text, in which a label opens each turn: `User:`, `You said:` or a heading.

A file keeps to one style of label and one name for the user. What only resembles a label, such
as `Customer:` in a script that the agent drafted, stays part of its message.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from typing import Literal, NamedTuple

from instar_adapters.transcripts._export import Transcript
from instar_adapters.transcripts._reading import (
    ROLES,
    Chat,
    Format,
    Reading,
    place,
    read_time,
    spoken_text,
)
from instar_adapters.transcripts._text import fenced_lines, lines
from instar_proto.errors import UsageError
from instar_proto.message import Author

_STAMP = r"[\[(][^\[\]()]{0,40}\d[^\[\]()]{0,40}[\])]"
_BARE_STAMP = r"\d{4}-\d\d-\d\d(?:[ T][\d:.]{4,15}(?:Z|[+-][\d:]{4,5})?)?"
_TIME_OF_DAY = re.compile(r"[\d:]{1,8}(?:\s?[ap]m)?", re.IGNORECASE)
_NAME = r"[^\W\d_][^\W_]{0,24}+(?:[ ._-][^\W_]{1,15}+){0,2}?"
_MODEL = re.compile(r"(?:chatgpt|gpt|claude|gemini|grok|llama)[ -](?:\d|opus|sonnet|haiku|pro\b)")
_EXPORTER_ROLES: dict[str, Author] = {"prompt": "user", "response": "agent"}
_USER = ("user", "human")
_TRANSLATED: dict[str, Author] = {
    **dict.fromkeys(("benutzer", "utilisateur", "usuario", "usuário", "utente"), "user"),
    **dict.fromkeys(("пользователь", "用户", "用戶", "ユーザー", "사용자"), "user"),
    **dict.fromkeys(("du", "あなた"), "user"),
    **dict.fromkeys(("assistent", "asistente", "assistente", "ассистент", "助手"), "agent"),
    **dict.fromkeys(("アシスタント", "어시스턴트"), "agent"),
}
# On a copied page a label has a line to itself, and follows the language of the browser.
_PAGE_LABEL = re.compile(
    r"""[\s#]{0,12}+(?:
      (?P<you>Du\ hast\ gesagt|Vous\ avez\ dit|(?:Tú\ )?dijiste|Has\ dicho|Você\ disse|Hai\ detto
        |Вы\ сказали|[你您][说說]|나의\ 말)
    | (?P<name>[^\W\d][^:：]{0,60}?)
      (?:\ (?:said|hat\ gesagt|sagte|a\ dit|dijo|disse|ha\ detto|сказал)|\ ?[说說]|의\ 말)
    )\s?[:：]\s*+""",
    re.VERBOSE | re.IGNORECASE,
)
# People start lines of their own with these.
_NO_SPEAKER = re.compile(
    r"(?:note|nb|ps|p\.s|edit|update|todo|example|e\.g|error|warning|question|context|goal|task"
    r"|deadline|budget|reason|important|also|decision|rule|subject|date|title|name|step \d+)s?"
)
_PAGE_FURNITURE = re.compile(
    r"Thought for [\w ]{1,30}|\w+ (?:is AI and )?can make mistakes[.,].*|Copy(?: code)?"
    r"|Show thinking|Uploaded (?:an )?image|(?:No file chosen)+"
)


_Style = Literal["said", "colon", "heading"]
"""How a transcript marks who speaks, as in `You said:`, `User:` and `## User`."""


class _Label(NamedTuple):
    """What may open a turn. `rest` follows it on its line, and `marks`, such as `##`, lead it."""

    style: _Style
    name: str
    role: Author | None
    stamp: str
    rest: str
    marks: str = ""


class _Labels:
    """Finds the labels in a text, outside its code fences."""

    def __init__(self, agent_names: Collection[str]) -> None:
        self.agent_names = {name.lower() for name in agent_names}
        names = "|".join([*map(re.escape, agent_names), _NAME])
        self._pattern = re.compile(
            rf"(?P<marks>[\s#*_]{{0,12}}+)(?:[\U0001f300-\U0001faff]\ufe0f? )?"
            rf"(?:(?P<before>{_STAMP}|{_BARE_STAMP})[\s*_-]{{0,5}})?(?P<name>{names})"
            r"(?P<said> (?:said|responded|replied))?"
            rf"[\s*_]{{0,4}}(?:(?P<after>{_STAMP})|\([^()]{{1,40}}\))?[*_]{{0,2}}"
            r"(?:(?P<colon>[:：])(?!//)(?:\*\*|__)?|\s*+$)",
            re.IGNORECASE,
        )

    def read(self, text: bytes) -> Iterator[tuple[str, _Label | None]]:
        for line, is_fenced in fenced_lines(text):
            yield line, None if is_fenced or not line else self._label(line)

    def _label(self, line: str) -> _Label | None:
        if len(line) < 100 and (page := _PAGE_LABEL.fullmatch(line)):
            name = "You" if page["you"] else page["name"].strip("*_ ")
            return _Label("said", name, self._role(name), "", "")
        if not (found := self._pattern.match(line)):
            return None
        name, rest, is_marked = found["name"], line[found.end() :], found["marks"].strip()
        style: _Style
        if found["said"]:
            style = "said"
        elif found["colon"] or is_marked:
            style = "colon" if found["colon"] else "heading"
        else:
            return None
        role = self._role(name)
        if is_marked and not rest:
            role = role or _EXPORTER_ROLES.get(name.lower())
        stamp = (found["before"] or found["after"] or "").strip("[]() ")
        return _Label(style, name, role, stamp, rest, found["marks"])

    def _role(self, name: str) -> Author | None:
        key = name.lower()
        if key in self.agent_names or _MODEL.match(key):
            return "agent"
        return ROLES.get(key) or _TRANSLATED.get(key)

    def found_in(self, text: bytes) -> Iterator[_Label]:
        return (label for _, label in self.read(text) if label)


def _is_chat(head: bytes) -> bool:
    labels = _Labels(()).found_in(head)
    return any(
        label.role == "user" or (label.role and label.style != "heading") for label in labels
    )


def _read(text: bytes, reading: Reading) -> Iterator[Transcript]:
    labels, chat = _Labels(reading.speakers.agent_names), Chat(reading)
    user = _users_label(labels.found_in(text))
    if user is None:
        # Lines with a person's name would pass for more of the agent's message.
        raise UsageError("only the agent speaks in it; start each of the user's turns with User:")
    strangers = _strangers(labels.found_in(text), user)
    for name in list(strangers.values())[:5]:
        reading.warnings.append(
            f"what follows the label {name!r} was skipped; if that is the agent, use --agent"
        )
    turns, has_preamble = 0, False
    for number, label, body in _turns(labels, text, user, strangers):
        if not turns and any(map(str.strip, islice(lines(text), number - 1))):
            has_preamble = True
            reading.skip("text before the first turn")
        has_preamble |= not turns and label.role == "system"  # A title such as `# Tool`.
        turns += 1
        author = label.role
        if author == "user" or label.name.lower() in labels.agent_names:
            author = reading.speakers.author([label.name], author or "agent")
        if author is None or author == "system":
            reading.skip("system or tool message" if author else "unknown speaker")
            continue
        if user.style == "said":
            body = [line for line in body if not _PAGE_FURNITURE.fullmatch(line.strip())]
        said = "\n".join(body).strip()
        with place(f"line {number}"):
            at = None if _TIME_OF_DAY.fullmatch(label.stamp) else read_time(label.stamp)
            if user.style == "heading":
                said = said.removesuffix("\n---")
            if said := spoken_text(author, said, reading.skip):
                chat.add(author, said, at)
    if turns == 1 and (number > 6 or len(body) > 30):
        raise UsageError(
            f"no chat in it: only line {number} looks like the start of a turn;"
            " start each turn with User: or Assistant:"
        )
    if _is_document(user, chat, has_preamble):
        raise UsageError(
            f"no chat in it: {user.name!r} looks like a field or a heading, and no agent answers;"
            " start each turn with User: or Assistant:, or name the agent with --agent"
        )
    yield chat.transcript()


def _is_document(user: _Label, chat: Chat, has_preamble: bool) -> bool:
    """Whether the text is a document and no chat.

    Settings have `user: root`, an invoice has `Customer:`, and a manual has `## User`.
    """
    if any(message.author == "agent" for message in chat.messages):
        return False
    if user.name.islower() and user.marks.isspace():
        return True
    if len(chat.messages) != 1:
        return False
    if user.name.lower() == "customer":
        return has_preamble or "\n" in chat.messages[0].text
    return has_preamble and user.style == "heading"


def _users_label(labels: Iterable[_Label]) -> _Label | None:
    """The label of the user's turns.

    The first, unless `User` comes before any answer: a header may say `Customer: Acme`.
    """
    first = None
    for label in labels:
        if label.role == "user":
            if label.name.lower() in _USER and (first is None or first.style == label.style):
                return label
            first = first or label
        elif first and label.role == "agent":
            break
    return first


def _is_users(label: _Label, user: _Label) -> bool:
    names = {label.name.lower(), user.name.lower()}
    # An answer may have a subheading `### User`, or settings with an indented `user: root`.
    is_nested = 0 < user.marks.count("#") < label.marks.count("#") or (
        label.name.islower() and label.marks.isspace() and len(label.marks) > len(user.marks) + 1
    )
    if is_nested or _is_quoted(label, user):
        return False
    return label.role == "user" and (len(names) == 1 or names <= set(_USER))


def _is_quoted(label: _Label, user: _Label) -> bool:
    """Whether a label is only part of a sentence, as `You said: no` is where labels stand alone."""
    is_inline = bool(label.rest.strip()) and not user.rest.strip()
    return is_inline and label.style == user.style == "said"


def _strangers(labels: Iterable[_Label], user: _Label) -> dict[str, str]:
    """Unknown names that stand where an answer should be, by their lower-case forms."""
    unanswered: Counter[tuple[str, ...]] = Counter()
    names: list[str] = []
    is_users_turn, has_agent = False, False
    for label in labels:
        if label.style != user.style or (not label.role and _is_quoted(label, user)):
            continue
        if _is_users(label, user):
            unanswered[tuple(names)] += 1
            names, is_users_turn = [], True
        elif label.role == "agent":
            names, is_users_turn, has_agent = [], False, True
        elif is_users_turn and not label.role and len(names) < 10 and _may_be_name(label):
            names.append(label.name)
    if not has_agent or user.style == "said":
        unanswered[tuple(names)] += 1
    turns: Counter[str] = Counter()
    for found, count in unanswered.items():
        turns.update(dict.fromkeys(found, count))
    # The speaker comes back turn after turn; a `Colour: red` of the user's does not.
    chosen = (max(found, key=turns.__getitem__) for found in unanswered if found)
    return {name.lower(): name for name in chosen}


def _may_be_name(label: _Label) -> bool:
    if label.style == "said" and not label.rest.strip():
        return True  # A custom GPT may be called anything.
    name, words = label.name, label.name.split()
    is_phrase = len(words) > 1 and any(word.islower() for word in words)
    is_phrase &= words[-1].lower() not in ("bot", "ai", "gpt", "assistant", "agent")
    return not is_phrase and not _NO_SPEAKER.fullmatch(name.lower())


def _turns(
    labels: _Labels, text: bytes, user: _Label, strangers: Collection[str]
) -> Iterator[tuple[int, _Label, list[str]]]:
    """Each turn's line number, label and lines."""

    def opens_turn(label: _Label, current: _Label | None) -> bool:
        name = label.name.lower()
        if label.style != user.style:
            # An answer under another style of label must not pass for more of the user's turn.
            is_bare = label.style == "said" or not label.rest.strip()
            return label.role == "agent" and is_bare and bool(current and current.role == "user")
        if current and current.role == "agent" and label.role in ("agent", "system"):
            return name in (current.name.lower(), "tool", "function", *labels.agent_names)
        return label.role in ("agent", "system") or _is_users(label, user) or name in strangers

    turn: tuple[int, _Label, list[str]] | None = None
    for number, (line, label) in enumerate(labels.read(text), 1):
        if label and opens_turn(label, turn[1] if turn else None):
            if turn:
                yield turn
            turn = number, label, [label.rest]
        elif turn:
            turn[2].append(line)
    if turn:
        yield turn


PLAIN = Format("Plain text", _is_chat, _read)
