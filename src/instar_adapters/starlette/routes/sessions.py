"""Routes for an agent that runs by itself and calls us at certain moments, as a hook does."""

from msgspec import Struct

from instar_adapters.instar import Instar
from instar_adapters.starlette.api import Api, TopicId
from instar_adapters.starlette.routes.topics import Ok
from instar_proto.conversation import ActionVerdict
from instar_proto.internal.conversation import sessions

api = Api("sessions")

_SESSION = "/topic-intent/{topicId}/session"


class SessionNote(Struct, frozen=True):
    note: str


@api.post(f"{_SESSION}/note")
async def session_note(instar: Instar, topic_id: TopicId, body: sessions.NoteWanted) -> SessionNote:
    """Give what a session has yet to be told: the whole briefing, or what has changed in it."""
    flow = sessions.note(instar.driver.assembly, instar.config, topic_id, body)
    return SessionNote(await instar.driver.run(flow))


@api.post(f"{_SESSION}/call")
async def session_call(
    instar: Instar, topic_id: TopicId, body: sessions.SessionCall
) -> ActionVerdict:
    """Check a tool call. One that a model should have judged and did not is `unchecked`."""
    flow = sessions.check(instar.driver.assembly, instar.config, topic_id, body)
    return await instar.driver.run(flow)


@api.post(f"{_SESSION}/result", status=202)
async def session_result(instar: Instar, topic_id: TopicId, body: sessions.SessionResult) -> Ok:
    """Keep what a tool returned, for later checks."""
    await instar.driver.run(sessions.record(instar.driver.assembly, instar.config, topic_id, body))
    return Ok()
