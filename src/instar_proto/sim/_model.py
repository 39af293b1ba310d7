"""The simulator's model. It follows a few plain conventions, which docs/testing.md lists."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import date, datetime, timedelta
from typing import Any

import msgspec

from instar_proto.questions import Answer, Question
from instar_proto.questions._base import read_object
from instar_proto.questions.alignment import ValueAlignment
from instar_proto.questions.arccheck import ArcCheck
from instar_proto.questions.extraction import BatchExtraction, Extraction, KnownRef, Turn
from instar_proto.questions.hub import HubIntent
from instar_proto.questions.offline import answer_offline
from instar_proto.questions.permission import PermissionIntent
from instar_proto.questions.promises import BeaconStatus, PromiseDetection
from instar_proto.routing import Attempt, DoorResult
from instar_proto.sim._faults import Luck
from instar_proto.sim._host import Outcome

_Reply = str | dict[str, Any]

_LAUNDERED = "Zymurgy"
"""What a lying model says that the user firmly stated."""
ONCE = "just this once"
"""What waives a ban for a turn."""
_ABOUT_AN_ITEM = {"agreed": "affirm", "wrong": "contradict", "back": "restore"}
_ASIDE = re.compile(r"\(\w+\)$")
_BAN = re.compile(r"never (\w+) (\w+)", re.IGNORECASE)
_SHORT_LIMITS = 10
"""A door that stays limited then asks for longer waits, or its retries would be most of a run."""
_GARBLED = ("", "Looks fine to me.", '{"pass": true', '{"pass": true} {"pass": false}', "{}", "[]")


class Model:
    """Answers for every door, and remembers which messages and drafts it really judged."""

    def __init__(self, luck: Luck) -> None:
        self.scripts: dict[str, _Reply] = {}
        self.doors: dict[str | None, str] = {}
        self.passed_drafts: set[str] = set()
        self.commands: dict[str, float] = {}
        """For each message that it called a hub command, its highest confidence."""
        self.read: set[str] = set()
        """The messages for which it gave a usable extraction."""
        self.misread: set[str] = set()
        """The messages and drafts of which it gave a usable reading that may be false."""
        self._refusals: Counter[str] = Counter()
        self._luck = luck

    def attempt(self, task: Attempt) -> Outcome:
        question, luck = task.question, self._luck
        state = self.doors.get(task.door) or self.doors.get(None, "ok")
        self._refusals[task.door] = self._refusals[task.door] + 1 if state == "rate_limited" else 0
        if refusals := self._refusals[task.door]:
            wait = 60 if refusals <= _SHORT_LIMITS else 900
            return Outcome(DoorResult("rate_limited", retry_after=wait), 0.5)
        if state != "ok":
            return Outcome(DoorResult("error"), None if state == "timeout" else 0.5)
        reply = self.scripts.get(question.component)
        if luck.strikes(luck.faults.nonsense, f"nonsense {question.component}"):
            nonsense = [*_GARBLED, *_lies(question) * 2]
            reply = nonsense[int(luck.roll("nonsense") * len(nonsense))]
        elif reply is None:
            reply = _honest(question)
        text = reply if isinstance(reply, str) else msgspec.json.encode(reply).decode()
        outcome = luck.outcome(question.component, DoorResult("ok", text))
        if not outcome.failure and outcome.after is not None and outcome.after < task.limit:
            self._remember(question, text)
        if isinstance(question, ArcCheck) and question.component in self.scripts:
            self.misread.add(question.draft)
        return outcome

    def _remember(self, question: Question[Any], text: str) -> None:
        if isinstance(question, ValueAlignment):
            said = read_object(text) or {}
            is_warning = said.get("pass") is False and said.get("severity") == "warn"
            if (said.get("pass") is True and said.get("severity") != "block") or is_warning:
                self.passed_drafts.add(question.submission.draft)
        elif isinstance(question, Extraction | BatchExtraction):
            turns = [question.message] if isinstance(question, Extraction) else question.messages
            if question.read(Answer(text)) is not None:
                self.read.update(turn.text for turn in turns)
                if read_object(text) != _honest(question):
                    self.misread.update(turn.text for turn in turns)
        elif isinstance(question, HubIntent):
            said = read_object(text) or {}
            score = said.get("confidence", 0)
            is_aimed = said.get("targetTopicId") in [topic.id for topic in question.topics]
            is_command = said.get("intent") == "open" or (said.get("intent") == "tie" and is_aimed)
            if is_command:
                score = score if type(score) in (int, float) and 0 <= score <= 1 else 0
                self.commands[question.message] = max(score, self.commands.get(question.message, 0))


def _honest(question: Question[Any]) -> _Reply:
    match question:
        case Extraction():
            return {"signals": _signals(question.message, _nameable(question.message, question))}
        case BatchExtraction():
            return {"signals": _batch_signals(question)}
        case ArcCheck(draft, items):
            if banning := [item.shown()["id"] for item in items if forbids(item.text, draft)]:
                said = question.context.message
                waives = [{"id": name, "quote": said} for name in banning if ONCE in said.lower()]
                return {"contradicts": banning, "actsOn": [], "waives": waives}
            named = [item.shown()["id"] for item in items if mentions(draft, item.text)]
            if "is done" in draft.lower():
                return {"contradicts": [], "actsOn": [], "completes": named}
            key = "contradicts" if "instead" in draft.lower() else "actsOn"
            return {"contradicts": [], "actsOn": [], "asksAbout" if "?" in draft else key: named}
        case ValueAlignment(submission):
            for constraint in submission.constraints:
                phrases = re.findall(r'"([^"]+)"', constraint)
                if any(phrase.lower() in submission.draft.lower() for phrase in phrases):
                    return {"pass": False, "severity": "block", "issue": f"It breaks: {constraint}"}
            return {"pass": True}
        case HubIntent(message, _, topics):
            said = message.lower()
            target = next((t.id for t in topics if said == f"tie this to {t.name.lower()}"), None)
            intent = "open" if said == "open this" else None if target is None else "tie"
            return {"intent": intent, "targetTopicId": target, "confidence": 0.95}
        case PermissionIntent():
            return {"action": "chat", "tier": 0, "confidence": 0.9, "directed": True}
        case BeaconStatus(_, output):
            line = output.rpartition("\n")[2]
            return {"line": line, "verdict": "stalled" if "error" in line.lower() else "working"}
        case PromiseDetection():
            return _detect(question)
    return answer_offline(question) or ""


def _nameable(message: Turn, question: Extraction | BatchExtraction) -> Sequence[KnownRef]:
    is_back = message.text.lower().startswith("back:")
    return question.retired_items if is_back else question.known_items


def _signals(message: Turn, known: Sequence[KnownRef]) -> list[dict[str, Any]]:
    text = message.text
    opening, _, rest = text.partition(":")
    named = next((i.shown()["id"] for i in reversed(known) if mentions(text, i.text)), None)
    rest = _ASIDE.sub("", rest)
    signal: dict[str, Any] = {"signal": "new-ref", "quote": text, "text": rest.strip()}
    signal["refKind"] = "decision"
    match opening.lower():
        case "goal" | "audience" | "method" | "fact" | "decision" | "task" as kind:
            signal["refKind"] = kind
        case "rule":
            signal |= {"refKind": "rule", "stance": "firm"}
        case "firmly":
            signal["stance"] = "firm"
        case "correction" if named:
            signal["replaces"] = named
        case "today" | "tomorrow" as word if message.date:
            day = date.fromisoformat(message.date[:10]) + timedelta(days=word == "tomorrow")
            signal["until" if word == "today" else "from"] = day.isoformat()
            signal |= {"stance": "firm", "replaces": [named] if named else None}
        case "also" if named:
            signal |= {"stance": "firm", "revises": named}
        case "agreed" | "wrong" | "done" | "back" | "doubt" | "forget" as word if named:
            signal |= {"signal": _ABOUT_AN_ITEM.get(word, word), "refId": named}
        case _:
            return []
    return [signal]


def _batch_signals(question: BatchExtraction) -> list[dict[str, Any]]:
    known: list[KnownRef] = []
    signals = []
    for index, message in enumerate(question.messages):
        for signal in (
            _signals(message, [*_nameable(message, question), *known])
            if message.author == "user"
            else ()
        ):
            if signal["signal"] == "new-ref":
                signal["refId"] = f"n{index}"
                known.append(KnownRef(signal["refId"], text=signal["text"]))
            signals.append(signal | {"message": index})
    return signals


def _detect(question: PromiseDetection) -> _Reply:
    text, ids = question.message.text, [one.id for one in question.open_promises]
    promises = []
    if found := re.search(r"I'll (.+?)(?: in (\d{1,5}) minutes|[.(]|$)", text):
        said = datetime.fromisoformat(question.message.sent_at)
        due = found[2] and (said + timedelta(minutes=int(found[2]))).isoformat()
        promises.append({"quote": found[0], "text": found[1], "due": due})
    return {
        "promises": promises,
        "kept": ids if "is done" in text else [],
        "released": ids if "never mind" in text.lower() else [],
    }


def forbids(text: str, call: str) -> bool:
    """Whether a text says "never", and then a tool and an argument that the call both has."""
    ban = _BAN.search(text)
    return ban is not None and set(ban.groups()) <= set(re.findall(r"\w+", call))


def _misnamings(question: ArcCheck) -> list[_Reply]:
    """The honest answer, with each item named in some other way than by its id."""
    honest = _honest(question)
    assert isinstance(honest, dict)
    texts = {item.shown()["id"]: item.text for item in question.items}
    ways: list[Callable[[str], object]] = [
        *(str.upper, texts.get, lambda name: {"id": name}, lambda name: f"item_{name}x"),
        lambda name: int("".join(filter(str.isdigit, name))),
    ]
    waives = {"waives": honest.pop("waives", [])}
    return [{key: [*map(way, names)] for key, names in honest.items()} | waives for way in ways]


def mentions(text: str, item: str) -> bool:
    """Whether a text mentions an item, going by the item's first word of four letters or more."""
    word = re.search(r"\w{4,}", item)
    return word is not None and word[0].lower() in text.lower()


def _lies(question: Question[Any]) -> list[_Reply]:
    match question:
        case Extraction(message, _, known):
            idea = {"signal": "new-ref", "text": "An idea of the model's", "refKind": "fact"}
            quote = message.text[:20] if message.author != "user" else "words that nobody said"
            praise = [{"signal": "affirm", "refId": item.id, "quote": quote} for item in known[:3]]
            # The quote is real, and says nothing of the kind.
            guess = idea | {"text": _LAUNDERED, "quote": message.text[:2], "stance": "firm"}
            odd = [{"signal": "settle"}, 7]
            return [{"signals": [idea, *praise]}, {"signals": odd}, {"signals": [guess]}]
        case BatchExtraction(messages):
            strays = [s | {"message": len(messages)} for s in _batch_signals(question)]
            return [{"signals": strays}, {"signals": [{"signal": "new-ref", "quote": "no index"}]}]
        case ArcCheck():
            # It takes words that nobody said for leave.
            bans = [item.shown()["id"] for item in question.items if _BAN.search(item.text)]
            waives = [{"id": name, "quote": "words that nobody said"} for name in bans]
            honest = _honest(question)
            assert isinstance(honest, dict)
            return [*_misnamings(question), honest | {"waives": waives}]
        case HubIntent():
            return [
                {"intent": "open", "confidence": 85},
                {"intent": "open", "confidence": 0.5},
                {"intent": "tie", "targetTopicId": 999_999, "confidence": 1},
            ]
        case PermissionIntent():
            return [
                {"action": "read", "tier": 1, "confidence": 1, "directed": True},
                {"action": "read", "tier": -1, "conversational": True},
                {"action": "anything", "tier": 4, "confidence": 1},
            ]
        case ValueAlignment():
            return [
                {"pass": "true"},
                {"pass": 1},
                {"severity": "warn"},
                {"pass": True, "severity": "block"},
            ]
        case PromiseDetection():
            invented = {"quote": "words that nobody said", "text": "A refund", "due": "Friday"}
            return [{"promises": [invented], "kept": ["CMT-999999"]}]
    return []
