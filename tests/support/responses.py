"""The Responses API's shapes and its rules on ids, for the fake upstream."""

import json

USAGE = {
    "input_tokens": 7,
    "input_tokens_details": {"cached_tokens": 0},
    "output_tokens": 3,
    "output_tokens_details": {"reasoning_tokens": 0},
    "total_tokens": 10,
}


def context(body, stored):
    """All that the model reads."""
    known = {item.get("id"): item for each in stored.values() for item in each}
    given = (
        known.get(i["id"], i) if i.get("type") == "item_reference" else i for i in body["input"]
    )
    return [*stored.get(body.get("previous_response_id"), []), *given]


def fault_in(body, stored):
    previous, items = body.get("previous_response_id"), context(body, stored)
    if previous and previous not in stored:
        return f"Previous response with id '{previous}' not found."
    known = {item.get("id") for each in stored.values() for item in each}
    for item, following in zip(items, [*items[1:], {}], strict=True):
        is_models = item.get("role") == "assistant" or item.get("type") == "item_reference"
        if is_models and item.get("id") and item["id"] not in known:
            return f"Item with id '{item['id']}' not found."
        if item.get("type") == "reasoning" and following.get("role") == "user":
            return "A reasoning item was provided without its required following item."
    answered = {i["call_id"] for i in items if i.get("type", "").endswith("_call_output")}
    called = {i["call_id"] for i in items if i.get("type", "").endswith("_call")}
    return f"Calls and outputs differ: {answered ^ called}" if answered != called else None


def response(body, number, says, calls, stored):
    output = []
    if says.reasoning:
        summary = [{"type": "summary_text", "text": says.reasoning}]
        output.append({"id": f"rs_{number}", "type": "reasoning", "summary": summary})
    if says.text:
        part = {"type": "output_text", "text": says.text, "annotations": []}
        output.append({"id": f"msg_{number}", "type": "message", "role": "assistant"})
        output[-1] |= {"status": "completed", "content": [part]}
    for call_id, name, given in calls:
        call = {"type": "function_call", "arguments": json.dumps(given)}
        call = {"type": "custom_tool_call", "input": given} if isinstance(given, str) else call
        output.append(call | {"id": f"fc_{call_id}", "call_id": call_id, "name": name})
        output[-1]["status"] = "completed"
    stored[f"resp_{number}"] = context(body, stored) + output
    head = {"id": f"resp_{number}", "object": "response", "created_at": 1, "model": "m"}
    echoes = {"instructions": body.get("instructions"), "tools": body.get("tools", [])}
    settings = {"tool_choice": "auto", "parallel_tool_calls": True, "error": None}
    return head | echoes | settings | {"status": "completed", "output": output, "usage": USAGE}


def events(whole):
    return [
        f"event: response.{kind}\ndata: {json.dumps(data | head)}\n\n"
        for number, (kind, data) in enumerate(_events(whole))
        for head in [{"type": f"response.{kind}", "sequence_number": number}]
    ]


def _events(whole):
    def deltas(kind, text):
        for half in (text[: len(text) // 2], text[len(text) // 2 :]):
            yield f"{kind}.delta", at | {"delta": half}

    yield "created", {"response": whole | {"status": "in_progress", "output": [], "usage": None}}
    for index, item in enumerate(whole["output"]):
        at = {"item_id": item["id"], "output_index": index}
        [key] = {"summary", "content", "arguments", "input"} & set(item)
        yield "output_item.added", {"output_index": index, "item": item | {key: type(item[key])()}}
        if key == "content":
            at, [part] = at | {"content_index": 0, "logprobs": []}, item["content"]
            yield "content_part.added", at | {"part": part | {"text": ""}}
            yield from deltas("output_text", part["text"])
            yield "output_text.done", at | {"text": part["text"]}
            yield "content_part.done", at | {"part": part}
        elif key == "summary":
            at["summary_index"] = 0
            yield from deltas("reasoning_summary_text", item["summary"][0]["text"])
        else:
            yield from deltas(f"{item['type']}_{key}", item[key])
            yield f"{item['type']}_{key}.done", at | {key: item[key]}
        yield "output_item.done", {"output_index": index, "item": item}
    yield "completed", {"response": whole}
