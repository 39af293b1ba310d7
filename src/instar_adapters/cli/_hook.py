"""It runs before each of a coding agent's prompts, so it loads little and never gets in the way.

Whatever goes wrong, it prints nothing and exits 0: any other status would show the user an error
or block their prompt. Capture may wait on a model, so a detached process does it. The exception is
a tool call that it was to check and could not, which it puts to the user.
"""

import json
import logging
import os
import subprocess
import sys
import threading
from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

if TYPE_CHECKING:
    from instar_adapters.instar import Instar
    from instar_proto.message import Message

T = TypeVar("T")

GATE_SECONDS = 50
# Starting Python takes the rest of the two seconds.
_BRIEFING_SECONDS = 1.7
_CAPTURE_SECONDS = 150
# Closing only saves counters, which is not worth a wait for another writer's lock.
_CLOSING_SECONDS = 0.2
_MAX_INPUT_BYTES = 16 * 1024 * 1024


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(message)


def _parser(prog_name: str) -> _Parser:
    parser = _Parser(
        prog_name,
        description="Read a coding agent's hook event on stdin and print its topic's briefing. "
        "On any failure, or after 2 seconds, print nothing and exit 0. "
        f"A review or a check may take {GATE_SECONDS} seconds.",
    )
    add, env = parser.add_argument, os.environ.get
    add("--topic", metavar="ID", default=env("INSTAR_TOPIC"), help="by default the session's id")
    add("--project", action="store_true", help="share one topic among a repository's sessions")
    add("--scope", metavar="ID", action="append", help="a topic shared by projects, like user:ann")
    add("--capture", action="store_true", help="vouch that a person types the prompts; track them")
    add("--review", action="store_true", help="at Stop, send back an answer that breaks a rule")
    add("--check-tools", metavar="PATTERN", help="at PreToolUse, check calls of these tools")
    add("--sender", metavar="ID", help="the person whom the agent works for")
    add("--url", help="use this running service, with INSTAR_TOKEN, instead of a store")
    add("--db", metavar="PATH_OR_URL", default=env("INSTAR_DB"), help="the store")
    add("--config", metavar="FILE", default=env("INSTAR_CONFIG"), help="the settings")
    add("--model", metavar="SPEC", help="the model that reads captured prompts")
    add("--json", action="store_true", help="changes nothing: the output is always JSON")
    add("--debug", action="store_true", help="say on stderr what went wrong")
    add("--detached", action="store_true", help=SUPPRESS)
    add("--position", type=int, help=SUPPRESS)
    return parser


def app(arguments: Sequence[str], *, prog_name: str) -> None:
    is_debugging = "--debug" in arguments
    seconds = _CAPTURE_SECONDS if "--detached" in arguments else _BRIEFING_SECONDS
    late = f"{prog_name}: gave up after {seconds} s" if is_debugging else None
    quiet = logging.NullHandler()
    if not is_debugging:
        logging.getLogger().addHandler(quiet)
    try:
        with _exit_after(seconds, late) as watchdog:
            _run(_parser(prog_name).parse_args(arguments), arguments, watchdog.cancel)
    except Exception as error:
        if is_debugging:
            print(f"{prog_name}: {type(error).__name__}: {error}", file=sys.stderr)
    finally:
        logging.getLogger().removeHandler(quiet)


@contextmanager
def _exit_after(
    seconds: float, complaint: str | None = None, output: str | None = None
) -> Iterator[threading.Timer]:
    def leave() -> None:
        _print(output)
        if complaint:
            print(complaint, file=sys.stderr, flush=True)
        os._exit(0)

    # A thread, because nothing inside the work can interrupt a stalled pipe, lock or disk.
    watchdog = threading.Timer(seconds, leave)
    watchdog.daemon = True
    watchdog.start()
    try:
        yield watchdog
    finally:
        watchdog.cancel()


def _run(options: Namespace, arguments: Sequence[str], take_longer: Callable[[], None]) -> None:
    raw = sys.stdin.buffer.read(_MAX_INPUT_BYTES)
    event = json.loads(raw)

    name = event["hook_event_name"]
    is_checking, is_reviewing = (
        name == "PreToolUse" and options.check_tools,
        name == "Stop" and options.review,
    )
    if (is_checking or is_reviewing) and not options.detached:
        take_longer()
        from instar_adapters._coding_agent import unchecked_output

        with _exit_after(GATE_SECONDS, output=unchecked_output() if is_checking else None):
            return (
                _check(options, event) if is_checking else _respond(options, arguments, event, raw)
            )
    return _respond(options, arguments, event, raw)


def _print(output: str | None) -> None:
    if output:
        sys.stdout.buffer.write(f"{output}\n".encode())
        sys.stdout.buffer.flush()


def _topic(options: Namespace, event: dict[str, Any]) -> str:
    from instar_adapters import _coding_agent as coding_agent
    from instar_proto.message import check_topic

    if options.topic or not options.project:
        topic = check_topic(options.topic or event["session_id"])
    else:
        folder = os.environ.get("CLAUDE_PROJECT_DIR") or event["cwd"]
        topic = coding_agent.project_topic(Path(folder))
    if options.debug:
        print(f"topic: {topic}", file=sys.stderr)
    return topic


def _check(options: Namespace, event: dict[str, Any]) -> None:
    from instar_adapters import _coding_agent as coding_agent

    try:
        if not coding_agent.is_chosen(event["tool_name"], options.check_tools):
            return
        call = {"name": event["tool_name"], "arguments": event["tool_input"]}
        call |= {"sender": options.sender, "channel": coding_agent.CHANNEL}
        source = _Remote(options.url, options.scope) if options.url else _Local(options)
        output = coding_agent.tool_output(source.check(_topic(options, event), call))
    except Exception:
        _print(coding_agent.unchecked_output())
        raise
    _print(output)


def _respond(
    options: Namespace, arguments: Sequence[str], event: dict[str, Any], raw: bytes
) -> None:
    from instar_adapters import _coding_agent as coding_agent

    topic = _topic(options, event)
    name = event["hook_event_name"]
    position = options.position if options.detached else coding_agent.position_of(event)
    message = coding_agent.message_in(event, options.sender, position) if options.capture else None

    def show(briefing: str) -> None:
        if briefing:
            _print(coding_agent.output(name, briefing))

    source = _Remote(options.url, options.scope) if options.url else _Local(options)
    if options.detached:
        source.capture(topic, message)
        return
    # With no service, nothing but a later run reads what a model has failed on.
    if message or (options.capture and not options.url and name in coding_agent.BRIEFED_EVENTS):
        _detach([*arguments, f"--position={position}"], raw)
    if name in coding_agent.BRIEFED_EVENTS:
        prompt = event.get("prompt")
        about = coding_agent.subject(prompt) if isinstance(prompt, str) else None
        source.brief(topic, {"about": about, "channel": coding_agent.CHANNEL}, show)
    elif name == "Stop" and options.review and (answer := coding_agent.answer_to_review(event)):
        where = {"channel": coding_agent.CHANNEL, "session": event.get("session_id")}
        _print(coding_agent.stop_output(source.review(topic, answer, where)))


def _detach(arguments: Sequence[str], event: bytes) -> None:
    # With -P, a module in the user's project cannot stand in for one of ours.
    command = [sys.executable, "-P", "-m", __package__, "hook", *arguments, "--detached"]
    child = subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=None if "--debug" in arguments else subprocess.DEVNULL,
        start_new_session=True,
    )
    assert child.stdin
    with child.stdin:
        child.stdin.write(event)


class _Local:
    def __init__(self, options: Namespace) -> None:
        self._options = options
        self._scopes = options.scope

    def brief(self, topic: str, asked: dict[str, Any], show: Callable[[str], None]) -> None:
        async def work(instar: "Instar") -> None:
            show(await instar.briefing(topic, scopes=self._scopes, **asked))
            closing.enter_context(_exit_after(_CLOSING_SECONDS))

        with ExitStack() as closing:
            self._run(work, create=False)

    def capture(self, topic: str, message: "Message | None") -> None:
        from instar_adapters._coding_agent import ID_PREFIX
        from instar_proto.topics.flows import resume

        async def work(instar: "Instar") -> None:
            topics = instar.topics
            if message and (await topics.backfill(topic, [message], scopes=self._scopes)).degraded:
                return
            left_over = await topics.backlog()
            await instar.driver.run(resume(left_over, ID_PREFIX, _CAPTURE_SECONDS))

        self._run(work, create=message is not None)

    def review(self, topic: str, answer: str, where: dict[str, Any]) -> Any:
        return self._ask(lambda instar: instar.review(topic, answer, scopes=self._scopes, **where))

    def check(self, topic: str, call: dict[str, Any]) -> Any:
        return self._ask(lambda instar: instar.check_action(topic, scopes=self._scopes, **call))

    def _ask(self, work: Callable[["Instar"], Awaitable[object]]) -> Any:
        from msgspec import to_builtins

        return to_builtins(self._run(work, create=False))

    def _run(self, work: Callable[["Instar"], Awaitable[T]], *, create: bool) -> T:
        import anyio
        from msgspec.structs import replace

        from instar_adapters.config import load_config
        from instar_adapters.instar import Instar
        from instar_adapters.stores import MemoryStore, SQLiteStore, store_for

        options, default = self._options, Path("instar.toml")
        config = load_config(options.config or (default if default.exists() else None))
        # Loading an embedder takes longer than a hook may.
        config = replace(config, models=replace(config.models, embed=None))
        store = store_for(options.db or config.db)
        if isinstance(store, SQLiteStore) and not create and not store.path.exists():
            if options.debug:
                print(f"there is no database at {store.path}", file=sys.stderr)
            store = MemoryStore()

        async def open_and_work() -> T:
            async with Instar.open(store, config=config, model=options.model, worker=False) as it:
                return await work(it)

        return anyio.run(open_and_work)


class _Remote:
    def __init__(self, url: str, scopes: list[str] | None) -> None:
        self._url = url.rstrip("/")
        self._shared = {"scopes": scopes} if scopes else {}

    def brief(self, topic: str, asked: dict[str, Any], show: Callable[[str], None]) -> None:
        show(self._request("POST", f"{topic}/briefing", asked))

    def capture(self, topic: str, message: "Message | None") -> None:
        assert message
        body = {"author": message.author, "text": message.text, "messageId": message.id}
        self._request("POST", f"{topic}/messages", body | {"sender": message.sender})

    def review(self, topic: str, answer: str, where: dict[str, Any]) -> Any:
        return json.loads(self._request("POST", f"{topic}/review", {"draftText": answer, **where}))

    def check(self, topic: str, call: dict[str, Any]) -> Any:
        return json.loads(self._request("POST", f"{topic}/check-action", call))

    def _request(self, method: str, path: str, body: dict[str, Any]) -> str:
        # Importing httpx alone can take most of the hook's time.
        from urllib.request import Request, urlopen

        data = json.dumps(body | self._shared).encode()
        url = f"{self._url}/topic-intent/{path}"
        request = Request(url, data, {"Content-Type": "application/json"}, method=method)
        if token := os.environ.get("INSTAR_TOKEN", "").strip():
            request.add_unredirected_header("Authorization", f"Bearer {token}")
        with urlopen(request) as response:
            return str(response.read(), "utf-8")
