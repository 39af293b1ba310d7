"""The I/O that a host hands out: tasks, and the calls of a store that may wait."""

from collections.abc import Callable
from contextvars import copy_context
from typing import Any

from instar_proto.errors import TaskFailed
from instar_proto.machine import Task
from instar_proto.runtime._scheduler import Run
from instar_proto.runtime._store import Commit


class Save(Task[bool], frozen=True):
    """A commit. Finish it with what `Store.commit` gives for it; several may share one call."""

    commit: Commit


class StoreCall(Task[Any], frozen=True):
    """Any other call of the store. Finish it with `method(*args)`."""

    method: Callable[..., Any]
    args: tuple[Any, ...]


class Request:
    """I/O that a `Host` wants done: its `task`. End it with `finish` or `fail`, at any time.

    Once it `is_cancelled`, its time is up or its caller has gone. An answer is then ignored.
    """

    __slots__ = ("_is_answered", "answer", "caller", "context", "task")

    def __init__(self, task: Task[Any], caller: Run[Any] | None = None) -> None:
        self.task = task
        self.caller = caller
        """The run whose starter does this task itself; see `Host.start`."""
        self.context = copy_context()
        """The context variables of the flow that wants it."""
        self.answer: Run[Any] = Run()
        """Done once it is answered or cancelled."""
        self._is_answered = False

    @property
    def is_cancelled(self) -> bool:
        return self.answer.done and not self._is_answered

    def finish(self, value: Any = None, error: Exception | None = None) -> None:
        """End it. The flow that wants it goes on at the host's next `poll`.

        Args:
            value: The task's result, such as a `DoorResult` for an `Attempt`.
            error: What it raised instead.
        """
        self._is_answered |= not self.answer.done
        self.answer.finish(value, error)

    def fail(self, reason: str = "error") -> None:
        """Say that it could not be done.

        Args:
            reason: A short code that holds no user's text.
        """
        self.finish(error=TaskFailed(reason))
