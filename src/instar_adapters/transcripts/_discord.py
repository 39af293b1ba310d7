"""A Discord channel, as DiscordChatExporter writes it in JSON."""

from collections.abc import Iterator
from typing import Any

from instar_adapters.transcripts._json import Document, fields, is_set, items, string, word
from instar_adapters.transcripts._transcript import Chat, Format, Reading, Transcript

# Any other type is a notice, worded by the exporter in a person's name.
_SPEECH = ("default", "reply")


def _is_channel(record: dict[str, Any]) -> bool:
    return record.keys() >= {"guild", "channel", "messages"}


def _read(document: Document, reading: Reading) -> Iterator[Transcript]:
    for record in document.objects(reading.skip):
        chat = Chat(reading)
        bots: set[str] = set()
        for message in map(fields, items(record.get("messages"))):
            who = fields(message.get("author"))
            names = [string(who.get(key)) for key in ("nickname", "name", "id")]
            author = reading.speakers.author(names, "agent" if is_set(who.get("isbot")) else "user")
            if word(message.get("type")) not in _SPEECH:
                reading.skip("notice")
            elif word(fields(message.get("reference")).get("type")) == "forward":
                reading.skip("forwarded")
            elif author == "system" or not message.get("content"):
                reading.skip("other bot" if author == "system" else "no text")
            else:
                chat.say(author, message["content"], message.get("timestamp"), names[2])
                if author == "agent":
                    bots.add(names[1][:40])
        if len(bots) > 1 and not reading.speakers.agent_names:
            listed = ", ".join(sorted(bots)[:10])
            reading.warnings.append(f"every bot is taken for the agent ({listed}); use --agent")
        channel = fields(record.get("channel"))
        name = string(channel.get("name"))
        yield chat.transcript(string(channel.get("id")) or None, name and f"#{name}")


DISCORD = Format("Discord", _is_channel, _read)
