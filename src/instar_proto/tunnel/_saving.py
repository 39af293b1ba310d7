"""Keeps the store in step with the four stored fields, and pays the rotation that is owed.

One write is under way at a time. `saved` is what the store has confirmed and `wanted` what it
should hold: a relay waits for the marker in `saved`, and a round for its absence from both.
"""

from msgspec import Struct
from msgspec.structs import replace

from instar_proto._backoff import Backoff
from instar_proto.times import DAY, HOUR
from instar_proto.tunnel._stored_fields import CLEAN, Stored
from instar_proto.tunnel._transitions import StepState
from instar_proto.tunnel.tasks import Rotate, Save

RETRY_SECONDS = 60.0
_COOLDOWNS = Backoff(HOUR, 4 * HOUR, DAY)


class Saver(Struct):
    """The part of the tunnel that writes its stored fields and rotates credentials."""

    loading: str | None = None
    saved: Stored | None = None
    """What the store holds, or None until it has been read."""
    wanted: Stored = CLEAN
    saving: str | None = None
    sent: Stored | None = None
    """The value of the write under way, or of the last one if that failed."""
    rotating: str | None = None
    has_rotation_failed: bool = False
    forgives: bool = False
    """The owner opted in before the store had been read."""

    @property
    def is_marked(self) -> bool:
        return self.saved is not None and self.saved.rotation_pending

    @property
    def is_clear(self) -> bool:
        saved = self.saved
        return not (saved is None or saved.rotation_pending or self.wanted.rotation_pending)

    def mark(self, is_pending: bool) -> None:
        self.wanted = replace(self.wanted, rotation_pending=is_pending)

    def note_prompt(self, message_id: str | None) -> None:
        self.wanted = replace(self.wanted, prompt_message=message_id)

    def refuse(self, now: float) -> None:
        refusals = self.wanted.refusals + 1
        until = now + _COOLDOWNS.after(refusals)
        self.wanted = replace(self.wanted, refusals=refusals, cooldown_until=until)

    def is_cooling(self, now: float) -> bool:
        return now < self.wanted.cooldown_until

    def forgive(self) -> None:
        self.forgives = self.saved is None
        if self.wanted.refusals or self.wanted.cooldown_until:
            self.wanted = replace(self.wanted, refusals=0, cooldown_until=0.0)

    def forgive_if_cooled(self, now: float) -> None:
        if not self.is_cooling(now):
            self.forgive()

    def retry(self, step: StepState) -> None:
        """Let a failed write or rotation run again."""
        step.disarm("chores")
        self.has_rotation_failed = False
        if self.saving is None:
            self.sent = None

    def rotate(self, step: StepState) -> None:
        if self.wanted.rotation_pending and not (self.rotating or self.has_rotation_failed):
            self.rotating = step.run(Rotate)

    def save(self, step: StepState, name: str) -> None:
        if self.saving is None and self.wanted != self.saved and self.wanted != self.sent:
            self.sent = self.wanted
            self.saving = step.run(Save, name, self.wanted)

    def confirm(self) -> None:
        self.saved, self.saving, self.sent = self.sent, None, None
