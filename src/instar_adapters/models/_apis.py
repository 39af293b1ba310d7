"""The doors that are HTTP APIs: OpenAI's, which many other servers speak too, and Anthropic's."""

import math
import os
import random
import re
import ssl
from abc import abstractmethod
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import partial
from typing import Annotated, Any, ClassVar
from urllib.parse import urlsplit

import anyio
import httpx
import msgspec
from msgspec import Meta, Struct, field
from msgspec.structs import replace

from instar_adapters._http import is_caused_by, new_client, read_body
from instar_adapters.anyio import Clock
from instar_adapters.models._door import (
    MAX_REPLY_BYTES,
    PROMPT_CUT,
    TOO_LONG,
    ClaudeUsage,
    Door,
    flaw_of,
    reply_result,
)
from instar_adapters.models._refusal import Refusal, is_malformed
from instar_proto.internal.routing import DoorSettings, Tier, is_base_url
from instar_proto.questions import Prompt
from instar_proto.routing import DoorResult
from instar_proto.text import one_line, redact

_PAUSE_SECONDS = (0.2, 0.4)
_LONGEST_PAUSE = 2.0
_SMALL_CAP = 2048
_BOUNDS = ("minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems")
_CONTEXT_SIZES = {256, 512, *range(1024, 2**19, 1024), *range(2000, 2**19, 1000)}
_LEAST_CONTEXT = 1024
_PADDING = "\n\nThis line only makes the request a little longer. Please ignore it."
_LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=100, keepalive_expiry=60)
BAD_PROXY = "the environment's proxy cannot be used; a SOCKS one needs httpx[socks] installed"


class _Exchange(Struct):
    """How one request ended."""

    result: DoorResult
    refusal: Refusal | None = None
    pause: float | None = None
    """For a failure that may pass, the least seconds before another try."""


class ApiDoor(Door):
    """A door to an HTTP API. A subclass gives the URL, builds the request and reads the reply.

    Within one attempt it tries again without a part that the server refuses, and once more after
    a failure that may pass. It also detects a server that cuts the prompt without saying so.
    """

    variables: ClassVar[str]
    """The prefix of `…_BASE_URL` and `…_API_KEY`."""
    hosted_url: ClassVar[str]
    optional: ClassVar[dict[str, re.Pattern[str]]]
    """The parts of a request that we can do without, and the words in which each is refused."""

    def __init__(self, settings: DoorSettings, clock: Clock) -> None:
        super().__init__(settings, clock)
        self._client: httpx.AsyncClient | None = None
        self._refused: dict[str, set[str]] = {}
        """By model, the optional parts that it has refused."""
        self._is_cut_at: dict[tuple[str, int], bool] = {}
        """By model and count of tokens, whether that is its limit, or a count it always gives."""
        from_environment = os.environ.get(f"{self.variables}_BASE_URL", "").strip()
        self.base_url = (settings.base_url or from_environment or self.hosted_url).rstrip("/")
        self._is_hosted = self.base_url == self.hosted_url
        # The vendor's key goes to another address only if the vendor's own variable names it.
        is_vendors = settings.base_url is None or self._is_hosted
        self._key_name = settings.api_key_env or (f"{self.variables}_API_KEY" if is_vendors else "")

    def key(self) -> str:
        return os.environ.get(self._key_name, "").strip()

    def client(self) -> httpx.AsyncClient | None:
        """The pooled client, or None if the environment names a proxy that cannot be used."""
        if self._client is None:
            with suppress(ImportError, ValueError):
                self._client = new_client(self.base_url, limits=_LIMITS)
        return self._client

    def headers(self, key: str) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"} if key else {}

    @abstractmethod
    def url(self) -> str: ...

    @abstractmethod
    def request(self, prompt: Prompt, model: str, cap: int, without: set[str]) -> dict[str, Any]:
        """The request's body, for at most `cap` tokens and `without` these optional parts."""

    @abstractmethod
    def read(self, body: bytes) -> DoorResult:
        """Read a 200's body. May raise `msgspec.DecodeError`."""

    async def ask(self, prompt: Prompt, tier: Tier) -> DoorResult:
        key = self.key()
        if lack := self.lack(key):
            return DoorResult("unavailable", detail=lack)
        model = self.settings.models[tier]
        result = await self._answer(prompt, model, self.settings.max_tokens, key)
        count = 0 if self._is_hosted else result.input_tokens or 0
        if _may_be_cut(prompt, count) and await self._is_cut(prompt, model, count, key):
            return replace(result, outcome="error", text=None, detail=PROMPT_CUT, rejected=True)
        return result

    async def _is_cut(self, prompt: Prompt, model: str, count: int, key: str) -> bool:
        """Whether the server cut the prompt in silence, as Ollama does.

        A longer prompt then has the same count of tokens, and a short one has another.
        """
        if (model, count) not in self._is_cut_at:
            padded = replace(prompt, user=prompt.user + _PADDING)
            longer = await self._answer(padded, model, self.settings.max_tokens, key)
            if longer.input_tokens != count:
                return longer.input_tokens is None  # With no count, it may still be cut.
            short = await self._answer(replace(prompt, system="Hi.", user="{}"), model, 64, key)
            self._is_cut_at[model, count] = short.input_tokens != count
        return self._is_cut_at[model, count]

    async def _answer(self, prompt: Prompt, model: str, cap: int, key: str) -> DoorResult:
        refused, has_retried = self._refused.setdefault(model, set()), False
        suspected: set[str] = set()
        while True:
            without = refused | suspected
            request = self.request(prompt, model, cap, without)
            exchange = await self._exchange(prompt, request, key)
            if parts := self._parts_refused(exchange.refusal, prompt) - without:
                refused |= parts
            elif cap > _SMALL_CAP and exchange.refusal and exchange.refusal.may_blame_cap(cap):
                cap = _SMALL_CAP  # Not remembered, as a shorter prompt may leave room.
            elif is_malformed(exchange.result) and request != self.request(
                prompt, model, cap, without | {"bounds"}
            ):
                suspected = {"bounds"}  # Gemini refuses a schema's bounds without naming them.
            elif exchange.pause is None or exchange.pause > _LONGEST_PAUSE or has_retried:
                if exchange.result.outcome == "ok":
                    refused |= suspected
                return exchange.result
            else:
                has_retried = True
                # The server's recovery takes real time, even under a virtual clock.
                await anyio.sleep(max(exchange.pause, random.uniform(*_PAUSE_SECONDS)))

    def _parts_refused(self, refusal: Refusal | None, prompt: Prompt) -> set[str]:
        if refusal is None or not refusal.is_about_the_request:
            return set()
        return {part for part, words in self.optional.items() if refusal.says(words, prompt)}

    async def _exchange(self, prompt: Prompt, request: dict[str, Any], key: str) -> _Exchange:
        if self.settings.temperature is not None:
            request = request | {"temperature": self.settings.temperature}
        pause: float | None = None
        try:
            return await self._post(prompt, _merged(request, self.settings.extra_body), key)
        except httpx.ConnectError as error:
            detail = f"cannot connect to {self.base_url}"
            if is_caused_by(error, ssl.SSLError):
                detail += "; TLS failed, so check the scheme and the certificate"
            else:
                pause = 0
        except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
            detail, pause = f"the connection failed ({type(error).__name__})", 0
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            detail = "the reply is not this API's; check the base URL"
        return _Exchange(DoorResult("error", detail=detail), pause=pause)

    def lack(self, key: str) -> str | None:
        """What is missing or wrong in the settings, so that no request can be made."""
        if not is_base_url(self.base_url):
            return (
                f"{self.variables}_BASE_URL must be a valid http(s) URL, with no password or query"
            )
        if not key and (self._is_hosted or self.settings.api_key_env):
            return f"{self._key_name} is not set"
        if not (key.isascii() and key.isprintable()):
            return f"{self._key_name} holds characters that no key has"
        return None

    async def _post(self, prompt: Prompt, request: dict[str, Any], key: str) -> _Exchange:
        if (client := self.client()) is None:
            return _Exchange(DoorResult("error", detail=BAD_PROXY))
        headers = {"content-type": "application/json", **self.headers(key)}
        url, content = self.url(), msgspec.json.encode(request)
        async with client.stream("POST", url, content=content, headers=headers) as response:
            body = await read_body(response.aiter_bytes(), MAX_REPLY_BYTES)
        if body is None:
            return _Exchange(TOO_LONG)
        if refusal := Refusal.read(response.status_code, body):
            return self._failure(refusal, response.headers, prompt, key)
        return _Exchange(self.read(body))

    def _failure(
        self, refusal: Refusal, headers: httpx.Headers, prompt: Prompt, key: str
    ) -> _Exchange:
        status, retry_after = refusal.status, self._retry_after(headers)
        said = refusal.message.replace(key, "[the key]") if key else refusal.message
        result = replace(
            refusal.result(prompt, retry_after), server_text=one_line(redact(said), 400)
        )
        if status in (401, 403) and not key and not result.rejected:
            how = f"set {self._key_name}" if self._key_name else "set the door's `api_key_env`"
            result = replace(result, detail=f"HTTP {status}: no key was sent; {how}")
        pause = None
        if result.outcome == "rate_limited":
            pause = result.retry_after
        elif (status in (408, 409) or status >= 500) and not result.rejected:
            pause = retry_after or 0
        return _Exchange(
            result, refusal, None if headers.get("x-should-retry") == "false" else pause
        )

    def _retry_after(self, headers: httpx.Headers) -> float | None:
        for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
            with suppress(ValueError):
                if math.isfinite(seconds := float(headers.get(name, "")) * unit):
                    return max(0, seconds)
        with suppress(ValueError, OverflowError):
            moment = parsedate_to_datetime(headers.get("retry-after", ""))
            return max(0, moment.timestamp() - self.clock.now())
        return None

    async def aclose(self) -> None:
        if self._client:
            await self._client.aclose()


def _may_be_cut(prompt: Prompt, count: int) -> bool:
    """Whether the count is suspect: a cut prompt fills a context, or half of one, or nearly."""
    characters = sum(map(len, (prompt.system, *prompt.earlier, prompt.user)))
    is_round = not _CONTEXT_SIZES.isdisjoint(range(count - 3, count + 2))
    return is_round or _LEAST_CONTEXT <= count < characters / 5.5


def _with_bounds_in_words(schema: dict[str, Any], *, typed_enums: bool) -> dict[str, Any]:
    """The schema with its bounds moved into descriptions, for an API that takes no bounds.

    Each question's `interpret` copes with a reply past them.
    """
    convert = partial(_with_bounds_in_words, typed_enums=typed_enums)
    kept = {key: value for key, value in schema.items() if key not in _BOUNDS}
    if bounds := ", ".join(f"{key}: {schema[key]}" for key in _BOUNDS if key in schema):
        kept["description"] = f"{schema.get('description', '')} ({bounds})".strip()
    if "enum" in kept and not typed_enums:
        kept.pop("type", None)
    if "items" in kept:
        kept["items"] = convert(kept["items"])
    if "anyOf" in kept:
        kept["anyOf"] = [convert(choice) for choice in kept["anyOf"]]
    if "properties" in kept:
        kept["properties"] = {k: convert(v) for k, v in kept["properties"].items()}
    return kept


def _turns(prompt: Prompt) -> list[dict[str, str]]:
    texts = (*prompt.earlier, prompt.user)
    return [{"role": "assistant" if n % 2 else "user", "content": t} for n, t in enumerate(texts)]


def _merged(base: dict[str, Any], extra: dict[str, Any]) -> dict[str, Any]:
    """A deep merge, so that `output_config.effort` does not cost the schema beside it."""
    merged = dict(base)
    for key, value in extra.items():
        are_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merged(base[key], value) if are_tables else value
    return merged


# OpenAI


_OPENAI_HOSTS = ("api.openai.com", ".azure.com")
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
    """Chat completions, which Azure, Gemini, OpenRouter, Ollama and others also speak."""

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
            "messages": [{"role": "system", "content": prompt.system}, *_turns(prompt)],
        }
        # Other servers ignore or refuse OpenAI's newer fields, and its newer models the old one.
        host = urlsplit(self.base_url).hostname or ""
        is_new = host.endswith(_OPENAI_HOSTS) and not settings.legacy
        length = "max_completion_tokens" if is_new or "max_tokens" in without else "max_tokens"
        request[length] = cap
        if is_new and "store" not in without:
            request["store"] = False
        if settings.structured:
            name, schema = re.sub(r"[^A-Za-z0-9_-]", "_", prompt.name)[:64], prompt.schema
            if "bounds" in without:
                schema = _with_bounds_in_words(schema, typed_enums=True)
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


class _Embedding(Struct):
    embedding: list[float]
    index: int = 0


class _Embeddings(Struct):
    data: list[_Embedding]


class EmbeddingsDoor(OpenAIDoor):
    """A door whose prompt is a JSON list of texts, and whose answer is a JSON list of vectors."""

    def url(self) -> str:
        return f"{self.base_url}/embeddings"

    def request(self, prompt: Prompt, model: str, *without: object) -> dict[str, Any]:
        texts = msgspec.json.decode(prompt.user)
        return {"model": model, "input": texts, "encoding_format": "float"}

    def read(self, body: bytes) -> DoorResult:
        rows = sorted(msgspec.json.decode(body, type=_Embeddings).data, key=lambda row: row.index)
        return DoorResult("ok", msgspec.json.encode([row.embedding for row in rows]).decode())


# Anthropic


_ANTHROPIC_VERSION = "2026-10-21"
_WITHOUT_EFFORT = re.compile(r"claude-3|(?:haiku|sonnet)-4-5|(?:sonnet|opus)-4(?:-[01]|-\d{8}|$)")


class _AnthropicMessage(Struct):
    content: list[_Part]
    stop_reason: str | None = None
    usage: ClaudeUsage | None = None


class AnthropicDoor(ApiDoor):
    """The Messages API."""

    variables = "ANTHROPIC"
    hosted_url = "https://api.anthropic.com"
    optional: ClassVar = {"effort": re.compile("effort")}

    def url(self) -> str:
        return self.base_url.removesuffix("/v1") + "/v1/messages"

    def headers(self, key: str) -> dict[str, str]:
        return {**super().headers(key), "anthropic-version": _ANTHROPIC_VERSION}

    def request(self, prompt: Prompt, model: str, cap: int, without: set[str]) -> dict[str, Any]:
        request: dict[str, Any] = {
            "model": model,
            "max_tokens": cap,
            "system": prompt.system,
            "messages": _turns(prompt),
        }
        output: dict[str, Any] = {}
        if self.settings.structured:
            schema = _with_bounds_in_words(prompt.schema, typed_enums=False)  # As the SDK sends it.
            output["format"] = {"type": "json_schema", "schema": schema}
        # At its usual effort a model thinks for longer than a gate waits.
        if "effort" not in without and not _WITHOUT_EFFORT.search(model):
            output["effort"] = "low"
        return request | ({"output_config": output} if output else {})

    def read(self, body: bytes) -> DoorResult:
        message = msgspec.json.decode(body, type=_AnthropicMessage, strict=False)
        text = "".join(block.text or "" for block in message.content if block.type == "text")
        usage = message.usage or ClaudeUsage()
        return reply_result(text, flaw_of(message.stop_reason), *usage.counts())


API_DOORS: dict[str, type[ApiDoor]] = {"openai": OpenAIDoor, "anthropic": AnthropicDoor}
