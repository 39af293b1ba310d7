"""A `cloudflared` that keeps to the real one's command line and log, and stays on loopback.

`FakeCloudflared(folder).path` is the program. Its `mode` says how the next runs go. A running
one forwards a loopback port to its origin, and `transport()` sends requests for its public name
there, so that no test ever resolves that name.
"""

import json
import os
import signal
import socket
import socketserver
import sys
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

_FAILURES = {
    "rate-limited": "ERR Error unmarshaling QuickTunnel response: error code: 1015 "
    'status_code="429 Too Many Requests"',
    "network": 'ERR failed to request quick Tunnel: Post "https://api.trycloudflare.com/tunnel"',
    "crash": "ERR failed to parse quick Tunnel ID: invalid UUID length: 0",
}


class FakeCloudflared:
    """Modes: `ok`, `stubborn` (ignores SIGTERM), `noisy`, `silent` (hangs), `no-udp`, a failure."""

    def __init__(self, folder, mode="ok"):
        self.folder = Path(folder) / "cloudflared"
        self.folder.mkdir()
        self.path = self.folder / "fake-cloudflared"
        self.path.write_text(
            f"#!{sys.executable} -IS\nimport runpy\n"
            f"runpy.run_path({__file__!r})['main']({str(self.folder)!r})\n"
        )
        self.path.chmod(0o755)
        self.resolves = True
        self.forgotten = set()
        """Host names for which the edge answers 530."""
        self.requests = 0
        self.behave(mode)

    def behave(self, mode):
        (self.folder / "mode").write_text(mode)

    def name_tunnel(self, hostname, origin):
        """What a Cloudflare account would know about the named tunnel."""
        (self.folder / "named").write_text(json.dumps([hostname, origin]))

    @property
    def runs(self):
        """Each run's `pid`, `arguments`, `environment`, `hostname` and `edge` port."""
        log = self.folder / "runs"
        return [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []

    @property
    def alive(self):
        return [run["pid"] for run in self.runs if is_alive(run["pid"])]

    def transport(self):
        import httpx

        fake = self

        class Edge(httpx.AsyncHTTPTransport):
            async def handle_async_request(self, request):
                if request.url.host != "127.0.0.1":
                    fake.requests += 1
                    if not fake.resolves:
                        raise httpx.ConnectError("") from socket.gaierror(socket.EAI_NONAME, "")
                    if request.url.host in fake.forgotten:
                        return httpx.Response(530)
                    edges = {run["hostname"]: run["edge"] for run in fake.runs}
                    if request.url.host not in edges:
                        raise httpx.ConnectError("no such tunnel")
                    port = edges[request.url.host]
                    request.url = request.url.copy_with(scheme="http", host="127.0.0.1", port=port)
                return await super().handle_async_request(request)

        return Edge()


def is_alive(pid):
    """A zombie is dead: in a container, nobody may be there to reap an orphan."""
    try:
        os.kill(pid, 0)
        return sys.platform != "linux" or " Z " not in Path(f"/proc/{pid}/stat").read_text()
    except (ProcessLookupError, FileNotFoundError):
        return False


def main(folder):
    folder, arguments = Path(folder), sys.argv[1:]
    mode = (folder / "mode").read_text()
    if mode == "stubborn":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    is_quick = arguments[-1] != "run"
    if is_quick:
        hostname = f"calm-river-{os.getpid()}.trycloudflare.com"
        origin = arguments[arguments.index("--url") + 1]
    else:
        hostname, origin = json.loads((folder / "named").read_text())
    edge = _edge(int(origin.removeprefix("http://127.0.0.1:")))
    environment = {k: v for k, v in os.environ.items() if k.startswith("TUNNEL_")}
    run = {"pid": os.getpid(), "arguments": arguments, "environment": environment}
    with (folder / "runs").open("a") as runs:
        runs.write(json.dumps(run | {"hostname": hostname, "edge": edge}) + "\n")
    if is_quick:
        _log("INF Requesting new quick Tunnel on trycloudflare.com...")
    if mode in _FAILURES:
        _log(_FAILURES[mode])
        sys.exit(1)
    if mode == "no-udp" and "http2" not in arguments:
        _log(f"INF |  https://{hostname}  |")
        for _ in range(2):
            _log('ERR Failed to dial a quic connection error="timeout: no recent network activity"')
    elif mode != "silent":
        _connect(hostname if is_quick else "", is_noisy=mode == "noisy")
    time.sleep(300)


def _connect(hostname, is_noisy):
    if hostname:
        for line in ("+" + "-" * 60 + "+", f"|  https://{hostname}  |", "+" + "-" * 60 + "+"):
            _log(f"INF {line}")
    _log("INF Generated Connector ID: 3b2f6c1e-8d07-429a-b5c3-0e9d7a6f1c22")
    _log(f"INF Starting metrics server on 127.0.0.1:{_metrics(hostname)}/metrics")
    if is_noisy:
        _log("ERR Failed to dial a quic connection connIndex=0")
        sys.stderr.buffer.write(b"\xff" * 1_000_000 + b"\n")
    _log("INF Registered tunnel connection connIndex=0 ip=192.0.2.7 location=ams01")


def _log(line):
    print(time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()), line, file=sys.stderr, flush=True)


def _serve(server):
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server.server_address[1]


def _metrics(hostname):
    pages = {
        "/ready": {"status": 200, "readyConnections": 1, "connectorId": "3b2f6c1e"},
        "/quicktunnel": {"hostname": hostname},
    }

    class Metrics(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.path in pages else 404)
            self.end_headers()
            self.wfile.write(json.dumps(pages.get(self.path)).encode())

    return _serve(HTTPServer(("127.0.0.1", 0), Metrics))


def _edge(origin_port):
    def copy(source, target):
        with suppress(OSError):
            while chunk := source.recv(65536):
                target.sendall(chunk)
            target.shutdown(socket.SHUT_WR)

    class Forward(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError), socket.create_connection(("127.0.0.1", origin_port)) as origin:
                threading.Thread(target=copy, args=(self.request, origin), daemon=True).start()
                copy(origin, self.request)

    server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Forward)
    server.daemon_threads = True
    return _serve(server)
