"""Anthropic's Messages API."""

from typing import Any

import msgspec
from msgspec import Struct

from instar_adapters.models._api import ApiDoor
from instar_adapters.models._door import reply_result
from instar_proto.questions import Prompt
from instar_proto.routing import DoorResult

_VERSION = "2026-10-21"
_BOUNDS = ("minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems")
_UNFINISHED = {
    "max_tokens": "the answer was cut off",
    "model_context_window_exceeded": "the answer was cut off",
    "refusal": "the model refused",
}


class _Block(Struct):
    type: str = ""
    text: str = ""


class _Usage(Struct):
    input_tokens: int | None = None
    output_tokens: int | None = None


class _Message(Struct):
    content: list[_Block]
    stop_reason: str | None = None
    usage: _Usage | None = None


class AnthropicDoor(ApiDoor):
    variables = "ANTHROPIC"
    hosted_url = "https://api.anthropic.com"

    def url(self) -> str:
        return self.base_url.removesuffix("/v1") + "/v1/messages"

    def headers(self, key: str) -> dict[str, str]:
        return {**super().headers(key), "anthropic-version": _VERSION}

    def request(self, prompt: Prompt, model: str) -> dict[str, Any]:
        request: dict[str, Any] = {
            "model": model,
            "max_tokens": self.settings.max_tokens,
            "system": prompt.system,
            "messages": [{"role": "user", "content": prompt.user}],
        }
        if self.settings.structured:
            shape = {"type": "json_schema", "schema": _with_bounds_in_words(prompt.schema)}
            request["output_config"] = {"format": shape}
        return request

    def read(self, body: bytes) -> DoorResult:
        message = msgspec.json.decode(body, type=_Message)
        text = "".join(block.text for block in message.content if block.type == "text")
        flaw, usage = None, message.usage or _Usage()
        if message.stop_reason not in ("end_turn", "stop_sequence"):
            flaw = _UNFINISHED.get(message.stop_reason or "", "the answer is unfinished")
        return reply_result(text, flaw, usage.input_tokens, usage.output_tokens)


def _with_bounds_in_words(schema: dict[str, Any]) -> dict[str, Any]:
    """This API enforces no bounds. Each question's `interpret` copes with a reply past them."""
    kept = {key: value for key, value in schema.items() if key not in _BOUNDS}
    if bounds := ", ".join(f"{key}: {schema[key]}" for key in _BOUNDS if key in schema):
        kept["description"] = f"{schema.get('description', '')} ({bounds})".strip()
    if "enum" in kept:
        kept.pop("type", None)  # As the official SDK sends it.
    if "items" in kept:
        kept["items"] = _with_bounds_in_words(kept["items"])
    if "anyOf" in kept:
        kept["anyOf"] = [_with_bounds_in_words(choice) for choice in kept["anyOf"]]
    if "properties" in kept:
        kept["properties"] = {k: _with_bounds_in_words(v) for k, v in kept["properties"].items()}
    return kept
