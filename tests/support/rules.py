"""The makers' rules on order, signatures and caching, for the fake upstream to enforce."""

import json
from hashlib import sha256

BOUND = "Invalid `signature` in `thinking` block. The block is bound to a different conversation."


def blocks(message):
    content = message.get("content") or []
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _unmarked(value):
    if isinstance(value, dict):
        marks = ("cache_control", "prompt_cache_breakpoint")
        return {key: _unmarked(inner) for key, inner in value.items() if key not in marks}
    return [*map(_unmarked, value)] if isinstance(value, list) else value


def prompt(body, messages=None):
    """What the model reads, in order, as JSON texts."""
    if messages is None:
        messages = body.get("messages") or body["input"]
    head = [body.get("tools"), blocks({"content": body.get("system")}), body.get("instructions")]
    parts = [head, *(message | {"content": blocks(message)} for message in messages)]
    return [json.dumps(_unmarked(part), sort_keys=True) for part in parts]


def signature(body, messages=None):
    """Of the thinking that follows these messages."""
    return sha256("".join(prompt(body, messages)).encode()).hexdigest()


def is_cached(body, earlier):
    """A cache is written at a request's end, so only one that begins with it all can read it."""
    read = prompt(body)
    return any(read[: len(written)] == written for written in map(prompt, earlier))


def anthropic_fault(body):
    messages = body["messages"]
    for place, message in enumerate(messages):
        following = messages[place + 1] if place + 1 < len(messages) else None
        if message["role"] == "system" and following and following["role"] == "user":
            return "A system message must be the last, or come before an assistant's."
        own = blocks(message)
        for block in own:
            is_ours = block.get("type") == "thinking" and len(block["signature"]) == 64
            if is_ours and block["signature"] != signature(body, messages[:place]):
                return f"messages.{place}.content.0: {BOUND}"
        calls = [block["id"] for block in own if block.get("type") == "tool_use"]
        if not (calls and following):
            continue
        answers = blocks(following)
        if {block.get("tool_use_id") for block in answers[: len(calls)]} != set(calls):
            return "Each tool_use needs its tool_result at the start of the next message."
        begun = {block["id"] for block in own if block.get("type") == "server_tool_use"}
        later = [block for each in messages[place:] for block in blocks(each)]
        is_pending = begun - {block.get("tool_use_id") for block in later}
        if is_pending and later[-1] is not answers[len(calls) - 1]:
            return "While a server tool is pending, the user's turn may hold only tool results."
    return None


def chat_fault(body):
    awaited = set()
    for message in body["messages"]:
        if message["role"] != "tool" and awaited:
            return "A message with tool_calls must be followed by the tool messages for each."
        awaited.discard(message.get("tool_call_id"))
        awaited |= {call["id"] for call in message.get("tool_calls") or ()}
    return None
