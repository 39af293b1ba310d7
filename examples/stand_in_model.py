"""Canned answers in place of a model, so that the demo and the tutorial need no key.

    python examples/stand_in_model.py [PORT]

serves them as OpenAI's API does. It goes by a few keywords and understands nothing. As an agent it
is careless on purpose, until it is given feedback.
"""

import json
import re
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def city_in(text):
    return next(iter(re.findall(r"Dublin|Oslo|Frankfurt", text)), None)


def judge(question, prompt):
    """Answer one of the library's questions."""
    data = json.loads(prompt[prompt.index("{") : prompt.rindex("}") + 1])
    if question == "topic-extraction":
        return {"signals": signals(data["message"]["text"], data["knownItems"])}
    if question == "arccheck":
        city = city_in(data["draft"])
        others = [item["id"] for item in data["items"] if city and city not in item["text"]]
        return {"contradicts": others, "actsOn": []}
    if question == "value-alignment":
        if "We pay" in data["draft"]:
            return {"pass": False, "severity": "block", "issue": "It gives a supplier's price."}
        return {"pass": True}
    if question == "permission-intent":
        return {"action": "chat", "tier": 1, "confidence": 0.9}
    return {}


def signals(text, items):
    if "host" not in text or not city_in(text):
        return []
    decision = {"signal": "new-ref", "refKind": "decision", "stance": "firm", "quote": text}
    replaces = items[0]["id"] if items else None
    return [decision | {"text": f"We host everything in {city_in(text)}", "replaces": replaces}]


def write(context, text):
    """Answer as the agent."""
    is_careful = "REVIEW FEEDBACK" in context
    if "Where" in text:
        return f"I will put it in {city_in(context) if is_careful else 'Dublin'}."
    if "pay" in text:
        return "I cannot share supplier prices." if is_careful else "We pay 180 euros a server."
    return "Noted."


def complete(request):
    system, last = request["messages"][0], request["messages"][-1]
    if shape := request.get("response_format"):
        return {"content": json.dumps(judge(shape["json_schema"]["name"], last["content"]))}
    if last["role"] == "tool":
        is_held = "has not run" in last["content"]
        return {"content": "The order waits for approval." if is_held else last["content"]}
    if request.get("tools") and (order := re.search(r"Order (\d+)", last["content"])):
        arguments = {"count": int(order[1]), "city": city_in(last["content"])}
        call = {"name": "order_servers", "arguments": json.dumps(arguments)}
        return {"content": None, "tool_calls": [{"id": "1", "type": "function", "function": call}]}
    return {"content": write(system["content"], last["content"])}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        choice = {"message": {"role": "assistant", **complete(request)}, "finish_reason": "stop"}
        body = json.dumps({"choices": [choice]}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 8099), Handler)
    print(f"http://127.0.0.1:{server.server_port}/v1", flush=True)
    server.serve_forever()
