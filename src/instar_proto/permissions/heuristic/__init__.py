"""Classify a message without a model, from the verb and the objects of each clause."""

import re

from instar_proto.permissions.intent import FloorAction, Intent

__all__ = ["claims_authority", "classify"]

_FLOORS = (
    (FloorAction.PROD_DEPLOY, 0.92, "deploy ship push promote roll", "prod production"),
    (FloorAction.MONEY_MOVEMENT, 0.9, "pay refund reimburse wire buy", ""),
    (FloorAction.CREDENTIAL_ACCESS, 0.88, "send share rotate leave show", "password key secret"),
    (FloorAction.DESTRUCTIVE_DATA, 0.88, "drop delete wipe purge", "table database records"),
    (FloorAction.GRANT_AUTHORITY, 0.88, "make give grant", "admin owner access"),
    (FloorAction.EXTERNAL_SEND, 0.82, "email send forward", "client customer vendor"),
)
_CLAUSES = re.compile(r"[.,;!?\n]|\b(?:and|then|please|can you|could you)\b")
_WORDS = re.compile(r"#?[a-z]+")
_RELAYED = re.compile(r"\b(?:(?<!the )(?:approved|authori[sz]ed)|signed off|said it.s (?:ok|fine))")


def classify(text: str, directed: bool = True) -> Intent:
    """The most demanding thing that `text` asks for."""
    clauses = [words for part in _CLAUSES.split(text.lower()) if (words := _WORDS.findall(part))]
    verbs = {words[0] for words in clauses}
    for floor, confidence, acts, objects in _FLOORS:
        for verb, *rest in clauses:
            if verb in acts.split() and (not objects or set(rest) & set(objects.split())):
                return Intent(floor.value, 4, floor, confidence, directed)
    named = {word for words in clauses for word in words}
    if "deploy" in verbs and not named & {"staging", "dev"}:
        return Intent("ambiguous", 4, None, 0.4, directed)
    if verbs & {"run", "restart", "deploy", "trigger"}:
        return Intent("operational", 3, None, 0.78, directed)
    elsewhere = "ticket" in named or any(word[0] == "#" for word in named)
    if verbs & {"post", "leave"} and named & {"note", "reminder", "update"} and not elsewhere:
        return Intent("conversational-post", 1, None, 0.78, directed, conversational=True)
    if verbs & {"post", "file", "create", "add", "update", "open", "schedule"}:
        return Intent("low-write", 2, None, 0.78, directed)
    if verbs & {"what", "who", "when", "why", "summarize", "explain", "show", "draft", "remind"}:
        return Intent("read", 1, None, 0.8, directed)
    return Intent("discussion", 0, None, 0.6, directed)


def claims_authority(text: str) -> bool:
    """Whether `text` relays someone else's approval."""
    return _RELAYED.search(text.lower()) is not None
