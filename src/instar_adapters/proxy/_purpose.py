"""What a request is for, as far as its structure shows."""

from collections.abc import Mapping

from instar_adapters.proxy._api import Json, object_at, texts_of
from instar_proto.conversation.proxy import Request
from instar_proto.injected import Purpose, purpose_in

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
