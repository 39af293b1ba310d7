"""What the operator can do on the page. Every form comes to one address, and is done once.

The world may move on while the operator reads. So a form carries a fingerprint of what it was shown
beside, and an action that depends on that refuses a stale one.
"""

from collections.abc import Awaitable, Callable
from typing import Final
from urllib.parse import parse_qsl, quote

import anyio
from msgspec import Struct
from msgspec.structs import replace
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from instar_adapters.instar import Instar
from instar_adapters.starlette import _auth as auth
from instar_adapters.starlette import _inputs as inputs
from instar_adapters.starlette._errors import HttpError
from instar_adapters.starlette._page import html
from instar_adapters.starlette._page.conversation import Exchange, exchange_around
from instar_adapters.starlette._page.personal_data import erase_person
from instar_proto import access, flow
from instar_proto.errors import StateError, UsageError
from instar_proto.internal.topics import Ref
from instar_proto.message import check_topic
from instar_proto.org.views import StoredDraft
from instar_proto.text import digest, one_line
from instar_proto.topics import Topic
from instar_proto.topics.events import TurnSeen

STANDING = "standing"
"""The fingerprint of an item that has been neither retired nor replaced."""

_BY: Final = "operator"
_KEPT_IN_QUERY = ("topic", "panel", "page", "q", "show")
_MAX_ID_CHARACTERS = 300
_HOW_TO_ACT = "To act, open the link that `instar-proto login` prints, given the service's --db."


class Form(Struct, frozen=True):
    id: str
    topic: str
    text: str
    seen: str
    """The fingerprint of what the operator was shown."""


class Action(Struct, frozen=True):
    done: str
    """What the page says afterwards, and the log."""
    run: Callable[[Instar, Form], Awaitable[object]]
    opens_item: bool = False
    """Whether a topic's page then opens at the item: the one that `run` gives, or the form's."""
    erases: bool = False
    """If so, there is no page to go back to, and the log names no person."""


class AskFirst(StateError):
    """Raised to show the operator something new. They may then send the form again."""

    def __init__(self, question: str, quotes: list[str], seen: str) -> None:
        super().__init__(question)
        self.quotes, self.seen = quotes, seen


def draft_fingerprint(draft: StoredDraft, exchange: Exchange) -> str:
    later = [(each.seq, each.digest) for each in exchange.later]
    return digest(repr((draft.text, draft.message, draft.overtaken, later)))


def item_fingerprint(topic: Topic, ref: Ref, now: float) -> str:
    if topic.beliefs.phase(ref, now) not in ("retired", "replaced"):
        return STANDING
    return " ".join(["retired", *(each.id for each in topic.beliefs.standing_for(ref, now))])


async def _unchanged_item(instar: Instar, form: Form) -> Ref:
    def view(topic: Topic, now: float) -> tuple[Ref, str]:
        return replace(ref := topic.beliefs.get(form.id)), item_fingerprint(topic, ref, now)

    ref, fingerprint = await instar.topics.read(form.topic, view)
    if form.seen != fingerprint:
        raise StateError("That item has changed meanwhile, so nothing was done. Look at it again.")
    return ref


async def _confirm(instar: Instar, form: Form) -> None:
    await _unchanged_item(instar, form)
    await instar.topics.confirm(form.topic, form.id, by_operator=True)


async def _correct(instar: Instar, form: Form) -> str:
    old = await _unchanged_item(instar, form)
    if one_line(form.text) == old.text:
        raise UsageError("That is the item's text already, so nothing was changed.")
    new = await instar.topics.record(
        form.topic, form.text, kind=old.kind, settled=True, replaces=old.id, by_operator=True
    )
    if old.pinned:
        await instar.topics.pin(form.topic, new)
    return new


async def _release(instar: Instar, form: Form, text: str | None = None) -> None:
    for draft in (each for each in await instar.org.drafts() if each.id == form.id):
        exchange = await exchange_around(instar, draft)
        if form.seen != (fingerprint := draft_fingerprint(draft, exchange)):
            question = "The conversation has gone on since you were shown this draft."
            raise AskFirst(question, [each.text for each in exchange.later], fingerprint)
    await instar.org.release(form.id, text=text, by=_BY)


async def _is_unedited(instar: Instar, form: Form) -> bool:
    drafts = await instar.org.drafts()
    return any(d.id == form.id and d.text.replace("\r\n", "\n") == form.text for d in drafts)


async def _seen(instar: Instar, form: Form) -> None:
    await instar.driver.run(flow.send(Topic, check_topic(form.topic), TurnSeen(form.id)))


ACTIONS = {
    "confirm": Action("Confirmed the item.", _confirm, True),
    "pin": Action("Pinned the item.", lambda i, f: i.topics.pin(f.topic, f.id), True),
    "unpin": Action("Unpinned the item.", lambda i, f: i.topics.unpin(f.topic, f.id), True),
    "correct": Action("Corrected the item.", _correct, True),
    "retract": Action(
        "Retracted the item.", lambda i, f: i.topics.retract(f.topic, f.id, by_operator=True)
    ),
    "forget": Action("Forgot the item.", lambda i, f: i.forget(f.topic, f.id)),
    "erase-topic": Action("Erased the topic.", lambda i, f: i.forget(f.topic), erases=True),
    "erase-person": Action(
        "Erased the person.", lambda i, f: erase_person(i, f.id, f.seen), erases=True
    ),
    "seen": Action("Marked the turn as seen.", _seen),
    "reread": Action(
        "Queued the messages again.", lambda i, f: i.topics.retry(f.topic, f.id or None)
    ),
    "release": Action("Released the draft.", _release),
    "release-edit": Action("Released the draft as edited.", lambda i, f: _release(i, f, f.text)),
    "drop": Action("Dropped the draft.", lambda i, f: i.org.drop(f.id, by=_BY)),
    "approve": Action("Approved the call.", lambda i, f: i.tools.approve(f.id, by=_BY)),
    "override": Action(
        "Approved the call despite its warning.",
        lambda i, f: i.tools.approve(f.id, by=_BY, override=f.text),
    ),
    "refuse": Action("Refused the call.", lambda i, f: i.tools.refuse(f.id, by=_BY)),
    "dismiss": Action("Dismissed the call.", lambda i, f: i.tools.refuse(f.id, by=_BY)),
    "deliver": Action("Closed the promise as kept.", lambda i, f: i.beacon.deliver(f.id, by=_BY)),
    "withdraw": Action(
        "Closed the promise as no longer owed.",
        lambda i, f: i.beacon.withdraw(f.id, "withdrawn by the operator", by=_BY),
    ),
    "retry-task": Action("Queued the parked work again.", lambda i, f: i.tasks.retry(f.id)),
    "drop-task": Action("Dropped the parked work.", lambda i, f: i.tasks.drop(f.id)),
}


def confirmation(action: str, is_repeat: bool) -> str | None:
    """What to say once an action is done: fixed words, as anyone can write the address."""
    if action not in ACTIONS:
        return None
    return ACTIONS[action].done + " That form came twice, and counted once." * is_repeat


async def act(instar: Instar, request: Request) -> Response:
    """Do what a form asks, and lead back to the page that it came from."""
    auth.require_own_site(request)
    given = await inputs.read_form(instar, request)
    back = dict(parse_qsl(given.get("back", "")[:2000].partition("?")[2]))
    query = {name: back[name] for name in _KEPT_IN_QUERY if name in back}
    try:
        # A double click abandons the first request, which must not stop between noting and doing.
        with anyio.CancelScope(shield=True):
            done, is_new, item = await _act(instar, request, given)
    except Exception as error:
        failure = html.reported(instar, error)
        return html.respond(
            "problem.html",
            failure.status,
            problem=str(failure),
            back=html.link(**query),
            typed=given.get("text"),
            asking=error if isinstance(error, AskFirst) else None,
            given=given,
        )
    query = {} if ACTIONS[done].erases else query
    address = html.link(**query, done=done, again=None if is_new else 1)
    if ACTIONS[done].opens_item and "topic" in query:
        address += f"&item={quote(item)}#{quote(item)}"
    return RedirectResponse(address, 303)


async def _act(instar: Instar, request: Request, given: dict[str, str]) -> tuple[str, bool, str]:
    """Check a form and act. Gives the action, whether the form is new, and the item to open."""
    visitor = await auth.visitor(instar, request)
    if visitor is None:
        raise HttpError(401, f"You are not logged in, so nothing was done. {_HOW_TO_ACT}")
    if not visitor.may_act:
        raise HttpError(403, f"This login only reads, so nothing was done. {_HOW_TO_ACT}")
    token, name = given.get("token", ""), given.get("action", "")
    await auth.require_form_token(instar, visitor.login, token)
    form = Form(*(given.get(field, "") for field in Form.__struct_fields__))
    if name not in ACTIONS or len(form.id) > _MAX_ID_CHARACTERS:
        raise UsageError("The page has no such action.")

    submission = repr((token, name, form))
    if name == "release-edit" and await _is_unedited(instar, form):
        name = "release"
    result: object = None

    async def run(_: access.Act) -> None:
        nonlocal result
        result = await ACTIONS[name].run(instar, form)

    target = "" if ACTIONS[name].erases else form.id
    entry = access.OperatorAction(name, target, check_topic(form.topic) if form.topic else None)
    once = access.act_once(submission, entry)
    is_new = await instar.driver.run(once, {access.Act: run})
    return name, is_new, result if isinstance(result, str) else form.id
