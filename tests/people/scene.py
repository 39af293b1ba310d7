"""Anna and Bob, who use every area. Her sentences have the word Zebra, and his Otter."""

import re
import subprocess

from instar_adapters.chat import Update
from instar_adapters.testing import ScriptedModel
from instar_proto.routing import DoorResult
from tests.support.http import EXAMPLES

ANNA, BOB = "anna-77310", "bob+shop@example.com"
EVERY_AREA = {
    "org": {"intent_file": str(EXAMPLES / "ORG-INTENT.md")},
    "permissions": {"mode": "enforce", "users": {ANNA: "owner", BOB: "owner"}},
    "hub": {"mode": "live", "topic": "hub"},
    "beacon": {"enabled": True, "detect": True},
}


def scripted():
    """Each sentence is an item, a draft that says FORBIDDEN is stopped, and STALL is never read."""

    def extract(data):
        text = data["message"]["text"]
        if "STALL" in text:
            return DoorResult("rate_limited")
        new = {"signal": "new-ref", "refKind": "fact", "text": text, "quote": text}
        return {"signals": [new | {"stance": "firm"}]}

    def align(data):
        if "FORBIDDEN" in data["draft"]:
            return {"pass": False, "severity": "block", "issue": data["draft"], "suggestion": ""}
        return {"pass": True, "severity": "warn", "issue": "", "suggestion": ""}

    def promises(data):
        found = re.findall(r"I'll .*", data["message"]["text"])
        return {"promises": [{"quote": text, "text": text} for text in found], "kept": []}

    model = ScriptedModel()
    model.on("topic-extraction", extract)
    model.on("permission-intent", {"action": "chat", "tier": 1, "confidence": 1})
    model.on("arccheck", {"contradicts": [], "actsOn": []})
    model.on("value-alignment", align)
    model.on("promise-detection", promises)
    model.on("hub-intent", {"intent": None, "confidence": 1})
    return model


def saying(draft):
    async def agent(context, text):
        return draft.format(text)

    return agent


def update(topic, number, text, sender):
    return Update(id=str(number), topic=topic, message_id=str(number), text=text, sender=sender)


def on_disk(folder, *words):
    """The words that are in the folder's bytes. To open the files here would drop our locks."""
    return [
        word for word in words if not subprocess.run(["grep", "-rqiF", word, folder]).returncode
    ]


def where(store, *words):
    """The records, tasks and rows that hold any of the words, for a failure's message."""
    parts = []
    store.dump(parts.append)
    flat = [p for p in parts if not isinstance(p, tuple)]
    for key, snapshot in (p for p in parts if isinstance(p, tuple)):
        flat += [key, *((key, *record) for record in snapshot.records.items())]
    return [part for part in flat if any(word.lower() in repr(part).lower() for word in words)]


async def texts(instar, topic):
    return [ref.text for ref in (await instar.topics.refs(topic)).refs]
