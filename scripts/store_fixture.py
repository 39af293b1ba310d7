"""Write a store of the current format with every area's data in it, for later releases to open.

    python scripts/store_fixture.py [FOLDER]

It writes a SQLite file, its export and a PostgreSQL dump, by default to tests/driver/format-N/.
Never run it for a format that has been released. It needs the dev extra and PostgreSQL's server
programs, and fails if a stored machine or a journal is left without data.
"""

import logging
import os
import re
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from instar_adapters.stores import SQLiteStore, backup, store_for  # noqa: E402
from instar_proto.runtime import FORMAT_VERSION  # noqa: E402
from tests.driver import every_area  # noqa: E402
from tests.support import postgres  # noqa: E402


def postgres_dump(export):
    with postgres.running_server() as server:
        url = server.new_database()
        with closing(store_for(url)) as store:
            store.open()
            backup.restore(store, export)
        command = [postgres.programs() / "pg_dump", "--no-owner", "--column-inserts", url]
        dump = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    # Only the statements stay: session settings and psql's own commands would not replay.
    return re.sub(r"(?m)^(--.*|SET .*|SELECT pg_catalog\.set_config.*|\\.*|)\n", "", dump)


def write(folder):
    logging.disable()  # The scene fails some work on purpose.
    os.environ |= every_area.ENVIRONMENT
    folder.mkdir(exist_ok=True)
    with TemporaryDirectory() as scratch:
        db = Path(scratch, "store.sqlite")
        anyio.run(every_area.fill, db)
        with closing(SQLiteStore(db)) as store:
            store.open()
            backup.export(store, Path(scratch, "export.jsonl"))
        for name in ("store.sqlite", "export.jsonl"):
            shutil.copyfile(Path(scratch, name), folder / name)
    (folder / "postgres.sql").write_text(postgres_dump(folder / "export.jsonl"))


if __name__ == "__main__":
    write(Path(sys.argv[1]) if sys.argv[1:] else ROOT / f"tests/driver/format-{FORMAT_VERSION}")
