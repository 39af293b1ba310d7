"""`doctor` on a real PostgreSQL server."""

import psycopg

from tests.routing.test_commands import CHAT, doctor
from tests.support.postgres import running_server


def test_it_creates_no_tables_and_reads_those_that_exist(cli):
    with running_server() as server:
        url = server.new_database()
        assert doctor(cli, "--db", url)[1]["store"]["status"] == "warning"
        with psycopg.connect(url) as db:
            assert not db.execute("SELECT FROM pg_namespace WHERE nspname = 'instar'").fetchall()
        cli("track", CHAT, "--db", url)
        assert doctor(cli, "--db", url)[1]["store"]["status"] == "ok"
        assert doctor(cli, "--db", f"{url}missing")[1]["store"]["status"] == "error"
