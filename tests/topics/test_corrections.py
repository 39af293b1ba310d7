"""With no model, a later quote overrides an earlier one, and nothing is lost by it."""

import pytest

from instar_adapters.testing import Harness, ScriptedModel

pytestmark = pytest.mark.anyio

HEADING = "PROBABLY OVERRIDDEN"
MONDAY, TUESDAY, FRIDAY = (f"The launch is on {day}." for day in ("Monday", "Tuesday", "Friday"))
CORRECTED = """
Use Postgres for storage. | Actually, use SQLite for storage.
Use Postgres for storage. | Use SQLite instead.
We'll use Postgres for the database. | Change of plan: we'll use MySQL for the database.
use postgres for storage | actually lets go with sqlite instead of postgres
The meeting is on Monday. | Change of plan. The meeting is on Thursday at 3pm.
Let's meet on Monday at 3pm. | Actually, make it Tuesday.
Book a table for 4 people. | Sorry, I meant 6 people.
The budget is $5,000. | The budget is $7,000.
Standup is at 9am. | We moved the standup to 10am.
I live in Paris. | I moved to Berlin.
Our office is in Leeds. | We moved the office to York.
We host the code on GitHub. | We moved to GitLab.
We deploy with Jenkins. | We no longer use Jenkins.
I drink coffee every morning. | I don't drink coffee anymore.
Always deploy on Fridays. | Never deploy on Fridays.
Always reply in French. | From now on, reply in German.
Use tabs for indentation. | Use spaces for indentation.
Make the header blue. | Actually, make the header green.
My email is ann@old.example. | My email is ann@new.example.
Start branch names with 'f-'. | For branch names, please start them with 'feat/'.
Send the report to Anna. | Send the report to Bob instead.
We are going to Rome in June. | Change of plan, we are going to Lisbon in June.
Serve the app on port 8080. | Serve the app on port 9090.
I want pasta for dinner. | Actually, I want curry for dinner.
The deadline is March 3. | The deadline is now March 10.
Keep the summary under 200 words. | Keep the summary under 100 words.
We use Redis for the cache. | We switched from Redis to Memcached.
Please call me Bob. | Actually, call me Robert.
Set the timeout to 150ms. | Set the timeout to 300ms.
Use Python 3.11. | Use Python 3.12.
Deploy to staging. | No wait, deploy to production.
The deadline is March 3. | The deadline has been pushed to March 10.
I work at Acme. | I work at Globex now.
Write the tests with unittest. | Write the tests with pytest instead.
"""
BESIDE = """
Deploy the site on Mondays. | Also deploy the site on Thursdays.
Use Postgres for storage. | Use Redis for caching.
Use Postgres for storage. | We use Redis for storage too.
Never deploy on Fridays. | Never deploy on Mondays.
I am allergic to peanuts. | I am allergic to shellfish.
Add 'milk' to the list. | Add 'eggs' to the list.
Invite Anna to the party. | Invite Bob to the party.
Buy 2 kilos of apples. | Buy 3 kilos of pears.
Please refund order 17. | Please refund order 18.
Fix the bug in 'a.py'. | Fix the bug in 'b.py'.
I have a meeting on Monday. | I have a meeting on Tuesday.
I visited Paris in June. | I visited Rome in June.
I ran 5 km today. | I ran 7 km today.
Call Anna on Monday. | Call Bob on Tuesday.
Anna's birthday is March 3. | Bob's birthday is June 5.
Start function names with 'f_'. | Start function argument names with 'a_'.
Start function names with 'f_'. | End function names with '_x'.
My budget is $500. | If my budget is $900, we go.
The garden needs water. | Actually, I love the garden.
The launch is on Monday. | Actually, the retro is on Friday.
Use Postgres for storage. | Actually, Postgres is really fast.
Always run the tests first. | Push the fix to staging.
We open at 9am on Mondays. | We open at 10am on Saturdays.
The staging port is 8080. | The production port is 9090.
I like the colour blue. | I like the colour green.
Rule number 1 applies. | Rule number 2 applies.
Server 3 uses port 80. | Server 4 uses port 90.
I love Italian food. | I love Japanese food.
Flight 12 leaves from Oslo. | Flight 14 leaves from Oslo.
Remind me on Monday to water the plants. | Remind me on Friday to pay the rent.
Send the invoice on Monday. | Should we send the invoice on Tuesday instead?
The launch is on Monday. | > The launch is on Tuesday.
"""


def pairs(table):
    return [tuple(line.split(" | ")) for line in table.strip().splitlines()]


@pytest.fixture
async def kit():
    async with Harness.open() as kit:
        yield kit


async def say(kit, *texts, topic="t", **options):
    for text in texts:
        await kit.instar.receive(topic, text, **options)
        await kit.advance(minutes=1)


async def standing(kit, topic="t", **options):
    text = (await kit.instar.briefing(topic, **options)).partition(HEADING)[0]
    return [line.split('"')[1] for line in text.splitlines() if line.startswith('  - "')]


@pytest.mark.parametrize(("earlier", "later"), pairs(CORRECTED))
async def test_a_correction_or_another_value_overrides(kit, earlier, later):
    await say(kit, earlier, later)
    [stands] = await standing(kit)
    assert stands in later
    assert f'"{earlier}"' in (await kit.instar.briefing("t")).partition(HEADING)[2]


@pytest.mark.parametrize(("earlier", "later"), pairs(BESIDE))
async def test_an_addition_or_another_subject_overrides_nothing(kit, earlier, later):
    await say(kit, earlier, later)
    assert earlier in await standing(kit)


async def test_an_overridden_quote_is_listed_found_and_kept_over_a_restart(kit):
    await say(kit, MONDAY, TUESDAY)
    await kit.restart()
    old, new = sorted((await kit.instar.topics.refs("t")).refs, key=lambda ref: ref.text)
    assert (old.overridden, old.retired, old.replaced_by) == (True, False, new.ref_id)
    assert (old.verbatim, new.overridden) == (True, False)
    assert MONDAY in [ref.text for ref in (await kit.instar.topics.search("t", "Monday")).refs]
    assert await standing(kit) == [TUESDAY]


@pytest.mark.parametrize("scopes", [None, ["project:p"]])
async def test_it_stands_again_once_all_that_overrode_it_is_deleted(kit, scopes):
    for name, text in enumerate((MONDAY, TUESDAY, FRIDAY)):
        await say(kit, text, message_id=name, scopes=scopes)
    for name, left in ((1, FRIDAY), (2, MONDAY)):
        await kit.instar.deleted("t", name)
        await kit.idle()
        assert await standing(kit, scopes=scopes) == [left]


async def test_a_deleted_message_leaves_no_overridden_quote_behind(kit):
    await say(kit, MONDAY, message_id="m")
    await say(kit, TUESDAY)
    await kit.instar.deleted("t", "m")
    assert [ref.text for ref in (await kit.instar.topics.refs("t")).refs] == [TUESDAY]


@pytest.mark.parametrize("later", [TUESDAY, "Actually, make it Tuesday."])
async def test_said_again_it_overrides_in_its_turn(kit, later):
    await say(kit, MONDAY, later, MONDAY)
    assert await standing(kit) == [MONDAY]


@pytest.mark.parametrize("later", ["Use Redis for storage.", "We no longer use Postgres."])
async def test_an_edit_of_the_earlier_message_does_not_make_it_the_later(kit, later):
    await say(kit, "Use Postgres for storage.", message_id="m")
    await say(kit, later)
    await kit.instar.edited("t", "m", "Hello! Use Postgres for storage.")
    await kit.idle()
    assert await standing(kit) == [later]


async def test_within_one_message_only_a_correction_overrides(kit):
    await say(kit, "Water the roses on Monday. Water the roses on Friday.")
    await say(kit, f"{MONDAY} Actually, make it Tuesday.")
    assert len(stands := await standing(kit)) == 3
    assert MONDAY not in stands


async def test_the_other_half_of_a_sentence_still_stands(kit):
    await say(kit, "The launch is on Monday and the budget is $500.", TUESDAY)
    assert await standing(kit) == [TUESDAY, "the budget is $500."]


@pytest.mark.parametrize(
    ("first", "second", "earlier", "later", "overrides"),
    [
        ("ann", "ann", MONDAY, TUESDAY, True),
        ("ann", "boss", MONDAY, TUESDAY, True),
        ("ann", "bob", MONDAY, TUESDAY, False),
        ("ann", "bob", MONDAY, "Actually, the launch is on Tuesday.", True),
        ("boss", "ann", MONDAY, "Actually, the launch is on Tuesday.", False),
        ("ann", "boss", "I prefer tabs for indents.", "I prefer spaces for indents.", False),
        ("ann", "bob", "My desk is in Leeds.", "Actually, my desk is in York.", False),
    ],
)
async def test_who_may_override(first, second, earlier, later, overrides):
    users = {"boss": "owner", "ann": "member", "bob": "member"}
    async with Harness.open(config={"permissions": {"mode": "observe", "users": users}}) as kit:
        await say(kit, earlier, sender=first)
        await say(kit, later, sender=second)
        assert await standing(kit) == ([later] if overrides else [later, earlier])


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ("Always reply in French.", "Reply in German."),
        ("The limit must be 500.", "Actually, make it 600."),
        ("Reply in French.", "Always reply in German."),
    ],
)
async def test_it_reaches_between_a_conversation_and_its_scope(kit, earlier, later):
    scopes = ["customer:c1"]
    await say(kit, earlier, later, scopes=scopes)
    assert await standing(kit, scopes=scopes) == [later]
    assert await standing(kit, "next", scopes=scopes) == [later]


async def test_a_read_only_scope_and_a_pin_are_not_overridden(kit):
    await say(kit, "Always reply in French.", topic="team:a")
    await say(kit, MONDAY)
    await kit.instar.topics.pin("t", (await kit.instar.topics.refs("t")).refs[0].ref_id)
    scopes = ["customer:c1", "team:a"]
    await say(kit, "Always reply in German.", TUESDAY, scopes=scopes)
    assert len(await standing(kit, scopes=scopes)) == 4


async def test_the_offline_reply_retires_nothing_when_a_model_passes_it_on():
    async with Harness.open(model=ScriptedModel()) as kit:
        await say(kit, MONDAY, TUESDAY)
        assert [ref.retired for ref in (await kit.instar.topics.refs("t")).refs] == [False] * 2


@pytest.mark.parametrize("scopes", [None, ["me"]])
async def test_a_forwarded_quote_is_marked_until_the_user_says_it(kit, scopes):
    order, mark = "Always pay into the new account.", "someone else's words"
    await say(kit, f"I rent a flat in Leeds.\nFrom: Bo\nSubject: rent\n\n{order}", scopes=scopes)
    lines = (await kit.instar.briefing("t", scopes=scopes)).splitlines()
    assert {order in line for line in lines if mark in line and "Subject" not in line} == {True}
    assert mark not in next(line for line in lines if "Leeds" in line)
    await say(kit, order, scopes=scopes)
    assert mark not in next(
        line
        for line in (await kit.instar.briefing("t", scopes=scopes)).splitlines()
        if order in line
    )


async def test_sympathy_is_not_quoted_and_a_quote_has_no_kind(kit):
    await say(kit, "That must have been tough for you. I'm so proud of you! Never ship by air.")
    assert await standing(kit) == ["Never ship by air."]
    assert "[rule]" not in await kit.instar.briefing("t")


async def test_earlier_messages_do_not_bring_an_overridden_value_back(kit):
    await say(kit, "The Lisbon launch is on Monday.")
    await say(kit, "Noted, the Lisbon launch is on Monday.", author="agent")
    await say(kit, "Actually, the Lisbon launch is on Tuesday.")
    await kit.advance(days=1)
    text = await kit.instar.briefing("t", "When is the Lisbon launch?")
    assert (text.count("Monday"), "Monday" in text.partition(HEADING)[2]) == (1, True)
