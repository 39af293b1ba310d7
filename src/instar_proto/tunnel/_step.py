"""What the parts of the machine share: a step's effects, the timers and the tasks' ids."""

from typing import Any, Literal

from msgspec import Struct, field

from instar_proto.machine import Cancel, Effect, Task

Timer = Literal["prompt", "probe", "ladder", "heal", "watch", "chores"]


class StepState(Struct):
    now: float = 0.0
    effects: list[Effect] = field(default_factory=list)
    timers: dict[Timer, float] = field(default_factory=dict)
    issued: int = 0

    def run(self, task: type[Task[Any]], *fields: object) -> str:
        """Start a task and give its id, from which `is_id_of` can tell its class ever after."""
        self.issued += 1
        task_id = f"{task.__name__}#{self.issued}"
        self.effects.append(task(*fields, id=task_id))
        return task_id

    def cancel(self, task_id: str | None) -> None:
        if task_id is not None:
            self.effects.append(Cancel(task_id))

    def arm(self, timer: Timer, seconds: float) -> None:
        self.timers[timer] = self.now + seconds

    def disarm(self, timer: Timer) -> None:
        self.timers.pop(timer, None)


def is_id_of(task: type[Task[Any]], task_id: str) -> bool:
    return task_id.partition("#")[0] == task.__name__
