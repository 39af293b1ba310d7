"""Where a hook's answers come from: the interface, and a running service behind it."""

import json
import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol

from instar_proto.message import Message

LIFE_SECONDS = 150
"""A worker is ended after this long."""


class Source(Protocol):
    """One topic. The dicts are the bodies of the HTTP routes."""

    def opened(self) -> AbstractContextManager[object]: ...

    def note(self, wanted: dict[str, Any]) -> tuple[str, bool]:
        """The session's next note, and whether the one after may build on it."""

    def check(self, call: dict[str, Any]) -> Any: ...

    def review(self, answer: str, channel: str, session: str | None) -> Any: ...

    def record(self, result: dict[str, Any]) -> None: ...

    def capture(self, message: Message | None, on_stored: Callable[[], None]) -> None:
        """Store a message, and see that it and any earlier ones are read."""


class Remote:
    def __init__(self, url: str, topic: str, scopes: list[str] | None) -> None:
        # Importing httpx would take longer than all the rest.
        from urllib import request

        self._urllib, self._url = request, f"{url.rstrip('/')}/topic-intent/{topic}"
        self._shared = {"scopes": scopes} if scopes else {}

    def opened(self) -> AbstractContextManager[object]:
        return nullcontext()

    def note(self, wanted: dict[str, Any]) -> tuple[str, bool]:
        return self._post("session/note", wanted)["note"], True

    def check(self, call: dict[str, Any]) -> Any:
        return self._post("session/call", call)

    def review(self, answer: str, channel: str, session: str | None) -> Any:
        return self._post("review", {"draftText": answer, "channel": channel, "session": session})

    def record(self, result: dict[str, Any]) -> None:
        self._post("session/result", result)

    def capture(self, message: Message | None, on_stored: Callable[[], None]) -> None:
        if message:
            body = {"author": message.author, "text": message.text, "messageId": message.id}
            self._post("messages", body | {"sender": message.sender})

    def _post(self, path: str, body: dict[str, Any]) -> Any:
        data, headers = json.dumps(body | self._shared), {"Content-Type": "application/json"}
        request = self._urllib.Request(f"{self._url}/{path}", data.encode(), headers)
        if token := os.environ.get("INSTAR_TOKEN", "").strip():
            request.add_unredirected_header("Authorization", f"Bearer {token}")
        with self._urllib.urlopen(request) as response:
            return json.load(response)
