"""What the adapters that speak HTTP share. httpx is slow to import, so it loads at first use."""

import json
from collections.abc import AsyncIterable, Mapping
from ipaddress import ip_address
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

if TYPE_CHECKING:
    import httpx

T = TypeVar("T")


def new_client(
    url: str, headers: Mapping[str, str] | None = None, **pool_options: Any
) -> "httpx.AsyncClient":
    """A client for the server at `url`, with no timeout of its own.

    Its replies swell at most as far as one round of gzip allows.
    """
    import httpx

    async def check_packing(response: httpx.Response) -> None:
        # httpx unpacks a whole chunk before a caller can count it.
        packing = response.headers.get("content-encoding", "").lower()
        if "," in packing or packing in ("br", "zstd"):
            raise httpx.DecodingError("the reply is packed in a way that was not asked for")

    # What is meant for this machine must not leave it by the environment's proxy.
    direct = httpx.AsyncHTTPTransport(**pool_options) if _is_local(httpx.URL(url).host) else None
    return httpx.AsyncClient(
        headers={"accept-encoding": "gzip, deflate", **(headers or {})},
        timeout=None,
        event_hooks={"response": [check_packing]},
        transport=direct,
        **pool_options,
    )


def _is_local(host: str) -> bool:
    try:
        address = ip_address(host)
    except ValueError:
        return host == "localhost"
    return address.is_loopback or address.is_unspecified


async def read_body(chunks: AsyncIterable[bytes], limit: int) -> bytes | None:
    """A whole body, or None as soon as it is over `limit` bytes."""
    body = bytearray()
    async for chunk in chunks:
        body += chunk
        if len(body) > limit:
            return None
    return bytes(body)


def decode_body(body: bytes, shape: type[T]) -> T:
    """Decode JSON with its broken characters replaced, or raise `ValueError`.

    Alone, msgspec refuses a whole batch of messages for half an emoji.
    """
    try:
        document = json.loads(body.decode(errors="replace"))
        mended = json.dumps(document, ensure_ascii=False).encode(errors="replace")
        return msgspec.json.decode(mended, type=shape)
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None


def is_caused_by(error: BaseException | None, kind: type[BaseException]) -> bool:
    """Whether an error of this kind lies under one of httpx's."""
    while error is not None and not isinstance(error, kind):
        error = error.__cause__ or error.__context__
    return error is not None
