"""What is stored of a person or a conversation: a summary, a download, and the way to erase it.

Both views take `person=ID` or `topic=ID`.
"""

from typing import Any

import msgspec
from starlette.responses import Response

from instar_adapters.instar import Instar
from instar_adapters.starlette._errors import HttpError
from instar_adapters.starlette._page import html
from instar_proto import access, flow
from instar_proto.errors import DamagedData, NotFound, StateError, UsageError
from instar_proto.internal.conversation import export_topic
from instar_proto.message import check_id
from instar_proto.text import digest
from instar_proto.topics import Topic

_COUNTED = {
    "messages": "message",
    "items": "item",
    "commitments": "promise",
    "toolCalls": "tool call",
}


async def show(visit: html.Visit) -> Response:
    instar, (person, topic) = visit.instar, _subject(visit)
    try:
        export = await _export(instar, person, topic)
    except DamagedData:
        if person:
            raise
        export = {"topics": [], "journals": {}, "isDamaged": True}  # To erase it is the cure.
    rows = [await _row(instar, entry) for entry in export["topics"]]
    others = {
        "waiting draft": len(export.get("drafts", ())),
        "grant": len(export.get("grants", ())),
        "queued task": len(export.get("tasks", ())),
        "log row": sum(map(len, export["journals"].values())),
    }
    is_damaged = "isDamaged" in export
    if not (is_damaged or any(others.values()) or any(person or row["counts"] for row in rows)):
        raise NotFound("Nothing is stored under that id.")
    return visit.respond(
        "personal_data.html",
        person=person,
        rows=rows,
        others=others,
        is_damaged=is_damaged,
        seen=_fingerprint(export),
    )


async def download(visit: html.Visit) -> Response:
    instar, (person, topic) = visit.instar, _subject(visit)
    body = msgspec.json.format(msgspec.json.encode(await _export(instar, person, topic)))
    entry = access.OperatorAction("export", person or "", topic)
    await instar.driver.run(flow.publish(access.ACTIONS.log(entry, topic, person)))
    name = f"{'person' if person else 'topic'}-{digest(person or topic or '')[:8]}.json"
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return Response(body, headers=headers, media_type="application/json")


async def erase_person(instar: Instar, person: str, seen: str) -> None:
    if _fingerprint(await instar.export_person(person)) != seen:
        raise StateError("Their topics have changed meanwhile, so nothing was erased. Look again.")
    await instar.forget_person(person)


def _subject(visit: html.Visit) -> tuple[str | None, str | None]:
    if not visit.visitor.may_act:
        raise HttpError(403, "A PIN login can neither export nor erase.")
    person, topic = visit.query.get("person"), visit.topic
    if bool(person) == bool(topic):
        raise UsageError("Name either a person or a topic.")
    return check_id(person, "person") if person else None, topic


async def _export(instar: Instar, person: str | None, topic: str | None) -> dict[str, Any]:
    if person:
        return await instar.export_person(person)
    return await instar.driver.run(export_topic(instar.driver.assembly, str(topic)))


def _fingerprint(export: dict[str, Any]) -> str:
    """A digest of which topics an erasure reaches, and which of them go whole."""
    return digest(repr([(each["topicId"], each.get("theirsAlone")) for each in export["topics"]]))


async def _row(instar: Instar, entry: dict[str, Any]) -> dict[str, Any]:
    topic = str(entry["topicId"])
    reading = flow.read(Topic, topic, lambda m, _: (m.state.head.title, m.written_scopes))
    title, scopes = await instar.driver.run(reading)
    return {
        "topic": topic,
        "title": title,
        "scopes": scopes,
        "is_whole": entry.get("theirsAlone", True),
        "counts": [html.count(len(entry[k]), noun) for k, noun in _COUNTED.items() if entry.get(k)],
        "texts": [item["text"] for item in entry["items"]],
    }
