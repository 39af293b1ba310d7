"""Half an emoji and numbers of 5,000 digits, over HTTP, on the command line and in the library."""

import json
import re
import sys
import tomllib

import pytest

from instar_adapters.starlette.routes import APIS
from instar_adapters.testing import Harness, ScriptedModel
from instar_proto import UsageError
from instar_proto.message import topic_for
from tests.lowest.test_commands import commands
from tests.support.http import EVERY_AREA, client_for

pytestmark = pytest.mark.anyio

DIGITS = "9" * 5000


@pytest.mark.parametrize(
    "odd",
    ["\ud83d", "\ude00", "\ude00\ud83d", "\ud83d😀", "😀", r"\ud83d", "\\\ud83d", "\ud83d\n"],
    ids=ascii,
)
async def test_half_an_emoji_is_taken_as_the_library_takes_it(kit, client, odd):
    text = f"We host in Oslo {odd} from now on."
    body = json.dumps({"author": "user", "text": text})
    response = await client.post("/topic-intent/http/messages", content=body)
    assert response.status_code == 202
    await kit.instar.receive("library", text)
    await kit.idle()
    ours, theirs = [(await kit.instar.topics.refs(name)).refs for name in ("http", "library")]
    assert sorted(ref.text for ref in ours) == sorted(ref.text for ref in theirs)
    assert any("Oslo" in ref.text and "?" not in ref.text for ref in ours)
    draft = json.dumps({"draftText": text})
    assert (await client.post("/topic-intent/http/review", content=draft)).json()["send"]


async def test_no_route_fails_on_a_long_number_or_half_an_emoji():
    def names(operation, part):
        return getattr(operation.takes.get(part), "__struct_encode_fields__", ())

    async with (
        Harness.open(config=tomllib.loads(EVERY_AREA), model=ScriptedModel()) as kit,
        client_for(kit.instar) as client,
    ):
        for operation in (each for api in APIS for each in api.operations):
            if operation.path in ("/notices/stream", "/auth/rotate"):
                continue
            plain = re.sub(r"{\w+}", "7", operation.path)
            long = {re.sub(r"{\w+}", each, operation.path) for each in (DIGITS, f"CMT-{DIGITS}")}
            requests = [(path, "") for path in long]
            requests += [(f"{plain}?{name}={DIGITS}", "") for name in names(operation, "query")]
            for value in (DIGITS, f'"{DIGITS}"', r'"\ud83d"') if "body" in operation.takes else ():
                fields = [f'"{name}": {value}' for name in names(operation, "body")]
                requests += [(plain, f"{{{body}}}") for body in (*fields, ",".join(fields))]
            for path, body in requests:
                response = await client.request(operation.method, path, content=body)
                assert response.status_code != 500, (operation.path, path[:60], body[:60])


async def test_the_library_names_a_long_number(kit):
    number, instar = 10**5000, kit.instar
    for named, call in [
        ("topic", lambda: instar.receive(number, "Hi")),
        ("topic", lambda: instar.topics.refs(number)),
        ("topic", lambda: instar.forget(number)),
        ("sender", lambda: instar.receive("t", "Hi", sender=number)),
        ("message_id", lambda: instar.receive("t", "Hi", message_id=number)),
        ("scope", lambda: instar.receive("t", "Hi", scopes=[number])),
        ("key", lambda: topic_for("customer", number)),
    ]:
        with pytest.raises(UsageError, match=named):
            await call()


@pytest.mark.parametrize("odd", [DIGITS, "\udcff"], ids=["digits", "not UTF-8"])
def test_no_command_ends_in_a_traceback(cli, tmp_path, odd):
    sys.stderr.reconfigure(errors="backslashreplace")  # As outside pytest.
    (tmp_path / "instar.toml").write_text("[beacon]\nenabled = true\n")
    (tmp_path / "chat.txt").write_text("User: We host in Oslo.")
    assert cli("track", "chat.txt")[0] == 0
    for words, parameters in (each.values for each in commands()):
        if count := sum(each.param_type_name == "argument" for each in parameters):
            status, _, error = cli(*words, *[odd] * count)
            assert status == 0 or error, words


def test_a_long_number_in_the_settings_is_named(cli, tmp_path):
    (tmp_path / "instar.toml").write_text(f"[tunnel]\nowner = {DIGITS}\n")
    status, _, error = cli("show")
    assert status == 1 and "too many digits" in error
