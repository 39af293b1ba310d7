"""OpenAI's chat completions, which Ollama, llama.cpp and vLLM also speak."""

import re
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from instar_adapters.models._api import ApiDoor
from instar_adapters.models._door import reply_result
from instar_proto.questions import Prompt
from instar_proto.routing import DoorResult

_UNFINISHED = {"length": "the answer was cut off", "content_filter": "the model refused"}


class _Part(Struct):
    type: str = ""
    text: str = ""


class _Message(Struct):
    content: str | list[_Part] | None = None
    refusal: str | None = None


class _Choice(Struct):
    message: _Message
    finish_reason: str | None = None


class _Usage(Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _Completion(Struct):
    choices: Annotated[list[_Choice], Meta(min_length=1)]
    usage: _Usage | None = None


class OpenAIDoor(ApiDoor):
    variables = "OPENAI"
    hosted_url = "https://api.openai.com/v1"

    def url(self) -> str:
        return f"{self.base_url}/chat/completions"

    def request(self, prompt: Prompt, model: str) -> dict[str, Any]:
        settings = self.settings
        request: dict[str, Any] = {
            "model": model,
            "messages": [
                {"role": "system", "content": prompt.system},
                {"role": "user", "content": prompt.user},
            ],
        }
        if settings.legacy:
            request["max_tokens"] = settings.max_tokens
        else:
            request |= {"max_completion_tokens": settings.max_tokens, "store": False}
        if settings.structured:
            name = re.sub(r"[^A-Za-z0-9_-]", "_", prompt.name)[:64]
            schema = {"name": name, "strict": True, "schema": prompt.schema}
            request["response_format"] = {"type": "json_schema", "json_schema": schema}
        return request

    def read(self, body: bytes) -> DoorResult:
        completion = msgspec.json.decode(body, type=_Completion)
        choice, usage = completion.choices[0], completion.usage or _Usage()
        text, flaw = choice.message.content, None
        if isinstance(text, list):
            text = "".join(part.text for part in text if part.type == "text")
        if choice.message.refusal:
            flaw = "the model refused"
        elif choice.finish_reason not in ("stop", None):  # Some servers give no reason.
            flaw = _UNFINISHED.get(choice.finish_reason, "the answer is unfinished")
        return reply_result(text, flaw, usage.prompt_tokens, usage.completion_tokens)
