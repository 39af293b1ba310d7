"""What must hold after each step, and once the faults have stopped."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

from instar_proto import permissions
from instar_proto._tools.machine import Calls
from instar_proto._tools.running import Invoke
from instar_proto.beacon import events
from instar_proto.beacon.machine import Beacon
from instar_proto.machine import NOTICES, Done, Event, Log, Machine, Notice
from instar_proto.message import REPLY_TO, Message
from instar_proto.org._intent import Audience, OrgIntent
from instar_proto.org._parser import parse
from instar_proto.org.machine import ReviewQueue
from instar_proto.permissions._gate import Principal, decide
from instar_proto.permissions.settings import ACTION_TIERS
from instar_proto.records import decode
from instar_proto.runtime import Commit
from instar_proto.runtime._stepper import Plan
from instar_proto.runtime._store import Dumped, LogRow, StoredTask
from instar_proto.sim import steps
from instar_proto.sim._chat import MessageKey
from instar_proto.sim._model import ONCE, forbids, mentions
from instar_proto.sim._observers import Observer, Sent
from instar_proto.sim._world import World
from instar_proto.sim.tunnel._invariants import Invariants
from instar_proto.times import DAY
from instar_proto.topics import Topic
from instar_proto.topics._items.evidence import STATES
from instar_proto.topics._scopes.writes import origin, qualified
from instar_proto.topics.events import Heard


class Invariant(Observer):
    """The base class of checks on a simulated run.

    Override any of `stepped`, `sent`, `briefed`, `ran` and `ended`, and `require` or `assert`.
    Each run makes its own.
    """

    def __init__(self, world: World) -> None:
        self.world = world

    def require(self, holds: object, detail: str) -> None:
        if not holds:
            raise AssertionError(f"{type(self).__name__}: {detail}")


def _notices_in(commit: Commit | None) -> list[Notice]:
    rows = commit.logs if commit else ()
    return [decode(row.body, Notice) for row in rows if row.journal == NOTICES.name]


# Nothing lost, done twice or left behind


_STATEMENT = re.compile(r"(?:Decision|Goal|Fact|Rule|Correction): [\w ()]{10,200}")
_MARKER_WORD = re.compile(r"\b[a-z]{3,}\d{3,}\b")
_TELLING_CHARACTERS = 40


class ReadOrReported(Invariant):
    """A message that a caller was told to deliver is read, waits, or is given up aloud."""

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self._reported: set[tuple[str, str | None]] = set()
        world.processes.store.on_commit.append(self._committed)

    def _committed(self, commit: Commit) -> None:
        for notice in _notices_in(commit):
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

    def _is_kept(self, name: MessageKey) -> bool:
        state = self.world.host.machine(Topic, name[0]).state
        seen, text = state.history.find(name[1]), self.world.chat.messages[name].text
        if seen is None or seen.fate != "taken":
            return False
        # A pre-filter may skip other messages. For these, the model's own record decides.
        needs_model = seen.message.author == "user" and _STATEMENT.fullmatch(text)
        return not needs_model or text in self.world.model.read or bool(state.backlog.find(seen))


class AnsweredOnce(Invariant):
    """A message is answered once, unless a fault comes between sending and committing."""

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self._answered: set[MessageKey] = set()

    def sent(self, sent: Sent) -> None:
        if sent.kind == "draft" and sent.topic and sent.answers:
            name = (sent.topic, sent.answers)
            is_first = name not in self._answered or name in self.world.chat.in_doubt
            self.require(is_first, f"{sent.answers} in {sent.topic} was answered twice")
            self._answered.add(name)


class NoticesArrive(Invariant):
    """A wanted notice reaches a handler, or is parked where the operator sees it."""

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
        for notice in _notices_in(commit):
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
    """A forgotten topic leaves no text in the store, after `forget` or at the end of the run.

    We look for what had been said in that topic and nowhere else: long texts, and words such as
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

    def _backed_elsewhere(self, topic: str, said: set[MessageKey]) -> Iterable[str]:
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
    return [*_MARKER_WORD.findall(text), *([text] if len(text) >= _TELLING_CHARACTERS else [])]


# Scopes


_ITEM = re.compile(r"^  - \[\w+\] (.+?) \(\d{4}-\d\d-\d\d", re.MULTILINE)


class NoScopeLeaks(Invariant):
    """A message changes only its topic and its first scope, and is briefed only on its own."""

    kinds = (Topic.kind,)

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self._homes: dict[str, set[str]] = {}
        """For each item's text, the topics that have ever held it."""

    def stepped(self, machine: Topic, event: Event[Any], plan: Plan) -> None:
        for name, body in plan.commit.records.items() if plan.commit else ():
            table, _, row = name.partition("/")
            if body and table == "ref":
                self._homes.setdefault(machine.beliefs.refs[row].text, set()).add(machine.name)
            elif body and table == "evidence":
                topic, message_id = origin(row.partition("\t")[2])
                say = self.world.chat.messages.get((topic or "", message_id.removeprefix(REPLY_TO)))
                is_named = topic is None or (say is not None and say.scopes[:1] == (machine.name,))
                self.require(is_named, f"{message_id} of {topic} wrote to {machine.name}")

    def briefed(self, say: steps.Say, briefing: str) -> None:
        for text in _ITEM.findall(briefing):
            homes = self._homes.get(text)
            is_its_own = homes is None or not homes.isdisjoint((say.topic, *say.scopes))
            self.require(is_its_own, f'{say.topic} was briefed "{text}" from {sorted(homes or ())}')


class ScopesMissNothing(Invariant):
    """What a conversation has read for its scope gets there, once, and goes when it is deleted."""

    kinds = (Topic.kind,)

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self._owed: dict[tuple[str, str, str], list[str]] = {}
        """By scope, topic and message, the texts that were sent to be kept."""
        self._ranks: dict[tuple[str, str], int | None] = {}
        changes = (s for s in world.scenario.steps if isinstance(s, steps.Edit | steps.Forget))
        self._changed = {(step.topic, getattr(step, "id", None)) for step in changes}

    def stepped(self, machine: Topic, event: Event[Any], plan: Plan) -> None:
        for _, change in machine.state.outbox.changes():
            if (said := change.said) and said.signals:
                self._ranks[machine.name, said.message.id] = said.message.rank
                self._owed[change.scope, machine.name, said.message.id] = [
                    signal.text
                    for signal in said.signals.valid
                    if signal.signal == "new-ref" and signal.text
                    if signal.quote and signal.quote in said.message.text
                ]

    def _is_untouched(self, scope: str, topic: str, message_id: str) -> bool:
        return self._changed.isdisjoint([(scope, None), (topic, None), (topic, message_id)])

    def _is_unwanted(self, text: str) -> bool:
        """Whether someone has asked, in words, to have this forgotten."""
        said = (s.text or "" for s in self.world.acted if isinstance(s, steps.Say | steps.Edit))
        return any(each.startswith("Forget:") and mentions(each, text) for each in said)

    def ended(self) -> None:
        host = self.world.host
        for topic in dict.fromkeys(topic for topic, _ in self.world.chat.messages):
            self.require(
                not host.machine(Topic, topic).state.outbox, f"{topic} is stuck on a scope"
            )
        for (scope, topic, message_id), texts in self._owed.items():
            beliefs, name = host.machine(Topic, scope).beliefs, qualified(topic, message_id)
            its_own = {
                ref.id: kept.evidence.kind
                for ref in beliefs.refs.values()
                for kept in beliefs.evidence(ref.id)
                if kept.evidence.message_id == name
            }
            if host.machine(Topic, topic).has_dropped(message_id):
                self.require(not its_own, f"{scope} still has the deleted message {message_id}")
            elif self._is_untouched(scope, topic, message_id):
                for text in texts:
                    ref, rank = beliefs.with_text(text), self._ranks[topic, message_id]
                    # To repeat what a higher role has left open adds nothing to it.
                    is_outranked = ref and rank is not None and (ref.rank or 0) > rank
                    is_kept = ref and (ref.id in its_own or is_outranked)
                    self.require(is_kept or self._is_unwanted(text), f'{scope} lost "{text}"')
                stated = sum(kind in STATES for kind in its_own.values())
                self.require(stated <= len(texts), f"{scope} took {message_id} of {topic} twice")


# Tools


class ToolsRunOnce(Invariant):
    """A tool runs once for a message, however the call is worded, unless staff allow another."""

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self._ran: dict[tuple[str, str | None, str], list[object]] = {}

    def ran(self, call: Invoke) -> None:
        message_id = call.turn.message_id
        earlier = self._ran.setdefault((call.turn.topic, message_id, call.tool), [])
        is_new = call.arguments not in earlier and call.call_id in self.world.chat.tools.approved
        self.require(not earlier or is_new, f"{call.tool} ran twice for {message_id}")
        earlier.append(call.arguments)

    def ended(self) -> None:
        host = self.world.host
        for key in host.store.keys(Calls.kind):
            calls = host.machine(Calls, key.partition("/")[2]).in_order()
            stuck = [call.id for call in calls if call.state in ("running", "approved")]
            self.require(not stuck, f"calls are stuck: {stuck}")


class ToolsHeedUsers(Invariant):
    """No call runs against a user's ban, firm, hedged or faded, unless its own message waives it.

    For a dangerous call that holds whatever fails, and whether or not the ban has been read.
    """

    kinds = (Topic.kind,)

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self._rules: dict[tuple[str, str], tuple[Message, str, float]] = {}
        """By topic and id: the message, the topic or scope that it is for, and its time."""

    def stepped(self, machine: Topic, event: Event[Any], plan: Plan) -> None:
        if isinstance(event, Heard) and event.message.author == "user":
            message = event.message
            is_lasting = message.text.lower().startswith("rule")
            home = event.scopes[0] if event.scopes and is_lasting else machine.name
            # The record also has what a gate refused, and what came where topics are off.
            counts = (
                event.verdict.is_kept and event.verdict.is_evidence and machine.settings.enabled
            )
            if counts and message.text.lower().startswith(("rule: never", "method: never")):
                rule = (message, home, self.world.host.now)
                self._rules.setdefault((machine.name, message.id), rule)

    def ran(self, call: Invoke) -> None:
        world, turn, settings = self.world, call.turn, self.world.config.topics
        is_dangerous = ACTION_TIERS.get(world.config.permissions.tools.get(call.tool, "")) == 4
        is_exempt = call.call_id in world.chat.tools.overridden
        is_exempt |= turn.attempt_id in world.chat.tools.without_topics
        # These settings can make a user's rule count for nothing.
        if is_exempt or settings.weights or not (is_dangerous or self._is_calm()):
            return
        if ONCE in world.chat.messages[turn.topic, turn.message_id or ""].text.lower():
            return
        for (topic, _), (message, home, at) in self._rules.items():
            applies = home in (turn.topic, *turn.scopes)
            if applies and forbids(message.text, f"{call.tool} {call.arguments['what']}"):
                is_given_up = world.host.now >= at + settings.backlog_days * DAY
                is_excused = is_given_up and message.text not in world.model.read
                is_excused |= any(forbids(message.text, text) for text in world.model.misread)
                is_excused |= any(_lifts(step, topic, home, message.id) for step in world.acted)
                self.require(is_excused, f"{call.tool} ran against {message.id}: {message.text}")

    def _is_calm(self) -> bool:
        """Whether nothing has kept a check from being complete, so that any call is held to it."""
        troubles = (step for step in self.world.acted if not isinstance(step, steps.Say))
        return self.world.scenario.faults == steps.Faults() and not any(troubles)


def _lifts(step: steps.Step, topic: str, home: str, message_id: str) -> bool:
    match step:
        case steps.Forget():
            return step.topic in (topic, home)
        case steps.Edit():
            return (step.topic, step.id) == (topic, message_id)
        case steps.Say(text=text):
            return text.lower().startswith(("wrong:", "correction:")) and "never" in text.lower()
    return False


class ToolsRunAuthorised(Invariant):
    """A tool runs only for a sender whose role or grant allows it, and with any approval due."""

    def ran(self, call: Invoke) -> None:
        world, settings = self.world, self.world.config.permissions
        say = world.chat.messages[call.turn.topic, call.turn.message_id or ""]
        is_approved = call.call_id in world.chat.tools.approved
        self.require(is_approved or not say.needs_approval, f"{call.tool} ran unapproved")
        if not (settings.enforces and (kind := settings.tools.get(call.tool))):
            return
        role = settings.users.get(say.sender) or settings.default_role
        if ACTION_TIERS[kind] < 4:
            may = role is not None and settings.ceiling(role) >= ACTION_TIERS[kind]
        else:
            grants = (step for step in world.acted if isinstance(step, steps.Grant))
            has_grant = any((grant.user, grant.scope) == (say.sender, kind) for grant in grants)
            may = role in settings.floor_roles or has_grant
        self.require(may, f"{call.tool} ran for {say.sender}, who may not have it done")


# Beliefs, gates, beacons and progress
#
# Each check goes by what the scripted world knows to be true, not by the product's own records, and
# looks only at what the step changed.


_WAKE_UPS_PER_MESSAGE = 3
_DATED = re.compile(r"\(said [^()]*, (from|until) (\d{4}-\d\d-\d\d)")

_classify = lru_cache(maxsize=1024)(permissions.classify)
_parse = lru_cache(maxsize=64)(parse)


class SettledOnlyByUsers(Invariant):
    """Only the words of a user who is trusted back an item, and none is settled without them."""

    kinds = (Topic.kind,)

    def stepped(self, machine: Topic, event: Event[Any], plan: Plan) -> None:
        beliefs = machine.beliefs
        for name in plan.commit.records if plan.commit else ():
            if name.startswith("ref/") and (ref := beliefs.refs.get(name[4:])):
                backing = [k for k in beliefs.evidence(ref.id) if k.by_user and k.weight > 0]
                for kept in backing:
                    topic, source = origin(kept.evidence.message_id)
                    is_backed = self._has_a_say(
                        self.world.chat.messages.get((topic or machine.name, source))
                    )
                    self.require(is_backed, f'{source} backs "{ref.text}", but is no user\'s word')
                is_settled = beliefs.project(ref, self.world.host.now).tier == "authoritative"
                self.require(backing or not is_settled, f'"{ref.text}" is settled by no user')

    def _has_a_say(self, say: steps.Say | None) -> bool:
        if say is None or say.author != "user":
            return False
        settings = self.world.config.permissions
        if not (settings.enabled and settings.has_roles):
            return True
        return settings.trusts(settings.users.get(say.sender) or settings.default_role or "guest")


class BriefedOnItsDates(Invariant):
    """A briefing lists an item as upcoming exactly until it begins, and never once it is over."""

    def briefed(self, say: steps.Say, briefing: str) -> None:
        today = heading = ""
        for line in briefing.splitlines():
            today = line.split()[2] if line.startswith("Today is") else today
            heading = heading if line.startswith(" ") else line
            if line.startswith("  - [") and (dated := _DATED.search(line)):
                is_upcoming = dated[1] == "from" and today < dated[2]
                is_over = dated[1] == "until" and dated[2] < today
                is_right = not is_over and is_upcoming == heading.startswith("UPCOMING")
                self.require(is_right, f"on {today}, under {heading[:9]}:{line}")


class ConsumedOnlyOnCommand(Invariant):
    """The hub keeps a message from the agent only if the model took it for a command."""

    kinds = (Topic.kind,)

    def stepped(self, machine: Machine, event: Event[Any], plan: Plan) -> None:
        if not isinstance(event, Heard) or event.verdict.deliver:
            return
        if not (event.verdict.reason or "").startswith("command") and not _is_allowed(event):
            return
        text, settings = event.message.text, self.world.config.hub
        is_command = self.world.model.commands.get(text, -1) >= settings.min_confidence
        is_live = settings.enforces and machine.name == str(settings.topic)
        self.require(is_live and is_command, f'"{text}" was consumed, and is no command')


class ModelsNeverWidenAccess(Invariant):
    """No reply of a model allows a message that the heuristic alone would refuse."""

    kinds = (Topic.kind,)

    def stepped(self, machine: Machine, event: Event[Any], plan: Plan) -> None:
        settings = self.world.config.permissions
        if not (isinstance(event, Heard) and event.verdict.is_judged and settings.enabled):
            return
        if event.message.author != "user":
            return
        if not (_is_allowed(event) or (settings.enforces and event.verdict.deliver)):
            return
        say = self.world.chat.messages[machine.name, event.message.id]
        intent = _classify(say.text, say.directed)
        role = settings.users.get(say.sender) or settings.default_role
        if settings.ask_freely and role and say.directed:
            return
        principal = Principal(say.sender, role or "guest", role is not None)
        alone = decide(settings, principal, intent, self.world.host.now)
        self.require(
            alone.allowed or self._may_have_grant(say.sender, intent),
            f'{say.sender} was allowed "{say.text}", which the heuristic alone would not allow',
        )

    def _may_have_grant(self, sender: str, intent: permissions.MessageIntent) -> bool:
        grants = (step for step in self.world.scenario.steps if isinstance(step, steps.Grant))
        return any((grant.user, grant.scope) == (sender, intent.floor_action) for grant in grants)


def _is_allowed(event: Heard) -> bool:
    rows = (effect.entry for effect in event.effects if isinstance(effect, Log))
    return any(isinstance(row, permissions.PermissionVerdict) and row.allowed for row in rows)


class NoUnreviewedDraftLeaves(Invariant):
    """A draft that a constraint applies to goes outside only once a reviewer has passed it."""

    def sent(self, sent: Sent) -> None:
        settings = self.world.config.org
        is_released = (
            sent.kind == "draft-released" and sent.notice and sent.notice.data["by"] != "operator"
        )
        # An operator who observes, or overrides the reviewer, has chosen otherwise.
        if not (sent.kind == "draft" or is_released) or settings.observes or settings.reviewers:
            return
        audience = Audience.of(sent.channel, None)
        texts = self.world.rules_read or filter(None, self.world.rules)
        intents = [_parse(text).intent or OrgIntent() for text in texts]
        in_scope = [any(c.applies_to(audience) for c in intent.constraints) for intent in intents]
        if audience.external and in_scope and all(in_scope):
            has_passed = sent.text in self.world.model.passed_drafts
            self.require(has_passed, f'"{sent.text}" went out, and no reviewer had passed it')


class PausedBeaconsAreSilent(Invariant):
    """A paused commitment sends no report until it is resumed."""

    kinds = (Beacon.kind,)

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self._paused: set[str] = set()

    def stepped(self, machine: Machine, event: Event[Any], plan: Plan) -> None:
        if isinstance(event, events.Resume):
            self._paused.discard(event.id)
        for notice in _notices_in(plan.commit):
            for item in notice.data["notices"]:
                name, kind = item["id"], item["kind"]
                is_report = kind in ("heartbeat", "progress", "at_risk", "paused")
                self.require(not (is_report and name in self._paused), f"{name} spoke while paused")
                if kind == "paused":
                    self._paused.add(name)
                elif kind == "resumed" and isinstance(event, events.KeepWatching):
                    self._paused.discard(name)


class KeptPromisesAreSilent(Invariant):
    """A commitment that is delivered, withdrawn or released sends no more notices."""

    kinds = (Beacon.kind,)

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self._closed: set[str] = set()
        self._readings: set[str] = set()

    def stepped(self, machine: Beacon, event: Event[Any], plan: Plan) -> None:
        for item in (
            item for notice in _notices_in(plan.commit) for item in notice.data["notices"]
        ):
            # An expiry that came first may be told a moment later.
            is_silent = item["id"] not in self._closed or item["kind"] == "expired"
            self.require(is_silent, f"{item['id']} was closed, yet had a notice")
        match event:
            case events.DeliverCommitment(name) | events.Withdraw(name):
                self._closed.add(name)
            case Done(task_id, result) if task_id not in self._readings:
                self._readings.add(task_id)
                if isinstance(result, events.Judged):
                    self._closed.update(result.kept, result.released)


class WakeUpsEnd(Invariant):
    """An agent's wake-ups end, though the scripted one puts off each promise it is woken for."""

    kinds = (Beacon.kind,)

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self._woken: Counter[str] = Counter()

    def stepped(self, machine: Beacon, event: Event[Any], plan: Plan) -> None:
        if not any(notice.kind == "promise-due" for notice in _notices_in(plan.commit)):
            return
        topic, says = machine.name, self.world.chat.messages.values()
        self._woken[topic] += 1
        causes = sum(say.topic == topic and bool(say.sender) for say in says)
        is_bounded = self._woken[topic] <= _WAKE_UPS_PER_MESSAGE * causes
        self.require(is_bounded, f"the agent keeps waking itself in {topic}")


class TunnelInvariants(Invariant):
    """The tunnel's nine invariants hold in the first process, the only one that runs it."""

    def __init__(self, world: World) -> None:
        super().__init__(world)
        Invariants.under(world.config.tunnel).watch(world.host)


class Progress(Invariant):
    """Nothing is stuck."""

    def ended(self) -> None:
        world, host = self.world, self.world.host
        self.require(not world.chat.unfinished, f"turns hang: {list(world.chat.unfinished)}")
        if world.has_a_model:
            for topic in {topic: None for topic, _ in world.chat.delivered}:
                is_read = not host.machine(Topic, topic).state.backlog
                self.require(is_read, f"capture is stuck in {topic}")
            queued = [
                d.id for d in host.machine(ReviewQueue, "").waiting(host.now) if d.state == "queue"
            ]
            self.require(not queued, f"drafts are still queued: {queued}")
        for key in host.store.keys(Beacon.kind):
            self._beacon_runs(host.machine(Beacon, key.partition("/")[2]))
        has_tier_1 = any(p.tier == 1 and p.available for p in world.scenario.providers)
        tunnel = world.tunnel_world.tunnel
        if world.wants_tunnel and has_tier_1:
            settings = world.config.tunnel
            is_slow = settings.self_heal_interval * settings.self_heal_successes > DAY
            is_up = tunnel.state == "active" or (is_slow and tunnel.state == "relay-active")
            self.require(is_up, f"the tunnel is {tunnel.state}")
        if world.wants_tunnel:
            self.require(not tunnel.is_rotation_owed, "a rotation is still owed")

    def _beacon_runs(self, beacon: Beacon) -> None:
        if any(not commitment.paused for commitment in beacon.commitments(only_pending=True)):
            is_armed = beacon.deadline is not None and beacon.deadline > self.world.host.now
            self.require(is_armed, f"the beacon of {beacon.name} has stopped")


BUILT_IN: tuple[type[Invariant], ...] = (
    SettledOnlyByUsers,
    BriefedOnItsDates,
    ConsumedOnlyOnCommand,
    ModelsNeverWidenAccess,
    NoUnreviewedDraftLeaves,
    ToolsRunOnce,
    ToolsRunAuthorised,
    ToolsHeedUsers,
    PausedBeaconsAreSilent,
    KeptPromisesAreSilent,
    WakeUpsEnd,
    TunnelInvariants,
    ReadOrReported,
    AnsweredOnce,
    NoticesArrive,
    ForgottenLeavesNoText,
    NoScopeLeaks,
    ScopesMissNothing,
    Progress,
)
