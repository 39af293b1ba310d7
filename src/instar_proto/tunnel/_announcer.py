"""Who hears what. The owner is never throttled; the group hears each kind once in 15 minutes."""

from msgspec import Struct, field

from instar_proto.tunnel._transitions import StepState
from instar_proto.tunnel._wording import Ending, GroupNews
from instar_proto.tunnel.tasks import ClosePrompt, PendingConsent, SendPrompt, TellGroup, TellOwner

_GROUP_SECONDS = 900.0


class Prompt(Struct):
    """The open question to the owner, with the task that sends it and then its message."""

    consent: PendingConsent
    sending: str
    message_id: str | None = None


class Announcer(Struct):
    """The part of the tunnel that sends the owner and the group their messages."""

    under_way: dict[str, Ending | None] = field(default_factory=dict)
    """Messages being sent. A prompt that closed before it arrived has its ending here."""
    known_link: tuple[str, str | None] | None = None
    """The task that told the owner a URL with the current PIN, and that URL."""
    group_heard: dict[GroupNews, float] = field(default_factory=dict)

    def ask(self, step: StepState, consent: PendingConsent) -> Prompt:
        prompt = Prompt(consent, step.run(SendPrompt, consent))
        self.under_way[prompt.sending] = None
        return prompt

    def withdraw(self, step: StepState, prompt: Prompt, ending: Ending) -> None:
        if prompt.message_id is None:
            self.under_way[prompt.sending] = ending
        else:
            self.close_message(step, prompt.message_id, ending)

    def close_message(self, step: StepState, message_id: str, ending: Ending) -> None:
        self.under_way[step.run(ClosePrompt, message_id, ending)] = None

    def tell_link(self, step: StepState, url: str | None, *, is_relay: bool) -> None:
        if is_relay or self.known_link is None or self.known_link[1] != url:
            task_id = step.run(TellOwner, "relay-link" if is_relay else "link", url)
            self.under_way[task_id] = None
            self.known_link = (task_id, url)

    def tell_rotated(self, step: StepState) -> None:
        self.known_link = None
        self.under_way[step.run(TellOwner, "rotated")] = None

    def tell_group(self, step: StepState, kind: GroupNews) -> None:
        last = self.group_heard.get(kind)
        if last is None or step.now - last >= _GROUP_SECONDS:
            self.group_heard[kind] = step.now
            self.under_way[step.run(TellGroup, kind)] = None

    def delivered(self, step: StepState, task_id: str, message_id: str) -> None:
        if ending := self.under_way.pop(task_id):
            self.close_message(step, message_id, ending)

    def lost(self, task_id: str) -> None:
        del self.under_way[task_id]
        if self.known_link and self.known_link[0] == task_id:
            self.known_link = None
