"""A turn beside mem0's `search` and `add`. The model finds nothing new for either to store.

`INSTAR_MEM0_PYTHON` names the Python of an environment that has `mem0ai`, without its extras:
those download models. The model's own CPU is counted on neither side.
"""

import base64
import json
import os
import struct
import sys
import threading
from collections import Counter
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import median

import pytest

from benchmarks import peer_turns
from benchmarks.timing import round_process

ROUNDS = 9
REPLY = json.dumps({"signals": [], "contradicts": [], "actsOn": [], "memory": []})
VECTOR = [0.5] * 1536
PACKED = base64.b64encode(struct.pack(f"{len(VECTOR)}f", *VECTOR)).decode()


class Model(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.calls[self.path] += 1
        if self.path.endswith("/embeddings"):
            vector = PACKED if asked.get("encoding_format") == "base64" else VECTOR
            answer = {
                "data": [{"index": n, "embedding": vector} for n in range(len(asked["input"]))]
            }
        else:
            message = {"role": "assistant", "content": REPLY}
            answer = {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}
        body = json.dumps(answer).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


@contextmanager
def model_server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
        server.calls = Counter()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def test_a_turn_against_mem0(tmp_path, target):
    if not (python := os.environ.get("INSTAR_MEM0_PYTHON")):
        pytest.skip("set INSTAR_MEM0_PYTHON to the Python of an environment that has mem0ai")
    with ExitStack() as stack:
        server, sides = stack.enter_context(model_server()), []
        for name, program in (("instar", sys.executable), ("mem0", python)):
            (home := tmp_path / name).mkdir()
            env = {
                "HOME": str(home),
                "MEM0_TELEMETRY": "False",
                "OPENAI_API_KEY": "made-up",
                "OPENAI_BASE_URL": f"http://127.0.0.1:{server.server_port}/{name}",
                "PYTHONPATH": str(Path(__file__).parents[1] / "src"),
            }
            command = [program, peer_turns.__file__, home, name]
            sides.append(stack.enter_context(round_process(command, env)))
        server.calls.clear()
        costs = [[run()["cpu"] for run in sides] for _ in range(ROUNDS)]

    turns = ROUNDS * peer_turns.TOPICS
    assert server.calls["/instar/chat/completions"] == 2 * turns  # Capture, and the draft's check.
    assert server.calls["/mem0/chat/completions"] == turns
    name = "turn through a loopback model: CPU"
    target(name, 1000 * median(ours for ours, _ in costs), scale="ms")
    share = median(ours / theirs for ours, theirs in costs)
    target(f"{name}, against mem0's search and add", share, at_most=0.45)
