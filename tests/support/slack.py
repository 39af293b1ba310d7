"""Slack on loopback: its Web API, and the signed events that it posts to a bot's webhook.

Call `slack.connect(app or URL)`, and then `await slack.say("hello")`.
"""

import hashlib
import hmac
import itertools
import json
from contextlib import asynccontextmanager
from dataclasses import dataclass

import httpx
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from instar_proto.sim._host import START
from tests.support.loopback import serving
from tests.support.telegram import FakeChat

TOKEN = "xoxb-test-only-token-of-the-fake-slack"
SIGNING_SECRET = "test-only-signing-secret"
BOT = "U0BOT"
USER = "U0ADA"
DIRECT = "D0ADA"
CHANNEL = "C0TEAM"


@dataclass
class Sent:
    ts: str
    channel: str
    thread: str | None
    text: str
    blocks: list | None


class FakeSlack(FakeChat):
    def __init__(self):
        super().__init__()
        self.now = lambda: START
        """Dates and signs the events."""
        self.failures = []
        """Responses to give to the next posts of a message."""
        self.profiles = {}
        """By user id: a profile, or the response to give in its place."""
        self._said = []
        self._ids = itertools.count(1)
        self.app = Starlette(routes=[Route("/{method}", self._serve, methods=["POST"])])

    def connect(self, webhook):
        is_url = isinstance(webhook, str)
        self._webhook_url = webhook if is_url else "http://127.0.0.1/slack"
        self._transport = None if is_url else httpx.ASGITransport(webhook)

    def message(self, text, *, user=USER, channel=DIRECT, **more):
        message = {"type": "message", "channel": channel, "user": user, "text": text}
        return message | {"ts": self._ts()} | more

    async def say(self, text, **where):
        """As in Slack, a mention in a channel arrives as two events."""
        message = self.message(text, **where)
        self._said.append(message)
        await self.emit(message)
        if f"<@{BOT}>" in text and message["channel"] != DIRECT:
            await self.emit(message | {"type": "app_mention"})
        return message

    async def change(self, message, **changes):
        await self._revise("message_changed", message, message=message | changes)

    async def delete(self, message):
        await self._revise("message_deleted", message, deleted_ts=message["ts"])

    async def emit(self, event):
        response = await self.post(self.envelope(event))
        assert response.status_code == 200, response.text

    def envelope(self, event):
        event_id = f"Ev{next(self._ids)}"
        return {"type": "event_callback", "team_id": "T0", "event_id": event_id, "event": event}

    async def post(self, body, *, secret=SIGNING_SECRET, age=0, headers=None):
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        timestamp = str(int(self.now() - age))
        digest = hmac.new(secret.encode(), f"v0:{timestamp}:".encode() + content, hashlib.sha256)
        signed = {
            "X-Slack-Request-Timestamp": timestamp,
            "X-Slack-Signature": f"v0={digest.hexdigest()}",
        }
        async with httpx.AsyncClient(transport=self._transport, timeout=30) as client:
            headers = signed | (headers or {})
            return await client.post(self._webhook_url, content=content, headers=headers)

    async def _revise(self, subtype, previous, **more):
        event = {"type": "message", "subtype": subtype, "channel": previous["channel"]}
        await self.emit(event | {"ts": self._ts(), "previous_message": previous} | more)

    def _ts(self):
        return f"{int(self.now())}.{next(self._ids) * 100:06}"

    async def _serve(self, request):
        method, arguments = request.path_params["method"], await request.json()
        self.calls.append((method, arguments))
        try:
            if request.headers.get("authorization") != f"Bearer {TOKEN}":
                return refusal("invalid_auth")
            if method == "auth.test":
                return JSONResponse({"ok": True, "user": "instar", "user_id": BOT})
            if method == "users.info":  # It reads no JSON body.
                found = self.profiles.get(request.query_params.get("user"))
                if isinstance(found, dict):
                    return JSONResponse({"ok": True, "user": {"profile": found}})
                return found or refusal("user_not_found")
            if method == "conversations.replies":
                return JSONResponse({"ok": True, "messages": self._thread(**request.query_params)})
            if method != "chat.postMessage":
                return refusal("unknown_method")
            return self.failures.pop(0) if self.failures else self._post_message(**arguments)
        finally:
            self._notify()

    def _thread(self, channel, ts, limit):
        ours = [{"ts": s.ts, "thread_ts": s.thread, "user": BOT, "text": s.text} for s in self.sent]
        found = [m for m in (*ours, *self._said) if ts in (m["ts"], m.get("thread_ts"))]
        return sorted(found, key=lambda message: message["ts"])[: int(limit)]

    def _post_message(self, channel, text, thread_ts=None, blocks=None, **options):
        if channel[0] not in "CDGU":
            return refusal("channel_not_found")
        if not text:
            return refusal("no_text")
        self.sent.append(Sent(self._ts(), channel, thread_ts, text[:40_000], blocks))
        return JSONResponse({"ok": True, "channel": channel, "ts": self.sent[-1].ts})


def refusal(error, status=200, headers=None):
    return JSONResponse({"ok": False, "error": error}, status, headers)


@asynccontextmanager
async def fake_slack(monkeypatch):
    """Serves the fake, and puts its secrets in the environment."""
    monkeypatch.setenv("SLACK_BOT_TOKEN", TOKEN)
    monkeypatch.setenv("SLACK_SIGNING_SECRET", SIGNING_SECRET)
    slack = FakeSlack()
    async with serving(slack.app) as slack.url:
        yield slack
