"""What a request is for and which session it is of, as far as its structure shows."""

from collections.abc import Mapping

from instar_adapters.proxy._api import Json, object_at, text_at, texts_of
from instar_proto.injected import Purpose, purpose_in
from instar_proto.proxy import Request
from instar_proto.text import digest, well_formed

_TOKEN_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_FORMATS = (("output_config", "format"), ("response_format", "json_schema"), ("text", "format"))
_OF_A_TITLE = {"title", "isNewTopic", "branch"}


def purpose_of(headers: Mapping[str, str], body: Json, request: Request) -> Purpose:
    """A schema alone marks nothing: a program may want its user answered in JSON."""
    formats = [object_at(object_at(body, outer), inner) for outer, inner in _FORMATS]
    formats.append(object_at(body, "output_format"))
    keys = {key for each in formats for key in object_at(object_at(each, "schema"), "properties")}
    is_lone = not (request.offers_tools or any(e.role == "agent" for e in request.entries))
    limits = [body[name] for name in _TOKEN_LIMITS if body.get(name) is not None]
    is_count = limits and all(limit in (0, 1) for limit in limits)
    if is_count or (is_lone and "title" in keys and keys <= _OF_A_TITLE):
        return "side"
    # Claude Code sends one header as the first line of its system prompt.
    system = texts_of(body.get("system")) or ("",)
    first, _, value = system[0][:1000].partition("\n")[0].partition(":")
    return purpose_in(lambda name: headers.get(name) or (value if name == first else None))


def session_of(headers: Mapping[str, str], body: Json, request: Request) -> str:
    """With no id, a session's own system prompt may set it apart."""
    named = [value for name, value in headers.items() if name.endswith(("session-id", "agent-id"))]
    named += [text_at(body, "prompt_cache_key"), text_at(object_at(body, "metadata"), "user_id")]
    opening = [text for entry in request.entries[:1] for text in entry.texts]
    prompt = [*texts_of(body.get("system") or body.get("instructions")), *opening]
    return digest(well_formed("".join(sorted(named)) or "".join(prompt)))
