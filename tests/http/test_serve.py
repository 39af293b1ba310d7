"""`instar-proto serve`, as a process."""

import json
import os
import signal
import socket
import subprocess
from contextlib import ExitStack

import httpx
import pytest

from instar_adapters.areas.tunnel import TunnelArea
from tests.support import warm
from tests.support.http import AUTHORIZED, COMMAND, TOKEN, running_service
from tests.support.manual import each_examples


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_it_refuses_a_huge_body_follows_a_rotation_and_stops_cleanly(tmp_path, backend):
    with (
        running_service(tmp_path, "--backend", backend) as (process, url),
        httpx.Client(base_url=url, headers=AUTHORIZED, timeout=60) as client,
    ):
        assert url.startswith("http://127.0.0.1:")
        for body in (b" " * 20_000_000, iter([b" " * 1_000_000] * 20)):
            assert client.post("/topic-intent/t/messages", content=body).status_code == 413
        new = subprocess.check_output(
            [warm.instar_proto(), "token", "--rotate"], cwd=tmp_path, text=True
        )
        assert client.get("/topic-intent").status_code == 403
        client.headers["Authorization"] = f"Bearer {new.strip()}"
        with client.stream("GET", "/notices/stream") as stream:
            assert stream.status_code == 200
            process.terminate()
            assert process.wait(30) == 0
    assert (tmp_path / "serve.log").read_text() == ""
    with running_service(tmp_path) as (_, url):
        assert httpx.get(f"{url}/topic-intent", headers=AUTHORIZED, timeout=60).status_code == 403
    log = (tmp_path / "serve.log").read_text()
    assert "retired" in log and TOKEN not in log


@each_examples("curl.sh")
def test_curl_alone_settles_an_item_and_reads_it_after_a_restart(tmp_path, examples):
    output = subprocess.check_output(
        ["sh", examples / "curl.sh"],
        cwd=tmp_path,
        env={**os.environ, "PATH": warm.path(), "TMPDIR": str(tmp_path)},
        text=True,
        timeout=100,
    )
    steps = ['"tier":"tentative"', '"tier":"authoritative"', "restart", "SETTLED"]
    places = [output.rindex(step) for step in steps]
    assert places == sorted(places) and "Oslo" in output[places[-1] :]


def test_with_auth_off_it_answers_only_to_loopback_names(tmp_path):
    (tmp_path / "instar.toml").write_text("[server]\nauth = false\n")
    with running_service(tmp_path) as (_, url), httpx.Client(base_url=url, timeout=60) as client:
        assert client.get("/topic-intent").status_code == 200
        assert client.get("/topic-intent", headers={"Host": "example.test"}).status_code == 403


def test_with_tunnel_it_exposes_the_port_that_it_listens_on(cli, monkeypatch):
    exposed = []

    async def expose(area, port):
        socket.create_connection(("127.0.0.1", port)).close()
        exposed.append((area._config.tunnel.enabled, f"http://127.0.0.1:{port}"))
        signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(TunnelArea, "expose", expose)
    status, output, _ = cli("serve", "--tunnel", "--port", 0, "--json")
    assert (status, exposed) == (0, [(True, json.loads(output)["url"])])


def test_what_cannot_work_is_named(cli, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "in use" in cli("serve", "--port", taken.getsockname()[1])[2]
    assert "port" in cli("serve", "--port", 70000)[2]
    assert "--backend" in cli("serve", "--backend", "curio")[2]
    (tmp_path / "instar.toml").write_text("[server]\nauth = false\n")
    assert "needs auth" in cli("serve", "--tunnel")[2]
    assert "must be loopback" in cli("serve", "--host", "0.0.0.0")[2]
    assert not (tmp_path / "instar.db").exists()


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_streams_are_capped_and_fit_whatever_the_shells_limit(tmp_path, backend):
    def open_stream():
        stream = stack.enter_context(socket.create_connection(address, timeout=60))
        head = f"GET /notices/stream HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {TOKEN}\r\n\r\n"
        stream.sendall(head.encode())
        return stream, int(stream.recv(4096).split()[1])

    limited = ["sh", "-c", 'ulimit -Sn 48; exec "$@"', "sh", *COMMAND]
    service = running_service(tmp_path, "--backend", backend, command=limited)
    with service as (_, url), ExitStack() as stack:
        address = ("127.0.0.1", httpx.URL(url).port)
        streams, statuses = zip(*(open_stream() for _ in range(110)), strict=True)
        assert statuses == (200,) * 100 + (503,) * 10
        while streams[-1].recv(4096):  # A refused client holds no socket of ours.
            pass
        with httpx.Client(base_url=url, headers=AUTHORIZED, timeout=60) as client:
            assert "max_streams" in client.get("/notices/stream").json()["error"]
            assert client.get("/health").status_code == 200
        streams[0].close()
        assert any(open_stream()[1] == 200 for _ in range(200))
    assert (tmp_path / "serve.log").read_text() == ""
