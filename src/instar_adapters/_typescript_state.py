"""Reading the TypeScript instar's `topic-intent/<topicId>.json` files.

A file is checked whole before any of it is used. Its stored confidences are ignored: they follow
from the events.
"""

import json
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct, field

from instar_proto.errors import TooLarge, UsageError
from instar_proto.internal.topics import Evidence, OpenQuestion
from instar_proto.message import check_id, check_topic
from instar_proto.text import one_line, well_formed
from instar_proto.times import from_iso
from instar_proto.topics import RefKind
from instar_proto.topics.events import Import, ImportedRef
from instar_proto.topics.settings import EvidenceKind

T = TypeVar("T")

MAX_FILE_BYTES = 64 * 1024 * 1024

_Count = Annotated[int, Meta(ge=0, le=2**53)]


class _Meta(Struct):
    retry: _Count | None = None
    final: bool | None = None
    verdict: str | None = None


class _Event(Struct, rename="camel"):
    kind: EvidenceKind
    source_message_id: str | int
    at: str
    user_authored: bool | None = None
    meta: _Meta | None = None


class _Ref(Struct, rename="camel"):
    kind: RefKind
    text: str
    evidence: list[_Event] = []
    arc_id: str | None = None
    source_turn: _Count | None = None


class _Question(Struct, rename="camel"):
    pending_id: str
    ref_id: str
    sent_at_time: str
    sent_at_turn: _Count = 0
    retries: _Count = 0
    queued_at_time: str | None = None
    dequeued_at_time: str | None = None


class _Pending(Struct):
    outstanding: _Question | None = None
    queue: list[_Question] = []


class _File(Struct, rename="camel"):
    topic_id: int | str | None = None
    turn: _Count = 0
    refs: dict[str, Any] = {}
    pending: _Pending = field(default_factory=_Pending)
    telemetry: dict[str, Any] = {}
    schema_version: Literal[1] = 1


def topic_files(path: Path) -> list[Path]:
    """The JSON files of a folder, or of the `topic-intent` folder in it; or the one file named."""
    folder = path / "topic-intent" if (path / "topic-intent").is_dir() else path
    try:
        found = [path] if path.is_file() else sorted(folder.iterdir())
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    files = [f for f in found if f.suffix.lower() == ".json" and not f.name.startswith(".")]
    if not files:
        raise UsageError(f"{path} holds no <topicId>.json file")
    return files


class TopicFile(Struct, frozen=True):
    """What one file holds."""

    topic: str
    state: Import
    blank_refs: list[str]
    """The ids of refs with no text, which are left out. Confirming an unknown id made them."""


def read_topic(path: Path) -> TopicFile | None:
    """A file's topic and state, or None for a side file such as `7.notes.json`."""
    file = _convert(_document(path), _File, "")
    if file.topic_id is None and "." in path.stem:
        return None
    if file.topic_id is None and not (file.refs or path.stem.lstrip("-").isdecimal()):
        raise UsageError("it has neither a topicId nor refs")
    topic = check_topic(path.stem if file.topic_id is None else file.topic_id)
    if path.stem.lstrip("-").isdecimal() and path.stem != topic:
        raise UsageError(f"its topicId is {topic}, but its name says {path.stem}")
    refs = [_ref(check_id(ref_id, "a refId"), ref) for ref_id, ref in file.refs.items()]
    first, queue = file.pending.outstanding, file.pending.queue
    capture = file.telemetry.get("capture")
    last_capture = capture.get("last_capture_at") if isinstance(capture, dict) else None
    state = Import(
        refs=tuple(ref for ref in refs if one_line(ref.text)),
        turn=file.turn,
        outstanding=_question(first, "pending.outstanding", asked=True) if first else None,
        queue=tuple(_question(q, f"pending.queue[{n}]", asked=False) for n, q in enumerate(queue)),
        counts=_counts(file.telemetry),
        last_capture_at=from_iso(str(last_capture), "last_capture_at") if last_capture else None,
    )
    return TopicFile(topic, state, [ref.id for ref in refs if not one_line(ref.text)])


def _document(path: Path) -> Any:
    try:
        if not path.is_file():
            raise UsageError("it is not a file")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise TooLarge(f"it is over the limit of {MAX_FILE_BYTES // 2**20} MB")
        return json.loads(path.read_bytes())
    except OSError as error:
        raise UsageError(error.strerror or "it cannot be read") from None
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise UsageError(f"{where}: not valid JSON: {error.msg.removesuffix(' at')}") from None
    except UnicodeDecodeError:
        raise UsageError("it is not UTF-8 text; save it as UTF-8") from None
    except UsageError:
        raise
    except (RecursionError, ValueError):
        raise UsageError("the JSON is nested too deeply, or has too long a number") from None


def _convert(value: Any, kind: type[T], place: str) -> T:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        fault = str(error).replace("`$.", f"`{place}." if place else "`")
        raise UsageError(
            fault if " - at `" in fault or not place else f"{place}: {fault}"
        ) from None
    except UnicodeEncodeError:
        raise UsageError(f"{place or 'it'} has a name that is not valid Unicode") from None


def _ref(ref_id: str, value: Any) -> ImportedRef:
    ref = _convert(value, _Ref, f"refs.{ref_id}")
    evidence = []
    for number, event in enumerate(ref.evidence):
        place, meta = f"refs.{ref_id}.evidence[{number}]", event.meta or _Meta()
        evidence.append(
            Evidence(
                ref_id,
                event.kind,
                check_id(event.source_message_id, f"{place}.sourceMessageId"),
                from_iso(event.at, f"{place}.at"),
                event.user_authored,
                retry=meta.retry,
                final=meta.final,
                verdict=meta.verdict and well_formed(one_line(meta.verdict, 40)),
            )
        )
    arc_id = check_id(ref.arc_id, f"refs.{ref_id}.arcId") if ref.arc_id else None
    text = well_formed(ref.text)
    return ImportedRef(ref_id, ref.kind, text, tuple(evidence), arc_id, ref.source_turn)


def _question(question: _Question, place: str, *, asked: bool) -> OpenQuestion:
    sent_at = question.sent_at_time
    return OpenQuestion(
        id=check_id(question.pending_id, f"{place}.pendingId"),
        ref_id=check_id(question.ref_id, f"{place}.refId"),
        queued_at=from_iso(question.queued_at_time or sent_at, f"{place}.queuedAtTime"),
        turn=question.sent_at_turn,
        at=from_iso(sent_at, f"{place}.sentAtTime"),
        retries=question.retries,
        asked=asked,
        dequeued=question.dequeued_at_time is not None,
    )


def _counts(counters: dict[str, Any], prefix: str = "", depth: int = 3) -> dict[str, int]:
    """Nested counters under dotted names. The original's `awareness` is not kept."""
    counts: dict[str, int] = {}
    for name, value in counters.items():
        if name.startswith("awareness") or not name.isprintable():
            continue
        if isinstance(value, dict) and depth > 1:
            counts |= _counts(value, f"{prefix}{name}.", depth - 1)
        elif type(value) is int and 0 <= value <= 2**53:
            counts[prefix + name] = value
    return counts
