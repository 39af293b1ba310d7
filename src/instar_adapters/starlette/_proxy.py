"""Everything under `/proxy`. It has its own keys, and speaks each client's API, errors included."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import cast

import anyio
from anyio.abc import TaskGroup
from msgspec.structs import replace
from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from instar_adapters.anyio._concurrency import task_group
from instar_adapters.instar import Instar
from instar_adapters.proxy._api import Api, ProxyError, decoded, described, encoded
from instar_adapters.proxy._area import ANTHROPIC, APIS, OPENAI
from instar_adapters.proxy._output import ClientStalled, Output, UpstreamError
from instar_adapters.proxy._purpose import purpose_of, session_of
from instar_adapters.proxy._relay import Relay
from instar_adapters.settings.proxy import ProxyKey
from instar_adapters.starlette._errors import HttpError, Statuses, as_http_error
from instar_adapters.starlette._inputs import read_bytes
from instar_proto import proxy
from instar_proto.errors import StateError, StoreError, TooLarge, UsageError
from instar_proto.internal.proxy import Served, as_sent, claim, link_of, rewritten_items
from instar_proto.message import Author, check_id, check_scopes, check_topic
from instar_proto.times import zone_named

_STATUSES: Statuses = {StoreError: 503, StateError: 503}
_LIVE = {"true": True, "1": True, "false": False, "0": False}
_RECORD_SECONDS = 10
_MODELS = re.compile(r"models(?:/[a-zA-Z0-9][\w.:@+-]*)*", re.ASCII)


class Proxy:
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
        served = ", ".join(f"POST /v1/{path}" for path in paths)
        raise ProxyError(404, f"under /proxy/TOPIC there are only {served} and GET /v1/models")
    sender, scopes, author = _origin(request, key)
    zone_named(zone := request.headers.get("X-Instar-Time-Zone") or None)
    live = _LIVE.get(request.headers.get("X-Instar-Live", str(config.proxy.live)).lower())
    if live is None:
        raise UsageError("X-Instar-Live must be true or false")
    if objection := key.objection(check_topic(topic), sender, scopes, config.proxy.keys.values()):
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
        if (body := decoded(data)) is None:
            raise UsageError("the body must be a JSON object")
        body = api.normalised(body)
        named = api.references(body)
        if named and (rewritten := await driver.run(rewritten_items(topic, named))):
            body = api.corrected(body, rewritten)
        tools = api.tools(body)
        how = (
            config.proxy.channel,
            author,
            bool(body.get("stream")),
            bool(tools),
            described(tools),
            zone,
        )
        asked = proxy.Request(topic, api.entries(body), sender, scopes, *how)
        purpose = purpose_of(request.headers, body, asked) if path == api.path else "side"
        # Whoever holds a limited key could forge the structure too.
        is_gated = purpose != "side" or (path == api.path and key in config.proxy.keys.values())
        asked = replace(asked, purpose=purpose, is_gated=is_gated)
        asked = replace(asked, is_structured=api.is_structured(body))
        roles = config.permissions
        is_judged = roles.enforces and roles.users.get(sender or "") not in roles.floor_roles
        if is_judged and (place := api.unreadable(body)):
            raise UsageError(f"{place} holds text in a form that the permission gate cannot read")
        asked = replace(asked, session=session_of(request.headers, body, asked))
        if key.must_have_begun(topic):
            name = next(name for name, each in config.proxy.keys.items() if each is key)
            if not await driver.run(claim(config, topic, name)):
                raise ProxyError(
                    403, f"this key may not use the topic {topic}: it did not begin it"
                )
        if previous := api.previous_id(body):
            asked = replace(asked, continues=await driver.run(link_of(topic, previous)))
        # A client that leaves cancels only what follows, so its message is never lost.
        heard = await driver.run(proxy.hear(driver.assembly, config, asked))
        if path != api.path:
            await pass_on(encoded(api.changed(body, await driver.run(as_sent(heard)))))
            return
        relay = Relay(api, body, asked.continues, post, output, driver.clock)
        answer = proxy.Answer(driver.assembly, config, heard, config.proxy.max_redrafts, live=live)
        if served_as := await _while_connected(instar, request, relay, answer):
            if served_as.error is not None:
                raise ProxyError(422, served_as.error)
            if relay.link:
                await driver.run(answer.keep(relay.link, sorted(relay.finished_items)))
            await relay.finish()


async def _while_connected(
    instar: Instar, request: Request, relay: Relay, answer: proxy.Answer
) -> Served | None:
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


def _key_of(instar: Instar, request: Request) -> tuple[str, ProxyKey]:
    scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
    for secret in (request.headers.get("x-api-key", ""), bearer * (scheme.lower() == "bearer")):
        if key := instar.proxy.key(secret.strip()):
            return secret.strip(), key
    raise ProxyError(401, "the API key must be one of this proxy's own, such as INSTAR_PROXY_KEY")


def _origin(request: Request, key: ProxyKey) -> tuple[str | None, tuple[str, ...], Author]:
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
    checked = None if sender is None else check_id(sender, "X-Instar-Sender")
    return checked, check_scopes(scopes), cast("Author", author)
