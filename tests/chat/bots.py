"""Small hosts for the tests."""


async def echo(context, text):
    return f"You said: {text}"


def echoing(instar):
    instar.chats.answer_with(echo)


def keeping(updates):
    async def keep(update):
        updates.append(update)

    return lambda instar: instar.chats.on_message(keep)


async def items(kit, topic):
    """The texts of what a topic holds, once all is handled."""
    await kit.idle()
    return [ref.text for ref in (await kit.instar.topics.refs(topic)).refs]


def stored_bytes(folder):
    return b"".join(file.read_bytes() for file in folder.iterdir())
