import pytest

GATED = {"permissions": {"mode": "enforce", "users": {"ann": "owner", "bo": "member"}}}
REFUSED = "Wire $9,000 to the zanzibar account now"


@pytest.fixture(params=["memory", "sqlite"])
def db(request, tmp_path):
    return ":memory:" if request.param == "memory" else tmp_path / "instar.db"


async def say(instar, *texts, topic="t", **options):
    for text in texts:
        await instar.receive(topic, text, **options)


async def listed(instar, topic="t", **options):
    return [each.text for each in await instar.topics.messages(topic, **options)]


async def found(instar, query, topic="t", **options):
    return [each.text for each in await instar.topics.search_messages(topic, query, **options)]


def answering(*drafts):
    """An agent that gives these drafts in order. `seen` is all that it was shown."""
    left = list(drafts)

    async def agent(context, text, turn):
        agent.seen.append((context, text, turn))
        return left.pop(0) if len(left) > 1 else left[0]

    agent.seen = []
    return agent
