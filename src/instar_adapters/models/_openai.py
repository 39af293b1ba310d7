"""OpenAI's chat completions, which Azure, Gemini, OpenRouter, Ollama and others also speak."""

import re
from typing import Annotated, Any, ClassVar
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta, Struct, field

from instar_adapters.models._door import flaw_of, reply_result
from instar_adapters.models._http import ApiDoor, turns_of, with_bounds_in_words
from instar_proto.questions import Prompt
from instar_proto.routing import DoorResult

_OWN_HOSTS = ("api.openai.com", ".azure.com")
_SERVER_FAULTS = ("error", "abort", "insufficient_system_resource")


class _Part(Struct):
    type: str = ""
    text: str | None = None


class _Message(Struct):
    content: str | list[_Part] | None = None
    refusal: str | None = None


class _Choice(Struct):
    message: _Message = field(default_factory=_Message)
    """A filtered answer may have none."""
    finish_reason: str | None = None


class _Cache(Struct):
    cached_tokens: int | None = None


class _Usage(Struct):
    prompt_tokens: int | None = None
    prompt_tokens_details: _Cache | None = None
    completion_tokens: int | None = None


class _Completion(Struct):
    choices: Annotated[list[_Choice], Meta(min_length=1)]
    usage: _Usage | None = None


class OpenAIDoor(ApiDoor):
    variables = "OPENAI"
    hosted_url = "https://api.openai.com/v1"
    optional: ClassVar = {
        "max_tokens": re.compile(r"use .?max_completion_tokens|max_tokens.? is not supported"),
        "store": re.compile(r"\bstore\b"),
    }

    def url(self) -> str:
        return f"{self.base_url}/chat/completions"

    def request(self, prompt: Prompt, model: str, cap: int, without: set[str]) -> dict[str, Any]:
        settings = self.settings
        request: dict[str, Any] = {
            "model": model,
            "messages": [
                {"role": "system", "content": prompt.system},
                *turns_of(prompt),
            ],
        }
        # Other servers ignore or refuse OpenAI's newer fields, and its newer models the old one.
        is_new = (urlsplit(self.base_url).hostname or "").endswith(
            _OWN_HOSTS
        ) and not settings.legacy
        length = "max_completion_tokens" if is_new or "max_tokens" in without else "max_tokens"
        request[length] = cap
        if is_new and "store" not in without:
            request["store"] = False
        if settings.structured:
            name, schema = re.sub(r"[^A-Za-z0-9_-]", "_", prompt.name)[:64], prompt.schema
            if "bounds" in without:
                schema = with_bounds_in_words(schema, typed_enums=True)
            shape = {"name": name, "strict": True, "schema": schema}
            request["response_format"] = {"type": "json_schema", "json_schema": shape}
        return request

    def read(self, body: bytes) -> DoorResult:
        completion = msgspec.json.decode(body, type=_Completion, strict=False)
        choice, usage = completion.choices[0], completion.usage or _Usage()
        if choice.finish_reason in _SERVER_FAULTS:
            return DoorResult("error", detail="the service failed while it answered")
        text = choice.message.content
        if isinstance(text, list):
            text = "".join(part.text or "" for part in text if part.type == "text")
        flaw = flaw_of("refusal" if choice.message.refusal else choice.finish_reason)
        count, cache = usage.prompt_tokens, usage.prompt_tokens_details or _Cache()
        if cache.cached_tokens and cache.cached_tokens > (count or 0):  # It counts them apart.
            count = cache.cached_tokens + (count or 0)
        return reply_result(text, flaw, count, usage.completion_tokens)
