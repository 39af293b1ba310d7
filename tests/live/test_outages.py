"""A served PostgreSQL store that is down, frozen or read-only."""

from contextlib import contextmanager

import httpx
import psycopg
import pytest

from tests.routing.test_commands import doctor
from tests.support.http import AUTHORIZED, running_service
from tests.support.postgres import Server, running_server

MESSAGE = {"author": "user", "text": "We host in Oslo", "messageId": "1"}


@pytest.fixture(scope="module")
def server():
    with running_server() as server:
        yield server


@contextmanager
def stopped(server):
    server.stop()
    try:
        yield
    finally:
        server.start()


@pytest.mark.parametrize("outage", [stopped, Server.frozen], ids=["down", "frozen"])
def test_calls_end_the_briefing_fails_open_and_sigterm_works(server, tmp_path, outage):
    with (
        running_service(tmp_path, "--db", server.new_database()) as (process, url),
        httpx.Client(base_url=url, headers=AUTHORIZED, timeout=30) as client,
    ):
        assert client.post("/topic-intent/t/messages?wait=true", json=MESSAGE).is_success
        with outage(server):
            assert client.post("/topic-intent/t/messages", json=MESSAGE).status_code == 503
            briefing = client.get("/topic-intent/t/briefing")
            assert (briefing.status_code, briefing.text) == (200, "")
            assert [client.get(path).status_code for path in ("/health", "/ready")] == [200, 503]
        assert any(client.get("/ready").is_success for _ in range(10_000))
        assert "Oslo" in client.get("/topic-intent/t/briefing").text
        with outage(server):
            process.terminate()
            assert process.wait(30) == 0


def test_doctor_finds_a_database_that_takes_no_write(cli, server):
    url = server.new_database()
    cli("show", "--db", url)
    with psycopg.connect(url) as db:
        db.execute(f"ALTER DATABASE {db.info.dbname} SET default_transaction_read_only = on")
    assert "read-only" in doctor(cli, "--db", url)[1]["store"]["detail"]
