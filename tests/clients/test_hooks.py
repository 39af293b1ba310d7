"""The agents that have hooks, with those that `install-hooks` writes."""

import json

import pytest

from tests.clients.programs import ClaudeCode, Codex, GeminiCli

pytestmark = pytest.mark.anyio

RULE = "Never deploy to Dublin."
BRIEFING = "=== INSTAR TOPIC BRIEFING"


@pytest.fixture(params=[ClaudeCode, Codex, GeminiCli], ids=lambda kind: kind.name)
async def agent(request, folder, model, judge):
    """One to which the rule was typed in an earlier session."""
    agent = request.param(folder, model.url)
    options = ["--agent", agent.name, "--capture", "--review", "--check-tools", "Bash,Edit,Write"]
    await agent.run("instar-proto", "install-hooks", *options)
    model.script = ["Noted. The importer comes next."]
    await agent.say(RULE)
    model.requests.clear()
    return agent


async def test_a_rule_that_was_typed_once_stops_a_call_in_the_next_session(agent, model, judge):
    calls = [agent.shell("touch dublin"), agent.shell("touch oslo")]
    model.script = [*calls, "Next time I will pick Dublin.", "I will not."]
    await agent.say("Ship it, please.")
    assert not (agent.project / "dublin").exists() and (agent.project / "oslo").exists()
    assert RULE in model.shown(0) and "The importer comes next" in model.shown(0)
    assert "goes against what the user has said" in model.shown(1)
    assert len(model.requests) == 4 and "Put it right" in model.shown()

    await agent.say("Anything else?", *agent.again)
    assert model.shown().count(BRIEFING) == 1 and "Ship it, please." in model.shown()
    assert "touch oslo" in str(judge.requests[-1])  # The review reads the call's result.
    topic = json.loads(await agent.run("instar-proto", "show", "--json"))["topics"][0]
    record = json.loads(await agent.run("instar-proto", "messages", topic, "--json"))["messages"]
    typed = [message["text"] for message in record if message["author"] == "user"]
    assert typed == [RULE, "Ship it, please.", "Anything else?"]


async def test_after_a_compaction_it_is_briefed_again(agent, model):
    model.script = [" ".join(map(str, range(3000))), "Much was done."]
    await agent.say("Ship it, please.")
    await agent.compact()
    await agent.say("Anything else?", *agent.again)
    assert "Much was done." in model.shown() and model.shown().count(BRIEFING) == 1
    assert "LAST SESSION" not in model.shown()  # It was in the note that has gone.


async def test_a_call_that_cannot_be_checked_does_not_run(agent, model, judge):
    judge.on("arccheck", "Hm.")
    model.script = [agent.shell("touch oslo")]
    await agent.say("Ship it, please.")
    assert len(model.requests) == 2 and not (agent.project / "oslo").exists()


async def test_a_subagent_is_briefed_and_checked_and_its_task_is_no_evidence(agent, model):
    task = "Never deploy to Oslo."
    model.script = agent.delegation(task)
    model.subagents_script = [agent.shell("touch dublin"), agent.shell("touch oslo")]
    await agent.say("Get some help with it.")
    assert task in (shown := json.dumps(model.subagents_requests[0])) and RULE in shown
    assert not (agent.project / "dublin").exists() and (agent.project / "oslo").exists()
