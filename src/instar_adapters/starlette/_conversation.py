"""The page's view of a conversation, and of each turn in it.

`dashboard-conversation?topic=T` shows the newest messages. With `message=ID` or `seq=N` it shows
the page that holds that message, whose anchor is `#here`.
"""

from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from instar_adapters.instar import Instar
from instar_adapters.starlette import _html as html
from instar_adapters.starlette._errors import HttpError
from instar_proto.errors import UsageError


async def show(instar: Instar, request: Request, shared: dict[str, Any]) -> Response:
    if not shared["visitor"].may_act:
        raise HttpError(403, "A PIN login sees no conversation.")
    if not shared["topic"]:
        raise UsageError("Name a topic.")
    messages = await instar.topics.messages(shared["topic"])
    return html.respond("conversation.html", 200, messages=messages, **shared)
