"""The routes of the whole service: health, the OpenAPI document, rotation, usage and people."""

from functools import lru_cache
from typing import Any, Literal

from msgspec import Struct
from starlette.requests import Request

from instar_adapters._readiness import Readiness
from instar_adapters.areas.models import ModelsArea
from instar_adapters.instar import Instar
from instar_adapters.starlette import _openapi as openapi
from instar_adapters.starlette.api import Api, HttpError, Operation
from instar_proto.access import Credentials
from instar_proto.errors import FeatureOff

api = Api("service")
models = Api("models")
people = Api("people")

models.expose("GET", "/models/usage", ModelsArea.usage, name="model_usage")
models.expose(
    "GET", "/models/attempts", ModelsArea.attempts, name="model_attempts", under="attempts"
)

# A person's id is in the body, so that no access log keeps it.
_PERSON = {"id": "person"}
people.expose(
    "POST", "/people/export", Instar.export_person, name="export", rename=_PERSON, strict=True
)
people.expose(
    "POST", "/people/forget", Instar.forget_person, name="forget", rename=_PERSON, strict=True
)


class Health(Struct, frozen=True):
    status: Literal["ok"]


@api.get("/health", public=True)
async def health() -> Health:
    """Whether the service is up."""
    return Health("ok")


@api.get("/ready", public=True)
async def ready(instar: Instar) -> Readiness:
    """Whether the store takes a write, and how far behind capture is. If it does not, 503."""
    state = await instar.readiness()
    if not state.ready:
        raise HttpError(503, f"the store is {state.store}")
    return state


@api.get("/openapi.json", public=True)
async def describe(request: Request) -> dict[str, Any]:
    """This document."""
    document = _document(request.scope["instar.operations"])
    return {**document, "servers": [{"url": request.scope.get("root_path") or "/"}]}


@api.post("/auth/rotate")
async def rotate(instar: Instar) -> Credentials:
    """Replace the token and the PIN, and end every login."""
    if not instar.access.is_required:
        raise FeatureOff("auth disabled")
    return await instar.access.rotate()


@lru_cache(maxsize=8)
def _document(operations: tuple[Operation, ...]) -> dict[str, Any]:
    return openapi.document(list(operations))
