"""A decision outlasts a long chat and is reversed, and a draft that forgets this is caught.

The agent and the model's readings are canned. The briefing and the redraft loop are the library's.
"""

import json

import anyio
from stand_in_model import judge, write

from instar_adapters import Instar


async def model(prompt):
    return json.dumps(judge(prompt.name, prompt.user))


async def main():
    async with Instar.open(":memory:", model=model) as instar:

        async def agent(context, text):
            drafts.append(write(context, text))
            return drafts[-1]

        async def show_briefing():
            for line in (await instar.briefing("launch")).splitlines()[1:-1]:
                print(f"  briefing | {line}")

        drafts = []
        print("user: We host everything in Dublin.")
        await instar.reply("launch", "We host everything in Dublin.", agent)
        print("  ...200 turns about other things...")
        for number in range(200):
            await instar.reply("launch", f"Any news on ticket {number}?", agent)
        await show_briefing()

        for text in ["Change of plan: we host everything in Oslo.", "Where will the database go?"]:
            print(f"user: {text}")
            drafts.clear()
            turn = await instar.reply("launch", text, agent)
            if "Oslo" in text:
                await show_briefing()
        for draft in drafts[:-1]:
            print(f"  draft, sent back: {draft}")
        print(f"agent: {turn.text}")


anyio.run(main)
