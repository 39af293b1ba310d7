"""The offline door: it quotes what a user states or orders, and knows a plain yes from a no.

It judges nothing. The filter works by exclusion (questions, small talk, passing trouble), because
lists of words that announce a decision miss most real ones.
"""

import re
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from instar_proto._terms import terms_of
from instar_proto.questions._base import Question
from instar_proto.questions.confirmation import Confirmation, Verdict
from instar_proto.questions.corrections import is_correction, overridden, points_of
from instar_proto.questions.extraction import (
    MAX_SIGNALS,
    QUOTED,
    Extraction,
    KnownRef,
    RefKind,
    Signal,
)
from instar_proto.questions.instructions import (
    corrected,
    instruction_cues,
    reads_like_a_rule,
    rules_within,
)


def _words(pattern: str) -> re.Pattern[str]:
    """A pattern for text from `_plain`. Spaces are literal; line breaks only lay it out."""
    return re.compile(re.sub(r"\n\s*", "", pattern))


_CODE_BLOCK = re.compile(r"(```|~~~).*?(?:\1|\Z)", re.DOTALL)
_SENTENCE_END = re.compile(
    r"(?<=[.!?])(?<!\be\.g\.)(?<!\bi\.e\.)(?<!\bvs\.)(?<!\b[DM]r\.)(?<!\bMrs\.)(?<!\bSt\.)"
    r"(?<!\b\d\.)\s+|(?<=[。！？])|\n"
)
_WRAPPED = re.compile(r"\n(?<=[^\n]{59}[a-z,]\n)(?=[a-z])")
_LIST_MARKER = re.compile(r"(?:[-*•]|\d{1,2}[.)])\s+")
_UNSPACED = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]")
_PASTED = re.compile(r">|Traceback \(|File \"|at \S+\(|[\w.]*(?:Error|Exception):|/\w+$|\$ ")

_YES = """yes|yeah|yep|yup|yea|y|sure|correct|right|exactly|absolutely|definitely|of course
    |confirmed|indeed|thats (?:right|correct|it)|it is|we are|i do|👍"""
_NO = "no|nope|nah|n|wrong|incorrect|not anymore|not any more|thats (?:wrong|not right)|👎"
_PLAIN_YES = _words(rf"(?:(?:{_YES})(?: |$))+(?:please|thanks|thank you)?")
_PLAIN_NO = _words(rf"(?:(?:{_NO})(?: |$))+(?:thanks|thank you|sorry)?")
_ASSENT = _words(
    rf"""(?:{_YES}|ok|okay|alright|fine|agreed|deal|perfect|please do|go ahead|go for it
    |(?:(?:that |it )?(?:sounds|looks) (?:good|great|fine|right|perfect)|that works|works for me)
    |(?:good|great|nice) (?:idea|call|plan|shout|point)|thats (?:fine|good|great|perfect)
    |(?:lets |well |please )?(?:do|go with|use|try) (?:that|it|this|those)(?: one| then)?
    |(?:i )?(?:love|like) (?:it|that))(?: |$)"""
)
_BARE_OK = _words(r"(?:(?:ok|okay|right|alright|fine|good|so|great|cool|thanks) ?)+")
_FILLER = _words(
    r"""(?:(?:ok|okay|k|kk|so|well|oh|ah|aha|hm+|um+|ugh|yikes|wow|oops|lol|haha+|hey|hi|hello
    |and|but|also|actually|anyway|btw|right|alright|cool|great|nice|good|awesome|perfect|brilliant
    |lovely|thanks|thank you|thx|cheers|sorry|yeah|yes|yep|sure|no worries|wait|please|then
    |morning|good (?:morning|afternoon|evening|night)|got it|makes sense|fair enough|i see)(?: |$))+
    """
)
_QUESTION = _words(
    r"""(?:what|whats|why|how|hows|who|whos|which|where|wheres)\b(?! i (?:want|need|mean))
    |when (?:is|are|do|does|did|can|will|should|was)\b
    |(?:is|are|was|were|does|did|should|shall|am|isnt|arent|doesnt|has)\b
    |(?:do|have|can|could|would|will) (?:you|we|i|they|it|that|there)\b|any (?:idea|thought)"""
)
_POLITE_ORDER = _words(
    r"""(?:(?:can|could|would|will) (?:you|u|we)|how about we|why dont (?:you|we)) (?:please |also
    | just )?(?!(?:please |also |just )?(?:maybe|perhaps|possibly|look|take a look|have a look|check
    |see|tell|explain|help|show|remind|think|say|recommend|suggest|believe|clarify|summari[sz]e
    |describe|hear|even|really|ever|be able)\b)"""
)
_CHATTER = _words(
    r"""(?:let me (?:think|check|see|get back|have a|ask)|(?:im |i am )?not sure|no idea|i wonder
    |im (?:just )?(?:wondering|curious|back|here|off|tired|exhausted|so|knackered)|i dont know|idk
    |maybe|perhaps|brb|bye|goodbye|see you|talk (?:soon|later|tomorrow)|never ?mind|one sec|hang on
    |hold on|give me a (?:sec|min|moment)|(?:thats|that is) (?:all|it|everything)|back (?:now|from)
    |(?:im )?(?:going|heading|off) (?:for|to|out for) (?:lunch|bed|dinner|a walk|a meeting|coffee)
    |(?:gotta|got to|have to|need to) (?:go|run|dash)$
    |(?:it |that )?(?:works|worked)(?: now| great)?$
    |(?:that|this|it|these|those)(?:s| is| was| are| looks?| sounds?| seems?) (?:really |very |so
    |much |a lot )?(?:good|great|fine|better|helpful|perfect|lovely|amazing|awesome|weird|odd
    |useful)
    |(?:youre|you are|youve been) (?:a |the |so |really )?(?:star|best|great|right|lifesaver|help)
    |(?:ive|i have) been (?:staring|stuck|up|at this)
    |(?:i )?(?:just )?got (?:this|pulled|distracted)
    |i need (?:some |your )?help|(?:i )?hope (?:you|that)|have a (?:good|nice|great)|long day
    |one thing at a time|(?:scrap|scratch|forget) (?:that|it)$|(?:ive |i )?changed my mind$
    |change of plans?$|on second thoughts?$)"""
)
_SMALL_TALK = _words(
    r"""(?:now |first |well |no )*(?:(?:that|this|it) (?:must (?:have been|ve been|feel)|mustve been
    |(?:must be|sounds|seems|is|was) (?:so |really |very |quite )?(?:tough|hard|rough|exciting|nice
    |awful|difficult|frustrating|stressful|fun|scary|interesting|wonderful|fantastic)\b(?! to)
    |sounds like|(?:will|should|can|would) (?:really |also )?help\b|covers\b)
    |(?:thats|its|what|such) (?:an? |so |really |such an? )*(?:great|wonderful|fantastic|excellent
    |awesome|amazing|lovely|shame|pity|pleasure|exciting|interesting)\b|its been (?:a pleasure
    |great)
    |(?:im |i am |were |we are )?(?:so |really |very )?(?:glad|proud|thrilled|delighted
    |sorry to hear
    |happy (?:to hear|for you)|looking forward)\b|i (?:really )?(?:appreciate|look forward)\b
    |congrat|well done|good luck|keep (?:it up|up the)|take care$|youre doing|you(?:ve)? got this
    |i (?:just |also )?want(?:ed)? to (?:touch base|check in|catch up|(?:talk|chat) (?:to|with) you
    |give you (?:an update|some|a few))|(?:lets )?mov(?:e|ing) on\b
    |(?:feel free|dont hesitate) to (?:ask|reach|come))"""
)
_THANKS_OR_APOLOGY = _words(
    r"(?:thanks|thank you|thx|cheers|sorry|apologies) (?:for|about|so much|a lot|again)\b|ugh\b"
)
_PROPOSAL = _words(
    r"""\b(?:shall|should|could|recommend|suggest|propose|how about|what about|want me to|id|would
    |lets|might|can|best|better|usually|most people)\b"""
)
_OPEN_QUESTION = _words(r"(?:and |so )?(?:what|whats|which|who|where|when|how(?! about)|why)\b")
_BARE_ASK = _words(
    r"""(?:(?:shall|should|can|may) (?:i|we)|(?:do you )?want me to) (?:do (?:that|it|so)|go ahead
    |proceed)|(?:is that |does that )?(?:ok|okay|alright|work|sounds? good)(?: for you)?"""
)
_CLOSING_QUESTION = _words(r"\banything else\b|\bhow can i help\b|\bhow are you\b")
_OWN_AFFAIRS = _words(
    r"""\b(?:my|our) (?:\w+ ){0,2}(?:address|name|birthday|phone|number|email|mail|postcode|code
    |timezone|zone|language|size|company|employer|job|role|office|pronouns)
    (?:s\b| is\b| are\b| has changed\b| changed\b)
    |\b(?:i|we|ive|weve)(?: now| have| just| recently| still)* (?:live|work (?:at|as|for|in|from)
    |moved (?:to|house)|speak|own|run an?)\b
    |\b(?:im|i am|we are) (?:now )?(?:based|located|living|called|from|an? (?!bit|little))"""
)
_SEQUEL = _words(r"(?:(?:and|then|also|please) )*\w+ (?:it|them|into)\b")
_RETHINK = _words(
    r"""\b(?:change of plans?|(?:scrap|scratch|forget) (?:that|it)|changed my mind|correction
    |on second thoughts?)$"""
)
_MAY_GO_ON = re.compile(r"""[\d:;`"]| '|, (?:but|so) | but |\b(?:please|instead|use)\b""")
_MAX_JOINED_CHARACTERS = 200
_LONG_SENTENCE = 300
_NEAR = 5


def answer_offline(question: Question[Any]) -> str | None:
    """The reply's text, or None for a question to which this door is no provider."""
    if isinstance(question, Extraction):
        signals = [replace(signal, stance=QUOTED) for signal in _signals(question)]
        return msgspec.json.encode({"signals": _likeliest(signals)}).decode()
    if isinstance(question, Confirmation):
        return msgspec.json.encode({"verdict": _verdict(question.user_reply)}).decode()
    return None


def _likeliest(signals: list[Signal]) -> list[Signal]:
    """The likeliest signals, as many as one message may hold, in their order."""
    if len(signals) <= MAX_SIGNALS:
        return signals
    claims = [(s.ref_kind != "rule", not s.text, -instruction_cues(s.text or "")) for s in signals]
    ranked = sorted(range(len(signals)), key=claims.__getitem__)
    return [signals[n] for n in sorted(ranked[:MAX_SIGNALS])]


def is_bare_answer(reply: str) -> bool:
    """Whether a reply only agrees or declines, and so means nothing without its question."""
    return _is_acceptance(reply) or _verdict(reply) != "ambiguous"


def _verdict(reply: str) -> Verdict:
    plain = _plain(reply)
    if "?" in reply or len(plain) > 60:
        return "ambiguous"
    if _PLAIN_YES.fullmatch(plain):
        return "positive"
    return "negative" if _PLAIN_NO.fullmatch(plain) else "ambiguous"


def _signals(question: Extraction) -> Iterator[Signal]:
    if question.message.author != "user":
        return
    before = question.turn_before
    heard = before and before.author == "agent" and not question.answered_a_confirmation
    agent_said = _sentences(before.text) if before and heard else []
    asked = next((s for s in reversed(agent_said) if s.endswith(("?", "？"))), None)
    if asked and _CLOSING_QUESTION.search(_plain(asked)):
        asked = None
    sentences = _sentences(question.message.text)
    sentences = _with_sequels(sentences, question.message.text)
    sentences = [point for sentence in sentences for point in _points(sentence)]
    known = {item.text: item for item in question.known_items if not item.fixed}
    turns = (turn for turn in (*question.earlier_turns, before) if turn and turn.author == "user")
    last = next((t.text for t in reversed(list(turns)) if t.sender == question.message.sender), "")
    just_said = sorted((text for text in known if text in last), key=last.index)
    stated: list[str] = []
    lead_in = ""
    for index, sentence in enumerate(sentences):
        text = None
        if _is_acceptance(sentence):
            if index == 0 and (proposal := _proposal(agent_said, asked, sentence)):
                text = f"Accepted: {proposal}"
        elif _states_something(sentence, is_answer=index == 0 and asked is not None):
            # A word or two means nothing without the question. A question that offers choices
            # is left out, as it would bring in those that the user did not pick.
            needs_context = asked and index == 0 and _length(sentence) < 3 and _is_open(asked)
            text = f"{sentence} (asked: {asked})" if needs_context else sentence
        if text:
            # Said again with another full stop, it is still the known item.
            text = next((i.text for i in question.known_items if _same(i.text, text)), text)
            # Within one message, statements of one shape are a list.
            meant = lead_in + text
            here = stated[-_NEAR:] if is_correction(meant) else []
            olds = overridden(meant, [*known, *here], [*just_said, *here])
            olds = [old for old in olds if old != text]
            kind = _kind(sentence, question.known_items, [known[o] for o in olds if o in known])
            names = [known[old].id if old in known else old for old in olds]
            first = names[0] if names else None
            yield Signal("new-ref", quote=sentence, text=text, ref_kind=kind, replaces=first)
            yield from (Signal("contradict", sentence, ref_id=old) for old in names[1:_NEAR])
            # An edited message is read after those that corrected it.
            for later in filter(
                is_correction, (each for each in known if each not in (text, *olds))
            ):
                if overridden(later, [text]):
                    yield Signal("conflict", sentence, ref_id=text, conflicts_with=known[later].id)
            stated.append(text)
        lead_in = "Change of plan, " if not text and _RETHINK.search(_plain(sentence)) else ""


def _points(sentence: str) -> list[str]:
    """A briefing shows only the start of a very long sentence, so its rules are quoted apart."""
    return [*points_of(sentence), *rules_within(sentence[_LONG_SENTENCE:])]


def _kind(sentence: str, known: tuple[KnownRef, ...], olds: list[KnownRef]) -> RefKind:
    """Rules and facts are what a scope keeps for the next conversation."""
    if reads_like_a_rule(sentence):
        return "rule"
    # It must last as long, and reach as far, as what it may override.
    if not olds and (terms := set(terms_of(corrected(sentence)))):
        olds = [item for item in known if not terms.isdisjoint(terms_of(item.text))]
    if kinds := {item.kind for item in olds} & {"rule", "fact"}:
        return "rule" if "rule" in kinds else "fact"
    return "fact" if _OWN_AFFAIRS.search(_plain(sentence)) else "decision"


def _with_sequels(sentences: list[str], message: str) -> list[str]:
    """Join "Pass it on." to the statement before it, without which it means nothing."""
    joined: list[str] = []
    for sentence in sentences:
        both = f"{joined[-1]} {sentence}" if joined else ""
        if (
            _SEQUEL.match(_plain(sentence))
            and 0 < len(both) <= _MAX_JOINED_CHARACTERS
            and both in message
            and all(_states_something(s, is_answer=False) for s in (joined[-1], sentence))
            and not _is_acceptance(joined[-1])
        ):
            joined[-1] = both
        else:
            joined.append(sentence)
    return joined


def _same(one: str, other: str) -> bool:
    return (
        abs(len(one) - len(other)) <= 3 and one.rstrip(".!").lower() == other.rstrip(".!").lower()
    )


def _sentences(text: str) -> list[str]:
    text = _WRAPPED.sub(" ", _CODE_BLOCK.sub("\n\n", text))
    parts = (part.strip() for part in _SENTENCE_END.split(text))
    return [part[m.end() :] if (m := _LIST_MARKER.match(part)) else part for part in parts if part]


def _plain(sentence: str) -> str:
    """Lower-case words, one space apart, with no apostrophes or punctuation."""
    return " ".join(re.findall(r"\w+|[👍👎]", re.sub("['’]", "", sentence.lower())))


def _length(sentence: str) -> int:
    """Words; in scripts that use few spaces, two characters count as one."""
    return max(len(sentence.split()), len(_UNSPACED.findall(sentence)) // 2)


def _is_open(question: str) -> bool:
    plain = _plain(question)
    return bool(_OPEN_QUESTION.match(plain)) and " or " not in plain and "," not in question


def _is_acceptance(sentence: str) -> bool:
    plain = _plain(sentence)
    if "?" in sentence or len(plain) > 60 or not _ASSENT.search(plain):
        return False
    rest = _ASSENT.sub("", plain).strip()
    return not rest or bool(_FILLER.fullmatch(rest))


def _proposal(agent_said: list[str], asked: str | None, acceptance: str) -> str | None:
    """What an acceptance adopts. A bare "ok" accepts only what was put as a question."""
    if asked:
        if _OPEN_QUESTION.match(_plain(asked)) or " or " in asked:
            return None
        index = agent_said.index(asked)
        refers_back = len(asked.split()) < 7 and index > 0
        if refers_back and _BARE_ASK.fullmatch(_plain(asked)):
            return agent_said[index - 1]
        return " ".join(agent_said[index - refers_back : index + 1])
    if _BARE_OK.fullmatch(_plain(acceptance)):
        return None
    proposals = [sentence for sentence in agent_said if _PROPOSAL.search(_plain(sentence))]
    if proposals:
        return proposals[-1]
    is_order = re.search(r"\b(?:do|go|use|try)\b", _plain(acceptance))
    return " ".join(agent_said) if is_order and 0 < len(agent_said) <= 2 else None


def _states_something(sentence: str, *, is_answer: bool) -> bool:
    plain = _plain(sentence)
    if _PASTED.match(sentence) or _THANKS_OR_APOLOGY.match(plain):
        return False
    body = plain[filler.end() :] if (filler := _FILLER.match(plain)) else plain
    if not body or _PLAIN_NO.fullmatch(body):
        return False
    if _CHATTER.match(body) and not (" but " in body or any(c.isdigit() for c in body)):
        return False
    is_small_talk = _SMALL_TALK.match(plain) or _SMALL_TALK.match(body)
    if is_small_talk and not (_MAY_GO_ON.search(sentence) or reads_like_a_rule(sentence)):
        return False
    if _POLITE_ORDER.match(body):
        return len(body.split()) > 3
    if sentence.endswith(("?", "？")):
        return False
    if _QUESTION.match(body) and not sentence.endswith("."):
        return False
    least = 2 if body.startswith("use ") and is_correction(sentence) else 3
    return is_answer or _length(sentence) - (len(plain.split()) - len(body.split())) >= least
