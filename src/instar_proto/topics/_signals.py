"""From a model's signals to evidence. The model proposes; only what it can show is taken."""

from collections import Counter
from collections.abc import Callable, Collection

from instar_proto.message import Message
from instar_proto.questions.extraction import RefKind, Signal, Signals
from instar_proto.text import comparable, one_line, redact
from instar_proto.topics._beliefs import AUTHORITATIVE, Beliefs, Evidence, Ref
from instar_proto.topics.settings import EvidenceKind

MAX_REF_CHARACTERS = 1000

_FROM_USER: dict[str, EvidenceKind] = {
    "reref": "user-reref",
    "affirm": "user-affirm",
    "contradict": "contradiction",
}
_FROM_AGENT: dict[str, EvidenceKind] = {"reref": "agent-reref"}


def ref_text(text: str) -> str:
    return one_line(redact(text[: 4 * MAX_REF_CHARACTERS]), MAX_REF_CHARACTERS)


class Reception:
    """Applies what one message signalled. `create` makes a ref, or refuses a forgotten one.

    For a message that is read again, `stated` holds the refs that it had stated, and `is_newer`
    tells those that the user has backed since.
    """

    def __init__(
        self,
        beliefs: Beliefs,
        counts: Counter[str],
        message: Message,
        at: float,
        create: Callable[[RefKind, str], Ref | None],
        stated: Collection[str] = (),
        is_newer: Callable[[str], bool] = lambda ref_id: False,
    ) -> None:
        self._beliefs = beliefs
        self._counts = counts
        self._message = message
        self._at = at
        self._create = create
        self._stated = stated
        self._is_newer = is_newer
        self._by_user = message.author == "user"
        self.events = 0
        self.retired: list[str] = []

    def apply(self, signals: Signals) -> None:
        said = comparable(self._message.text)
        skipped = signals.malformed
        for signal in sorted(signals.valid, key=lambda signal: signal.signal == "conflict"):
            quote = comparable(signal.quote or "")
            if self._by_user and not (quote and quote in said):
                self._counts["capture.signals_unquoted"] += 1
            elif not self._take(signal):
                skipped += 1
        if skipped:
            self._counts["capture.signals_skipped"] += skipped

    def _take(self, signal: Signal) -> bool:
        refs = self._beliefs.refs
        if signal.signal == "new-ref":
            text = ref_text(signal.text or "")
            if not text or signal.ref_kind is None:
                return False
            return self.state(signal.ref_kind, text, signal.replaces) is not None
        if signal.ref_id not in refs:
            return False
        if signal.signal == "conflict":
            pair = [refs[i] for i in {signal.ref_id: 0, signal.conflicts_with: 0} if i in refs]
            settled = [r for r in pair if self._beliefs.confidence(r, self._at) >= AUTHORITATIVE]
            if len(settled) != 2:
                return False
            for ref in settled:
                self.fold(ref.id, "conflict-mark")
            return True
        kind = (_FROM_USER if self._by_user else _FROM_AGENT).get(signal.signal)
        if kind == "contradiction" and self._is_newer(signal.ref_id):
            return False
        if kind is not None:
            self.fold(signal.ref_id, kind)
        return kind is not None

    def state(self, kind: RefKind, text: str, replaces: str | None) -> Ref | None:
        """Take a statement: a new ref, or a repeat of the one that has its text."""
        evidence: EvidenceKind
        if ref := self._beliefs.with_text(text):
            # Stating what was retired, refuted or only the agent's idea makes it stand again;
            # a mere mention's weight would leave the user's own words unbriefed.
            restated = ref.retired or ref.score < 30
            user_evidence: EvidenceKind = "extract-user" if restated else "user-reref"
            evidence = user_evidence if self._by_user else "agent-reref"
        elif ref := self._create(kind, text):
            evidence = "extract-user" if self._by_user else "extract-agent"
            self._counts["capture.refs_created"] += 1
            self._counts[f"capture.refkind_created.{kind}"] += 1
        else:
            return None
        self.fold(ref.id, evidence)
        if self._by_user and replaces in self._beliefs.refs and replaces != ref.id:
            if not self._is_newer(replaces):
                self.fold(replaces, "contradiction", retires=True, by=ref.id)
            elif not self._is_newer(ref.id):
                # The model saw the two in the wrong order: this is the one that was corrected.
                self.fold(ref.id, evidence, retires=True, by=replaces)
        return ref

    def fold(
        self, ref_id: str, kind: EvidenceKind, *, retires: bool = False, by: str | None = None
    ) -> None:
        message = self._message
        if ref_id in self._stated and kind in ("user-reref", "user-affirm"):
            kind = "extract-user"
        event = Evidence(
            ref_id, kind, message.id, self._at, None, message.sender, retires, replaced_by=by
        )
        if self._beliefs.fold(event):
            self.events += 1
            if kind.startswith("extract-"):
                self._counts[f"extraction_total.{kind}:{str(self._by_user).lower()}"] += 1
        if retires:
            self.retired.append(ref_id)
