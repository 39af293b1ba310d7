"""The OpenAPI document, from the routes' msgspec types."""

from collections.abc import Sequence
from inspect import getdoc
from typing import Any

import msgspec
from starlette.responses import Response

from instar_adapters.starlette._errors import Error
from instar_adapters.starlette.api import Operation
from instar_proto import __version__

_FAILURES = {
    "400": "Bad input; the error names the field",
    "401": "No bearer token",
    "403": "Wrong token",
    "503": "The feature is off, or the store is down",
    "default": "404 no such thing, 409 wrong state, 413 too large, 429 too often, 500 store failed",
}


def document(operations: Sequence[Operation]) -> dict[str, Any]:
    wanted: list[tuple[Any, dict[str, Any]]] = []

    def schema(kind: Any) -> dict[str, Any]:
        """Filled in at the end, as msgspec must see all types at once to name them apart."""
        wanted.append((kind, {}))
        return wanted[-1][1]

    def parameter(place: str, name: str, kind: Any, required: bool) -> dict[str, Any]:
        presence = {"required": True} if required else {"required": False, "allowEmptyValue": True}
        return {"in": place, "name": name, **presence, "schema": schema(kind)}

    failure = {"application/json": {"schema": schema(Error)}}
    paths: dict[str, dict[str, Any]] = {}
    for operation in operations:
        takes, gives = operation.takes, operation.gives
        summary, _, description = (getdoc(operation.handler) or "").partition("\n\n")
        is_untyped = isinstance(gives, type) and issubclass(gives, Response)
        success = {operation.media_type: {} if is_untyped else {"schema": schema(gives)}}
        queried = msgspec.structs.fields(takes["query"]) if "query" in takes else ()
        entry: dict[str, Any] = {
            "operationId": f"{operation.api.tag}_{operation.handler.__name__.strip('_')}",
            "tags": [operation.api.tag],
            "summary": summary,
            "description": description,
            "parameters": [
                *(
                    parameter("path", n, takes[arg], True)
                    for arg, n in operation.path_names.items()
                ),
                *(parameter("query", f.encode_name, f.type, f.required) for f in queried),
            ],
            "responses": {
                str(operation.status): {"description": "Success", "content": success},
                **{
                    code: {"description": why, "content": failure}
                    for code, why in _FAILURES.items()
                },
            },
        }
        if operation.media_type == "text/plain":  # The briefing's 400 can be empty text.
            entry["responses"]["400"]["content"] = failure | success
        if "body" in takes:
            content = {"application/json": {"schema": schema(takes["body"])}}
            entry["requestBody"] = {"required": _is_required(takes["body"]), "content": content}
        if operation.public:
            entry["security"] = []
        paths.setdefault(operation.path, {})[operation.method.lower()] = entry

    schemas, components = msgspec.json.schema_components(
        [kind for kind, _ in wanted], ref_template="#/components/schemas/{name}"
    )
    for (_, blank), made in zip(wanted, schemas, strict=True):
        blank.update(made)
    return {
        "openapi": "3.1.0",
        "info": {"title": "instar-proto", "version": __version__},
        "security": [{"bearer": []}],
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
        },
    }


def _is_required(body: Any) -> bool:
    """Whether a route needs a body. A missing one is read as an empty object."""
    try:
        msgspec.convert({}, body)
    except msgspec.ValidationError:
        return True
    return False
