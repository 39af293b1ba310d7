"""That nothing is lost, done twice or left behind, whichever process had it."""

import re
from collections.abc import Callable, Iterable

from instar_proto.machine import Notice
from instar_proto.runtime import Commit, Dumped, LogRow, StoredTask
from instar_proto.sim import steps
from instar_proto.sim._chat import Name, Sent
from instar_proto.sim._invariant import Invariant, notices_in
from instar_proto.sim._world import World
from instar_proto.times import DAY
from instar_proto.topics import Topic
from instar_proto.topics._scope_writes import origin

_STATEMENT = re.compile(r"(?:Decision|Goal|Fact|Rule|Correction): [\w ()]{10,200}")
_TELLTALE = re.compile(r"\b[a-z]{3,}\d{3,}\b")
_TELLING_CHARACTERS = 40


class ReadOrReported(Invariant):
    """A message that a caller was told to deliver is read, waits, or is given up aloud."""

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self._reported: set[tuple[str, str | None]] = set()
        world.processes.store.on_commit.append(self._committed)

    def _committed(self, commit: Commit) -> None:
        for notice in notices_in(commit):
            if notice.kind.startswith("capture-") and notice.topic is None:
                self._reported.add((notice.data["topic"], notice.data.get("messageId")))

    def ended(self) -> None:
        world = self.world
        forgotten = {step.topic for step in world.acted if isinstance(step, steps.Forget)}
        edited = {(step.topic, step.id) for step in world.acted if isinstance(step, steps.Edit)}
        for name in world.chat.delivered:
            is_reported = name in self._reported or (name[0], None) in self._reported
            if not (is_reported or name[0] in forgotten or name in edited):
                self.require(self._is_kept(name), f"{name[0]} lost {name[1]}, and nobody was told")

    def _is_kept(self, name: Name) -> bool:
        state = self.world.host.machine(Topic, name[0]).state
        seen, text = state.history.find(name[1]), self.world.chat.messages[name].text
        if seen is None or seen.fate != "taken":
            return False
        # A pre-filter may skip other messages. For these, the model's own record decides.
        needs_model = seen.message.author == "user" and _STATEMENT.fullmatch(text)
        return not needs_model or text in self.world.model.read or bool(state.backlog.find(seen))


class AnsweredOnce(Invariant):
    """Sending and committing cannot be one step, so a fault between the two excuses a second."""

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self._answered: set[Name] = set()

    def sent(self, sent: Sent) -> None:
        if sent.kind == "draft" and sent.topic and sent.answers:
            name = (sent.topic, sent.answers)
            is_first = name not in self._answered or name in self.world.chat.in_doubt
            self.require(is_first, f"{sent.answers} in {sent.topic} was answered twice")
            self._answered.add(name)


class NoticesArrive(Invariant):
    """One that any process wants reaches a handler, or is parked where the operator sees it."""

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self._owed: dict[str, tuple[float, Notice]] = {}
        self._arrived: set[tuple[str, str]] = set()
        """A task that runs again stores its notice again, under the same id."""
        world.processes.store.on_commit.append(self._committed)

    def _committed(self, commit: Commit) -> None:
        for name, (_, notice) in list(self._owed.items()) if commit.purged_topics else ():
            if notice.topic_id() in commit.purged_topics:
                del self._owed[name]
        for row in commit.rescheduled:
            if row.due is None:
                self._owed.pop(row.id, None)
        for notice in notices_in(commit):
            if (notice.id, notice.text) in self._arrived:
                continue
            if any(process.wants(notice) for process in self.world.scenario.processes):
                self._owed[notice.id] = self.world.host.now, notice

    def sent(self, sent: Sent) -> None:
        if sent.notice:
            self._owed.pop(sent.notice.id, None)
            self._arrived.add((sent.notice.id, sent.notice.text))

    def ended(self) -> None:
        for at, notice in self._owed.values():
            self.require(at > self.world.host.now - DAY, f"a {notice.kind} notice was lost")


class ForgottenLeavesNoText(Invariant):
    """It searches the whole store, when `forget` returns and again at the end.

    It looks for what had been said in that topic and nowhere else: long texts, and words such as
    "case1234". A message or a call that was still under way may rightly be stored afterwards,
    and an item rightly stays in a scope if another conversation has backed it.
    """

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self._checks: list[Callable[[], None]] = []
        world.on_forget.append(self._forgetting)

    def _forgetting(self, topic: str) -> Callable[[], None]:
        world, busy = self.world, self.world.chat.under_way
        said = {name for name in world.chat.messages if name[0] == topic and name not in busy}
        ended = {
            number
            for number, step in enumerate(world.acted)
            if getattr(step, "topic", None) == topic and number not in world.calls
        }

        shared: list[str] = []

        def check() -> None:
            theirs: list[steps.Step] = []
            others: list[steps.Step] = []
            for name, say in world.chat.messages.items():
                (theirs if name in said else others).append(say)
            for number, step in enumerate(world.acted):
                if not isinstance(step, steps.Say):
                    (theirs if number in ended else others).append(step)
            shared.extend(self._backed_elsewhere(topic, said))
            elsewhere = "\n".join([*_texts(others), *shared, *filter(None, world.rules)]).lower()
            signs = {sign: None for text in _texts(theirs) for sign in _signs(text.lower())}
            self._search(topic, [sign for sign in signs if sign not in elsewhere])

        def done() -> None:
            check()
            self._checks.append(check)

        return done

    def _backed_elsewhere(self, topic: str, said: set[Name]) -> Iterable[str]:
        says = self.world.chat.messages
        for scope in {scope: None for name in said for scope in says[name].scopes[:1]}:
            beliefs = self.world.host.machine(Topic, scope).beliefs
            for ref in beliefs.refs.values() if scope != topic else ():
                sources = (origin(kept.evidence.message_id)[0] for kept in beliefs.evidence(ref.id))
                if any(source != topic for source in sources):
                    yield ref.text

    def _search(self, topic: str, signs: list[str]) -> None:
        def look(row: Dumped) -> None:
            if isinstance(row, StoredTask):
                place, body = f"a {row.kind} task", row.body
            elif isinstance(row, LogRow):
                place, body = f"the journal {row.journal}", row.body
            else:
                place, body = row[0], b"\n".join(row[1].records.values())
            text = body.decode(errors="replace").lower()
            found = next((sign for sign in signs if sign in text), None)
            self.require(found is None, f'{topic} was forgotten, and {place} has "{found}"')

        self.world.host.store.dump(look)

    def ended(self) -> None:
        for check in self._checks:
            check()


def _texts(of: Iterable[steps.Step]) -> list[str]:
    texts = (
        (getattr(step, "text", None), *getattr(step, "drafts", ()), *getattr(step, "calls", ()))
        for step in of
    )
    return [text for own in texts for text in own if text]


def _signs(text: str) -> list[str]:
    return [*_TELLTALE.findall(text), *([text] if len(text) >= _TELLING_CHARACTERS else [])]
