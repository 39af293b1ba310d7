"""`instar.tasks`: stored background work, as an operator sees it."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from instar_adapters._area import Area
from instar_proto.errors import NotFound
from instar_proto.internal.runtime import StoredTask
from instar_proto.runtime import Commit
from instar_proto.times import iso


class TaskView(Struct, frozen=True, rename="camel"):
    """A task without its content. It is parked after five attempts; `reason` is the last one's."""

    id: str
    kind: str
    topic: str | None
    state: Literal["waiting", "running", "parked"]
    attempts: int
    reason: str | None
    created_at: str


class TasksArea(Area):
    """The stored tasks. Those that are parked wait for a person."""

    async def all(self) -> list[TaskView]:
        """List every stored task."""
        return [
            TaskView(
                t.id,
                t.kind.partition(":")[0],
                t.topic,
                _state(t),
                t.attempts,
                t.reason,
                iso(t.created),
            )
            for t in await self._driver.calls.call(self._driver.store.tasks)
        ]

    async def retry(self, task_id: str) -> None:
        """Give a parked task five more attempts."""
        task = replace(await self._parked(task_id), due=self._driver.clock.now(), attempts=0)
        await self._driver.wait(self._driver.host.amend(Commit(key=task.key, rescheduled=[task])))

    async def drop(self, task_id: str) -> None:
        """Delete a parked task."""
        task = await self._parked(task_id)
        await self._driver.wait(self._driver.host.amend(Commit(key=task.key, finished=[task.id])))

    async def _parked(self, task_id: str) -> StoredTask:
        for task in await self._driver.calls.call(self._driver.store.tasks):
            if task.id == task_id and task.due is None:
                return task
        raise NotFound(f"there is no parked task {task_id!r:.80}")


def _state(task: StoredTask) -> Literal["waiting", "running", "parked"]:
    return "parked" if task.due is None else "running" if task.owner else "waiting"
