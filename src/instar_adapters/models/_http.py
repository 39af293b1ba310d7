"""What the HTTP doors share: one pooled client, keys, reading refusals, and trying again."""

import math
import os
import random
import re
import ssl
from abc import abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import partial
from ipaddress import ip_address
from typing import Any, ClassVar, Self

import anyio
import httpx
import msgspec
from msgspec import Struct
from msgspec.structs import replace

from instar_adapters.anyio import Clock
from instar_adapters.models._door import MAX_REPLY_BYTES, PROMPT_CUT, TOO_LONG, Door
from instar_proto.internal.routing import DoorSettings, Tier, is_base_url
from instar_proto.questions import Prompt
from instar_proto.routing import DoorResult
from instar_proto.text import one_line, redact

# Refusals
#
# Compatible servers refuse in many shapes, and their words may quote the prompt or the key. So the
# cause is given in our own, and words that are also in the prompt prove nothing.


_USUAL_HINT = 30.0
_MAX_CHARACTERS = 2000
_CODE_KEYS = ("type", "code", "status", "error_code", "error_type")

_SPENT_CODES = re.compile(r"insufficient_quota|billing_|spend_limit|usage_limit|credit_balance")
_SPENT = re.compile(r"specified (?:workspace )?api usage limits|credit balance is too low")
_TOO_LONG_CODES = re.compile(r"exceed_context_size|context_length_exceeded|request_too_large")
_TOO_LONG = re.compile(
    r"prompt is too long|maximum context length|exceeds? the (?:available )?context"
    r"|input token count .{0,20}exceeds"
)
_FILTERED_CODES = re.compile(r"content_filter|content_policy|invalid_prompt")
_FILTERED = re.compile(r"content management policy|requires moderation|input was flagged")
_SETTINGS_AT_FAULT = {
    re.compile(r"api[ _]key (?:not valid|expired)|valid api key"): "the key was refused",
    re.compile(r"max_(?:completion_)?tokens"): "it refuses this `max_tokens`; lower it",
    re.compile(r"temperature"): "it refuses this `temperature`; leave it out",
    re.compile(r"response_format|json_schema|output_config\.format"): (
        "it refuses the reply's schema; set the door's `structured` to false"
    ),
}
_CAUSES = {
    **dict.fromkeys((301, 302, 303, 307, 308), "it redirects; check the base URL"),
    **dict.fromkeys((400, 422), "the request was refused; `instar-proto doctor` shows why"),
    401: "the key was refused",
    403: "the key may not use this model",
    404: "no such model or path; check the model id and the base URL",
    **dict.fromkeys((503, 529), "the service is overloaded or starting"),
}


class Refusal(Struct, frozen=True):
    status: int
    codes: str
    message: str

    @classmethod
    def read(cls, status: int, body: bytes) -> Self | None:
        """The error in a response. A gateway that has begun a 200 puts its error in the body."""
        is_success = 200 <= status < 300
        try:
            document = _first(msgspec.json.decode(body))
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            document = body[:_MAX_CHARACTERS].decode(errors="replace")
        error = _part(document, "error") or _part(_first(_part(document, "choices")), "error")
        if is_success and not error:
            return None
        error = error or document
        parts = (error, _part(error, "details"), _part(error, "metadata"))
        codes = [str(code) for part in parts for key in _CODE_KEYS if (code := _part(part, key))]
        if is_success:
            status = next((int(code) for code in codes if re.fullmatch("[45][0-9]{2}", code)), 502)
        said = (_part(error, "message") or _part(error, "detail") or error, _part(parts[2], "raw"))
        message = " ".join(str(part) for part in said if part)
        return cls(status, " ".join(codes).lower(), message[:_MAX_CHARACTERS])

    def says(self, words: re.Pattern[str], prompt: Prompt) -> bool:
        sent = prompt.user.lower()
        return any(found not in sent for found in words.findall(self.message.lower()))

    @property
    def is_about_the_request(self) -> bool:
        return self.status in (400, 403, 413, 422)

    def may_blame_cap(self, cap: int) -> bool:
        """Whether the refusal may be about the output cap.

        Some servers count the output cap against the context, and some limit the cap itself.
        """
        named = re.search(rf"\b{cap}\b|max_(?:completion_)?tokens", self.message)
        return self.is_about_the_request and named is not None

    def result(self, prompt: Prompt, hint: float | None) -> DoorResult:
        def failure(cause: str, *, rejected: bool = False) -> DoorResult:
            return DoorResult("error", detail=f"HTTP {self.status}: {cause}", rejected=rejected)

        def limit(cause: str, seconds: float | None) -> DoorResult:
            return DoorResult("rate_limited", None, seconds, detail=f"HTTP {self.status}: {cause}")

        is_spent = self.is_about_the_request and self.says(_SPENT, prompt)
        if is_spent or self.status == 402 or _SPENT_CODES.search(self.codes):
            return limit("the account has no credit, or has reached its spend limit", hint)
        if self.status == 429:
            return limit("rate limited", _USUAL_HINT if hint is None else hint)
        too_long = failure("the prompt does not fit the model's context", rejected=True)
        if self.status == 413 or _TOO_LONG_CODES.search(self.codes):
            return too_long
        if self.is_about_the_request:
            if _FILTERED_CODES.search(self.codes) or self.says(_FILTERED, prompt):
                return failure("a content filter stopped the prompt", rejected=True)
            for words, cause in _SETTINGS_AT_FAULT.items():
                if self.says(words, prompt):
                    return failure(cause)
            if self.says(_TOO_LONG, prompt):
                return too_long
        return failure(_CAUSES.get(self.status, "the service failed"))


def _part(value: Any, key: str) -> Any:
    return value.get(key) if isinstance(value, dict) else None


def _first(value: Any) -> Any:
    return value[0] if isinstance(value, list) and value else value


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
    result: DoorResult
    refusal: Refusal | None = None
    pause: float | None = None
    """For a failure that may pass, the least seconds before another try."""


class ApiDoor(Door):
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
        """For a model's count of tokens that does not grow: whether it is a limit, or made up."""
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
            # Text for a model on this machine must not leave it by the environment's proxy.
            direct = httpx.AsyncHTTPTransport(limits=_LIMITS) if is_local(self.base_url) else None
            with suppress(ImportError, ValueError):
                self._client = new_client(limits=_LIMITS, transport=direct)
        return self._client

    def headers(self, key: str) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"} if key else {}

    @abstractmethod
    def url(self) -> str: ...

    @abstractmethod
    def request(
        self, prompt: Prompt, model: str, cap: int, without: set[str]
    ) -> dict[str, Any]: ...

    @abstractmethod
    def read(self, body: bytes) -> DoorResult:
        """A 200's body. May raise `msgspec.DecodeError`."""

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
        """Ollama cuts a prompt in silence. A longer one then has the same count of tokens."""
        if (model, count) not in self._is_cut_at:
            padded = replace(prompt, user=prompt.user + _PADDING)
            longer = await self._answer(padded, model, self.settings.max_tokens, key)
            if longer.input_tokens != count:
                return longer.input_tokens is None  # With no count, the doubt stands.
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
            if _is_tls(error):
                detail += "; TLS failed, so check the scheme and the certificate"
            else:
                pause = 0
        except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
            detail, pause = f"the connection failed ({type(error).__name__})", 0
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            detail = "the reply is not this API's; check the base URL"
        return _Exchange(DoorResult("error", detail=detail), pause=pause)

    def lack(self, key: str) -> str | None:
        """Why no request can be made."""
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
        body = bytearray()
        async with client.stream("POST", url, content=content, headers=headers) as response:
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) > MAX_REPLY_BYTES:
                    return _Exchange(TOO_LONG)
        if refusal := Refusal.read(response.status_code, bytes(body)):
            return self._failure(refusal, response.headers, prompt, key)
        return _Exchange(self.read(bytes(body)))

    def _failure(
        self, refusal: Refusal, headers: httpx.Headers, prompt: Prompt, key: str
    ) -> _Exchange:
        status, hint = refusal.status, self._hint(headers)
        said = refusal.message.replace(key, "[the key]") if key else refusal.message
        result = replace(refusal.result(prompt, hint), server_text=one_line(redact(said), 400))
        if status in (401, 403) and not key and not result.rejected:
            how = f"set {self._key_name}" if self._key_name else "set the door's `api_key_env`"
            result = replace(result, detail=f"HTTP {status}: no key was sent; {how}")
        pause = None
        if result.outcome == "rate_limited":
            pause = result.retry_after
        elif (status in (408, 409) or status >= 500) and not result.rejected:
            pause = hint or 0
        return _Exchange(
            result, refusal, None if headers.get("x-should-retry") == "false" else pause
        )

    def _hint(self, headers: httpx.Headers) -> float | None:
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


def is_malformed(result: DoorResult) -> bool:
    """Whether the server found fault with the request, and not with its text or the account."""
    is_fault = result.outcome == "error" and not result.rejected
    return is_fault and (result.detail or "").startswith(("HTTP 400", "HTTP 422"))


def _may_be_cut(prompt: Prompt, count: int) -> bool:
    """A cut prompt fills a context, or half of one, to within a few tokens."""
    characters = sum(map(len, (prompt.system, *prompt.earlier, prompt.user)))
    is_round = not _CONTEXT_SIZES.isdisjoint(range(count - 3, count + 2))
    return is_round or _LEAST_CONTEXT <= count < characters / 5.5


def with_bounds_in_words(schema: dict[str, Any], *, typed_enums: bool) -> dict[str, Any]:
    """The schema with its bounds moved into descriptions, for an API that takes no bounds.

    Each question's `interpret` copes with a reply past them.
    """
    convert = partial(with_bounds_in_words, typed_enums=typed_enums)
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


def turns_of(prompt: Prompt) -> list[dict[str, str]]:
    texts = (*prompt.earlier, prompt.user)
    return [{"role": "assistant" if n % 2 else "user", "content": t} for n, t in enumerate(texts)]


def new_client(headers: Mapping[str, str] | None = None, **options: Any) -> httpx.AsyncClient:
    """A client with no timeout, whose replies swell at most as far as one round of gzip allows."""

    async def check_packing(response: httpx.Response) -> None:
        # httpx unpacks a whole chunk before a caller can count it.
        packing = response.headers.get("content-encoding", "").lower()
        if "," in packing or packing in ("br", "zstd"):
            raise httpx.DecodingError("the reply is packed in a way that was not asked for")

    return httpx.AsyncClient(
        headers={"accept-encoding": "gzip, deflate", **(headers or {})},
        timeout=None,
        event_hooks={"response": [check_packing]},
        **options,
    )


def is_local(url: str) -> bool:
    host = httpx.URL(url).host
    try:
        address = ip_address(host)
    except ValueError:
        return host == "localhost"
    return address.is_loopback or address.is_unspecified


def _is_tls(error: BaseException | None) -> bool:
    while error is not None and not isinstance(error, ssl.SSLError):
        error = error.__cause__ or error.__context__
    return error is not None


def _merged(base: dict[str, Any], extra: dict[str, Any]) -> dict[str, Any]:
    """Tables merge, so that `output_config.effort` does not cost the schema beside it."""
    merged = dict(base)
    for key, value in extra.items():
        are_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merged(base[key], value) if are_tables else value
    return merged
