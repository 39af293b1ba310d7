"""Everything under `/proxy`. It has its own keys, and speaks each client's API, errors included."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import cast

import anyio
from anyio.abc import TaskGroup
from msgspec import Struct
from msgspec.structs import replace
from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from instar_adapters.anyio._concurrency import task_group
from instar_adapters.instar import Instar
from instar_adapters.proxy._api import (
    Api,
    Json,
    ProxyError,
    decoded,
    described,
    encoded,
    object_at,
    text_at,
    texts_of,
)
from instar_adapters.proxy._area import ANTHROPIC, APIS, OPENAI
from instar_adapters.proxy._output import ClientStalled, Output, UpstreamError
from instar_adapters.proxy._relay import Relay
from instar_adapters.settings import ProxyKey
from instar_adapters.starlette._errors import HttpError, Statuses, as_http_error
from instar_adapters.starlette._inputs import read_bytes
from instar_proto.errors import StateError, StoreError, TooLarge, UsageError
from instar_proto.injected import Purpose, purpose_in
from instar_proto.internal import proxy
from instar_proto.internal.proxy import Served, as_sent, claim, link_of, rewritten_items
from instar_proto.message import Author, check_scopes, check_topic, optional_id
from instar_proto.text import digest, well_formed
from instar_proto.times import zone_named

_STATUSES: Statuses = {StoreError: 503, StateError: 503}
_LIVE = {"true": True, "1": True, "false": False, "0": False}
_RECORD_SECONDS = 10
_MODELS = re.compile(r"models(?:/[a-zA-Z0-9][\w.:@+-]*)*", re.ASCII)
_TOKEN_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_FORMATS = (("output_config", "format"), ("response_format", "json_schema"), ("text", "format"))
_OF_A_TITLE = {"title", "isNewTopic", "branch"}


class Proxy:
    """The ASGI app for `/proxy/TOPIC/...`."""

    def __init__(self, instar: Callable[[], Instar]) -> None:
        self._instar = instar

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with suppress(ClientStalled):
            async with task_group() as senders:
                await self._respond(Request(scope, receive), send, senders)

    async def _respond(self, request: Request, send: Send, senders: TaskGroup) -> None:
        topic, _, path = request.path_params["rest"].partition("/")
        # Some clients add /v1 to their base URL, and some expect it there.
        path = path.removeprefix("v1/").removeprefix("v1/")
        likely = ANTHROPIC if "anthropic-version" in request.headers else OPENAI
        api = next((api for api in APIS if path in (api.path, api.counting_path)), likely)
        output, instar = Output(api, send), None
        if request.scope.get("http_version") == "1.1":
            # Until the body is read: a server hangs up on an unread one, so the client is warned.
            output.extra_headers = [(b"connection", b"close")]
        try:
            instar = self._instar()
            output.give_up_after(instar.config.proxy.timeout, instar.driver.clock, senders)
            await _serve(instar, request, topic, path, api, output)
        except ClientStalled:
            raise
        except (ProxyError, UpstreamError) as error:
            await output.fail(error)
        except Exception as error:
            if instar and not isinstance(error, UsageError | HttpError):
                instar.driver.report("a proxied request", error)
            told = as_http_error(error, _STATUSES)
            await output.fail(ProxyError(told.status, str(told)))


async def _serve(
    instar: Instar, request: Request, topic: str, path: str, api: Api, output: Output
) -> None:
    driver, config, apis = instar.driver, instar.config, instar.proxy.apis
    if not apis:
        raise ProxyError(404, "the proxy is off; add [proxy.openai] or [proxy.anthropic]")
    secret, key = _key_of(instar, request)
    lists_models = request.method == "GET" and _MODELS.fullmatch(path)
    if lists_models and api not in apis:
        api = apis[0]
    is_post = request.method == "POST" and api in apis and path in (api.path, api.counting_path)
    if not (is_post or lists_models):
        paths = (path for each in apis for path in (each.path, each.counting_path) if path)
        posts = ", ".join(f"POST /v1/{path}" for path in paths)
        raise ProxyError(404, f"under /proxy/TOPIC there are only {posts} and GET /v1/models")
    origin = _origin(request, key, config.proxy.live)
    keys = config.proxy.keys.values()
    if objection := key.objection(check_topic(topic), origin.sender, origin.scopes, keys):
        raise ProxyError(403, objection)

    with instar.proxy.using(api) as upstream:
        data = await read_bytes(instar, request, config.proxy.max_body_bytes)
        output.extra_headers = []
        post = partial(
            upstream.send, path, headers=request.headers, query=request.url.query, secret=secret
        )

        async def pass_on(data: bytes | None) -> None:
            async with post(data) as response:
                await output.end(await response.read(), response.status, response.headers)

        # No model writes anything. But signed thinking is refused without the notes before it.
        if path != api.path and not (is_post and b'"signature"' in data):
            await pass_on(data if is_post else None)
            return
        body = await _body(instar, api, topic, data)
        asked = _for_the_core(instar, api, body, request.headers, topic, origin)
        if path != api.path:
            asked = replace(asked, purpose="side", is_gated=False)
        elif asked.purpose == "side":
            # Whoever holds a limited key could forge the structure too.
            asked = replace(asked, is_gated=key in keys)
        await _require_allowed(instar, api, body, asked, key)
        if previous := api.previous_id(body):
            asked = replace(asked, continues=await driver.run(link_of(topic, previous)))
        # A client that leaves cancels only what follows, so its message is never lost.
        received = await driver.run(proxy.receive_request(driver.assembly, config, asked))
        if path != api.path:
            await pass_on(encoded(api.masked_and_noted(body, await driver.run(as_sent(received)))))
            return
        relay = Relay(api, body, asked.continues, post, output, driver.clock)
        answer = proxy.Answer(
            driver.assembly, config, received, config.proxy.max_redrafts, live=origin.live
        )
        if served := await _while_connected(instar, request, relay, answer):
            if served.error is not None:
                raise ProxyError(422, served.error)
            if relay.link:
                await driver.run(answer.keep(relay.link, sorted(relay.finished_items)))
            await relay.finish()


async def _body(instar: Instar, api: Api, topic: str, data: bytes) -> Json:
    if (body := decoded(data)) is None:
        raise UsageError("the body must be a JSON object")
    body = api.normalised(body)
    named = api.references(body)
    if named and (rewritten := await instar.driver.run(rewritten_items(topic, named))):
        return api.corrected(body, rewritten)
    return body


async def _require_allowed(
    instar: Instar, api: Api, body: Json, asked: proxy.Request, key: ProxyKey
) -> None:
    """Refuse words that would pass the permission gate unread, and another key's topic."""
    config, roles, topic = instar.config, instar.config.permissions, asked.topic
    is_judged = roles.enforces and roles.users.get(asked.sender or "") not in roles.floor_roles
    if is_judged and (place := api.unreadable(body)):
        raise UsageError(f"{place} holds text in a form that the permission gate cannot read")
    if key.must_have_begun(topic):
        name = next(name for name, each in config.proxy.keys.items() if each is key)
        if not await instar.driver.run(claim(config, topic, name)):
            raise ProxyError(403, f"this key may not use the topic {topic}: it did not begin it")


async def _while_connected(
    instar: Instar, request: Request, relay: Relay, answer: proxy.Answer
) -> Served | None:
    """Run the answer. If the client leaves first, record what it got, and give None."""
    served = None

    async def watch(scope: anyio.CancelScope) -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        scope.cancel()

    try:
        async with task_group() as group, relay.running() as handlers:
            group.start_soon(watch, group.cancel_scope)
            served = await instar.driver.run(answer.run(), handlers)
            group.cancel_scope.cancel()
    except TooLarge as error:  # A 413 would have the client shorten its history for nothing.
        raise ProxyError(502, f"the upstream's reply cannot be checked: {error}") from None
    finally:
        if served is None and (sent := relay.sent()):
            with anyio.move_on_after(_RECORD_SECONDS, shield=True), suppress(StateError):
                await instar.driver.run(answer.cut_short(sent))
    return served


# What a request says of itself


def _key_of(instar: Instar, request: Request) -> tuple[str, ProxyKey]:
    scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
    for secret in (request.headers.get("x-api-key", ""), bearer * (scheme.lower() == "bearer")):
        if key := instar.proxy.key(secret.strip()):
            return secret.strip(), key
    raise ProxyError(401, "the API key must be one of this proxy's own, such as INSTAR_PROXY_KEY")


class _Origin(Struct, frozen=True):
    """A request's `X-Instar-` headers."""

    sender: str | None
    scopes: tuple[str, ...]
    author: Author
    time_zone: str | None
    live: bool


def _origin(request: Request, key: ProxyKey, is_live_by_default: bool) -> _Origin:
    def header(name: str) -> str:
        try:
            return ",".join(request.headers.getlist(name)).encode("latin-1").decode().strip()
        except UnicodeError:
            raise UsageError(f"{name} must be UTF-8") from None

    if len(request.headers.getlist("X-Instar-Sender")) > 1:
        raise UsageError("X-Instar-Sender must be given once")
    sender = header("X-Instar-Sender") or key.only_sender
    scopes = [scope.strip() for scope in header("X-Instar-Scopes").split(",") if scope.strip()]
    author = header("X-Instar-Author").lower() or "user"
    if author not in ("user", "system"):
        raise UsageError("X-Instar-Author must be user or system")
    sender = optional_id(sender, "X-Instar-Sender")
    checked_scopes = check_scopes(scopes)
    zone_named(zone := request.headers.get("X-Instar-Time-Zone") or None)
    live = _LIVE.get(request.headers.get("X-Instar-Live", str(is_live_by_default)).lower())
    if live is None:
        raise UsageError("X-Instar-Live must be true or false")
    return _Origin(sender, checked_scopes, cast("Author", author), zone, live)


def _for_the_core(
    instar: Instar, api: Api, body: Json, headers: Mapping[str, str], topic: str, origin: _Origin
) -> proxy.Request:
    entries, tools = api.entries(body), api.tools(body)
    is_lone = not (tools or any(entry.role == "agent" for entry in entries))
    return proxy.Request(
        topic,
        entries,
        origin.sender,
        origin.scopes,
        instar.config.proxy.channel,
        origin.author,
        streams=bool(body.get("stream")),
        offers_tools=bool(tools),
        descriptions=described(tools),
        time_zone=origin.time_zone,
        purpose=_purpose(headers, body, is_lone=is_lone),
        is_structured=api.is_structured(body),
        session=_session(headers, body, entries[0].texts if entries else ()),
    )


def _purpose(headers: Mapping[str, str], body: Json, *, is_lone: bool) -> Purpose:
    """What a request is for, by its structure. One that `is_lone` has no tools and no replies."""
    # A schema alone marks nothing: a program may want its user answered in JSON.
    formats = [object_at(object_at(body, outer), inner) for outer, inner in _FORMATS]
    formats.append(object_at(body, "output_format"))
    keys = {key for each in formats for key in object_at(object_at(each, "schema"), "properties")}
    limits = [body[name] for name in _TOKEN_LIMITS if body.get(name) is not None]
    is_count = limits and all(limit in (0, 1) for limit in limits)
    if is_count or (is_lone and "title" in keys and keys <= _OF_A_TITLE):
        return "side"
    # Claude Code sends one header as the first line of its system prompt.
    system = texts_of(body.get("system")) or ("",)
    first, _, value = system[0][:1000].partition("\n")[0].partition(":")
    return purpose_in(lambda name: headers.get(name) or (value if name == first else None))


def _session(headers: Mapping[str, str], body: Json, opening: tuple[str, ...]) -> str:
    """A digest of the session's ids or, if it has none, of its system prompt and first message."""
    named = [value for name, value in headers.items() if name.endswith(("session-id", "agent-id"))]
    named += [text_at(body, "prompt_cache_key"), text_at(object_at(body, "metadata"), "user_id")]
    prompt = [*texts_of(body.get("system") or body.get("instructions")), *opening]
    return digest(well_formed("".join(sorted(named)) or "".join(prompt)))
