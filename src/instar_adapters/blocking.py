"""Instar for code with no event loop: scripts, Flask and Django."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping
from concurrent.futures import CancelledError, Future
from contextlib import ExitStack, contextmanager
from functools import partial, wraps
from inspect import isawaitable, iscoroutinefunction
from queue import SimpleQueue
from typing import Any, Concatenate, ParamSpec, Self, TypeAlias, TypeVar, Unpack

import anyio
from anyio.from_thread import start_blocking_portal
from msgspec.structs import replace

from instar_adapters._area import Area
from instar_adapters._tools import ToolOptions
from instar_adapters._turn import CURRENT_TURN, Agent, OpenTurn, Stream, Writer, carrying
from instar_adapters.anyio._concurrency import Outcome
from instar_adapters.instar import Instar
from instar_adapters.stores import Store
from instar_proto.conversation import Turn, TurnContext
from instar_proto.errors import StateError
from instar_proto.machine import Notice
from instar_proto.message import check_text

P = ParamSpec("P")
T = TypeVar("T")

_OnThisThread: TypeAlias = Callable[..., Awaitable[Any]]


def _blocking(
    method: Callable[Concatenate[Instar, P], Awaitable[T]],
) -> Callable[Concatenate["BlockingInstar", P], T]:
    @wraps(method)
    def call(self: "BlockingInstar", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self.call(partial(method, self.instar, *args, **kwargs))

    return call


class BlockingInstar:
    """`Instar` on a thread of its own, with blocking methods that any thread may call.

    It takes the arguments of `Instar.open`, but `on_notice`, `model` and `embed` may
    block. Areas block too: `instar.topics.refs("launch")`. Create it after a server has forked.
    """

    def __init__(
        self,
        db: str | os.PathLike[str] | Store | None = None,
        *,
        on_notice: Callable[[Notice], object] | None = None,
        **options: Any,
    ) -> None:
        if on_notice:
            options["on_notice"] = partial(_on_a_thread, on_notice)
        if callable(model := options.get("model")):
            options["model"] = partial(_on_a_thread, model, abandon=True)
        if callable(embed := options.get("embed")):
            options["embed"] = wraps(embed)(partial(_on_a_thread, embed, abandon=True))
        with ExitStack() as stack:
            self._portal = stack.enter_context(start_blocking_portal())
            # Or closing would wait for every agent that is still writing.
            stack.callback(self._portal.call, self._portal.stop, True)
            opening = self._portal.wrap_async_context_manager(Instar.open(db, **options))
            self.instar = stack.enter_context(opening)
            self._stack = stack.pop_all()
        self.config = self.instar.config
        self._pid: int | None = os.getpid()

    receive = _blocking(Instar.receive)
    briefing = _blocking(Instar.briefing)
    explain = _blocking(Instar.explain)
    review = _blocking(Instar.review)
    sent = _blocking(Instar.sent)
    edited = _blocking(Instar.edited)
    deleted = _blocking(Instar.deleted)
    forget = _blocking(Instar.forget)
    export_person = _blocking(Instar.export_person)
    forget_person = _blocking(Instar.forget_person)

    def reply(
        self,
        topic: str | int,
        text: str,
        agent: Callable[..., str | Iterable[str]],
        *,
        send: Callable[[str], object] | None = None,
        rewrite: Callable[..., str | Iterable[str]] | None = None,
        **options: Any,
    ) -> Turn:
        """`Instar.reply`, with `agent`, `send` and `rewrite` run on the calling thread."""

        def write(writer: Writer, context: str, text: str, turn: TurnContext) -> object:
            draft = writer.call(context, text, turn)
            if _is_whole(draft):
                return draft
            return "".join(check_text(part, "each part of the agent's draft") for part in draft)

        async def run(on_this_thread: _OnThisThread) -> Turn:
            def bridged(function: Callable[..., Any], name: str) -> Agent:
                each = partial(write, Writer(function, name))
                return lambda context, text, turn: on_this_thread(each, context, text, turn)

            options["rewrite"] = rewrite and bridged(rewrite, "rewrite")
            options["send"] = send and partial(on_this_thread, send)
            return await self.instar.reply(topic, text, bridged(agent, "agent"), **options)

        return self._serving(run)

    @contextmanager
    def stream(
        self,
        topic: str | int,
        text: str,
        agent: Callable[..., str | Iterable[str]],
        *,
        send: Callable[[str], object] | None = None,
        rewrite: Callable[..., str | Iterable[str]] | None = None,
        **options: Any,
    ) -> Iterator["_BlockingStream"]:
        """`Instar.stream`, for `with` and `for`. Your functions run on worker threads."""
        options["rewrite"] = rewrite and _in_parts(Writer(rewrite, "rewrite"))
        options["send"] = send and partial(_on_a_thread, send)
        opening = self.instar.stream(topic, text, _in_parts(Writer(agent, "agent")), **options)
        with self._running(), self._portal.wrap_async_context_manager(opening) as stream:
            yield _BlockingStream(self, stream)

    def tool(
        self, function: Callable[..., Any] | None = None, /, **options: Unpack[ToolOptions]
    ) -> Any:
        """`Instar.tool`, but the result is a plain function, which runs on the calling thread."""
        if function is None:
            return partial(self.tool, **options)
        with self._running():
            gated = self._portal.call(partial(self.instar.tool, function, **options))

        @wraps(gated)
        def blocking(*args: Any, **kwargs: Any) -> Any:
            turn = CURRENT_TURN.get()

            async def run(on_this_thread: _OnThisThread) -> Any:
                with carrying(turn and replace(turn, run_plain=on_this_thread)):
                    return await gated(*args, **kwargs)

            return self._serving(run)

        blocking.__wrapped__ = function
        return blocking

    def _serving(self, work: Callable[[_OnThisThread], Awaitable[T]]) -> T:
        """Run `work` on Instar's thread, and on this one the functions that it hands back."""
        calls: SimpleQueue[tuple[Callable[[], Any], Outcome[Any]] | None] = SimpleQueue()

        async def on_this_thread(function: Callable[..., Any], *args: object) -> Any:
            outcome = Outcome[Any]()
            calls.put((partial(_in_turn, CURRENT_TURN.get(), function, *args), outcome))
            return await _settled(await outcome.get())

        with self._running():
            running: Future[T] = self._portal.start_task_soon(work, on_this_thread)
        running.add_done_callback(lambda _: calls.put(None))
        try:
            while call := calls.get():
                function, outcome = call
                try:
                    report = partial(outcome.set, function())
                except Exception as error:
                    report = partial(outcome.fail, error)
                with self._running():
                    self._portal.call(report)
            with self._running():
                return running.result()
        finally:
            running.cancel()

    def call(self, function: Callable[[], Awaitable[T]]) -> T:
        """Run any async function on Instar's thread."""
        with self._running():
            return self._portal.call(function)

    def __getattr__(self, name: str) -> Any:
        member = getattr(vars(self).get("instar"), name, None)
        if isinstance(member, Area):
            return _BlockingArea(self, member)
        if iscoroutinefunction(member):
            return partial(_call_with, self, member)
        raise AttributeError(f"BlockingInstar has no attribute {name!r}")

    def close(self) -> None:
        """Hand unfinished work back to the store. Without this, its leases lapse in 20 s."""
        if self._pid == os.getpid():
            self._pid = None
            self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    @contextmanager
    def _running(self) -> Iterator[None]:
        if self._pid is None:
            raise StateError("Instar is closed")
        if self._pid != os.getpid():
            raise StateError("a BlockingInstar does not survive a fork; create it in each worker")
        try:
            yield
        except (CancelledError, RuntimeError):
            # What the portal raises if another thread closes it meanwhile.
            if self._pid is None:
                raise StateError("Instar is closed") from None
            raise


class _BlockingStream:
    """A `Stream` for a plain `for`."""

    def __init__(self, owner: BlockingInstar, stream: Stream) -> None:
        self._owner, self._stream = owner, stream

    @property
    def turn(self) -> Turn:
        return self._stream.turn

    def __iter__(self) -> Iterator[str]:
        async def next_piece() -> str | None:
            return await anext(self._stream, None)

        while (piece := self._owner.call(next_piece)) is not None:
            yield piece


def _is_whole(draft: object) -> bool:
    return isinstance(draft, str | Mapping) or not isinstance(draft, Iterable)


def _in_parts(writer: Writer) -> Agent:
    """A plain agent as an async one, which takes each part on a worker thread."""

    async def write(context: str, text: str, turn: TurnContext) -> AsyncIterator[str]:
        draft = await anyio.to_thread.run_sync(writer.call, context, text, turn)
        parts: Iterator[Any] = iter([draft] if _is_whole(draft) else draft)
        end: Any = object()
        while (part := await anyio.to_thread.run_sync(next, parts, end)) is not end:
            yield check_text(part, "each part of the agent's draft")

    return write


class _BlockingArea:
    """An area whose methods and properties run on Instar's thread."""

    def __init__(self, owner: BlockingInstar, area: Area) -> None:
        self._owner = owner
        self._area = area

    def __getattr__(self, name: str) -> Any:
        if isinstance(getattr(type(self._area), name, None), property):
            return _call_with(self._owner, getattr, self._area, name)  # It may touch the loop.
        member = getattr(self._area, name)
        return partial(_call_with, self._owner, member) if callable(member) else member


def _in_turn(turn: OpenTurn | None, function: Callable[..., T], *args: object) -> T:
    with carrying(turn):
        return function(*args)


async def _on_a_thread(function: Callable[[T], Any], value: T, *, abandon: bool = False) -> Any:
    """Call on a worker thread. Nothing can stop that, but `abandon` lets a time limit go on."""
    return await _settled(
        await anyio.to_thread.run_sync(function, value, abandon_on_cancel=abandon)
    )


async def _settled(result: Any) -> Any:
    """Await a result if need be, since an async function may be given for a plain one."""
    return await result if isawaitable(result) else result


def _call_with(owner: BlockingInstar, method: Any, /, *args: Any, **kwargs: Any) -> Any:
    return owner.call(partial(method, *args, **kwargs))
