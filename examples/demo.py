"""A decision, a correction and an old answer outlast a long chat, with no model and no key.

The chat is made up, and its months pass on a virtual clock. The briefing is what the default gives.
Only the check of a draft needs a model, so a stand-in that compares cities does that.
"""

import anyio

from instar_adapters.testing import Harness, ScriptedModel


def compare_cities(question):
    cities = [city for city in ("Dublin", "Oslo") if city not in question["draft"]]
    others = [item for item in question["items"] if any(city in item["text"] for city in cities)]
    return {"contradicts": [item["id"] for item in others], "actsOn": []}


async def main():
    async with Harness.open() as kit:

        async def say(author, text):
            print(f"{author}: {text}")
            return await kit.instar.receive("launch", text, author=author)

        async def other_things(tickets):
            print(f"  ...{len(tickets)} turns about other things, over a month...")
            for number in tickets:
                await kit.advance(hours=7)
                await kit.instar.receive("launch", f"Any news on ticket {number}?")
                await kit.instar.receive("launch", f"Ticket {number} is open.", author="agent")
            await kit.advance(days=1)

        await say("user", "We host everything in Dublin.")
        await say("user", "How should we do backups?")
        await say("agent", "I recommend nightly snapshots, kept for 35 days.")
        await other_things(range(100))
        await say("user", "Actually, we host everything in Oslo.")
        await other_things(range(100, 200))
        inbound = await say("user", "What did you recommend for backups?")
        for line in inbound.briefing.splitlines()[1:-1]:
            print(f"  | {line}")

        print("Two drafts, checked by a stand-in for your model:")
        model = ScriptedModel()
        model.on("arccheck", compare_cities)
        await kit.restart(model=model)
        for draft in ("I will put it in Dublin.", "I will put it in Oslo."):
            review = await kit.instar.review("launch", draft)
            print(f"  {'sent back' if review.redraft else 'passes'}: {draft}")


anyio.run(main)
