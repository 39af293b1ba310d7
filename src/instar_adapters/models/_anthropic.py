"""Anthropic's Messages API."""

import re
from typing import Any, ClassVar

import msgspec
from msgspec import Struct

from instar_adapters.models._door import ClaudeUsage, flaw_of, reply_result
from instar_adapters.models._http import ApiDoor, turns_of, with_bounds_in_words
from instar_proto.questions import Prompt
from instar_proto.routing import DoorResult

_VERSION = "2026-10-21"
_WITHOUT_EFFORT = re.compile(r"claude-3|(?:haiku|sonnet)-4-5|(?:sonnet|opus)-4(?:-[01]|-\d{8}|$)")


class _Block(Struct):
    type: str = ""
    text: str | None = None


class _Message(Struct):
    content: list[_Block]
    stop_reason: str | None = None
    usage: ClaudeUsage | None = None


class AnthropicDoor(ApiDoor):
    variables = "ANTHROPIC"
    hosted_url = "https://api.anthropic.com"
    optional: ClassVar = {"effort": re.compile("effort")}

    def url(self) -> str:
        return self.base_url.removesuffix("/v1") + "/v1/messages"

    def headers(self, key: str) -> dict[str, str]:
        return {**super().headers(key), "anthropic-version": _VERSION}

    def request(self, prompt: Prompt, model: str, cap: int, without: set[str]) -> dict[str, Any]:
        request: dict[str, Any] = {
            "model": model,
            "max_tokens": cap,
            "system": prompt.system,
            "messages": turns_of(prompt),
        }
        output: dict[str, Any] = {}
        if self.settings.structured:
            schema = with_bounds_in_words(prompt.schema, typed_enums=False)  # As the SDK sends it.
            output["format"] = {"type": "json_schema", "schema": schema}
        # At its usual effort a model thinks for longer than a gate waits.
        if "effort" not in without and not _WITHOUT_EFFORT.search(model):
            output["effort"] = "low"
        return request | ({"output_config": output} if output else {})

    def read(self, body: bytes) -> DoorResult:
        message = msgspec.json.decode(body, type=_Message, strict=False)
        text = "".join(block.text or "" for block in message.content if block.type == "text")
        usage = message.usage or ClaudeUsage()
        return reply_result(text, flaw_of(message.stop_reason), *usage.counts())
