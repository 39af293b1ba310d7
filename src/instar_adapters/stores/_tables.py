"""The tables of a SQL store, and the statements on keys' records and terms.

    format        one row, with the floor above which an erased key's versions go on
    versions      each key's version, and when its machine is next due
    records       each key's records, with a checksum and the version that wrote each
    deletions     for each key and table of records, the last version that deleted from it
    sources       a number for each key that has terms
    terms         the search index
    jobs          stored tasks
    journal_rows  the rows of all journals
    leases        named locks

Each store creates them in its own dialect. The statements here suit both.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any, Protocol, TypeVar
from zlib import crc32

from msgspec.structs import astuple

from instar_proto.errors import DamagedData
from instar_proto.internal.runtime import Changes, StoredTask
from instar_proto.machine import Index
from instar_proto.runtime import Commit

T = TypeVar("T")

INDEXES = """
CREATE INDEX records_by_version ON records (key, version);
CREATE INDEX versions_due ON versions (kind, due);
CREATE INDEX jobs_due ON jobs (kind, due);
CREATE INDEX jobs_topic ON jobs (topic) WHERE topic IS NOT NULL;
CREATE INDEX jobs_person ON jobs (person) WHERE person IS NOT NULL;
CREATE INDEX journal_rows_journal ON journal_rows (journal, seq);
CREATE INDEX journal_rows_topic ON journal_rows (topic, journal, seq) WHERE topic IS NOT NULL;
CREATE INDEX journal_rows_person ON journal_rows (person, journal, seq) WHERE person IS NOT NULL
"""
TASK = "key, id, kind, body, topic, created, due, attempts, owner, reason, person"
ROW = "journal, at, body, topic, seq, person"
"""The columns of a `StoredTask` and of a `LogRow`, in the order of their fields."""

_ROWS_AT_ONCE = 64


class Cursor(Protocol):
    @property
    def rowcount(self) -> int: ...
    def fetchall(self) -> list[Any]: ...


class Connection(Protocol):
    """A database connection whose placeholders are `?`."""

    def execute(self, sql: str, parameters: Sequence[Any] = ..., /) -> Cursor: ...


def batches(values: list[T]) -> Iterator[list[T]]:
    """Values in groups, one for each statement. Each is a round trip, or a wait for the GIL."""
    for start in range(0, len(values), _ROWS_AT_ONCE):
        yield values[start : start + _ROWS_AT_ONCE]


@lru_cache(_ROWS_AT_ONCE)
def placeholders(count: int) -> str:
    return f"({', '.join('?' * count)})"


def insert_task(db: Connection, task: StoredTask) -> None:
    sql = f"INSERT INTO jobs ({TASK}) VALUES {placeholders(11)} ON CONFLICT DO NOTHING"
    db.execute(sql, astuple(task))


# Keys and records


# It names only the table: a deleted record's own name may be something to forget.
_NOTE_DELETION = (
    "INSERT INTO deletions VALUES (?, ?, ?)"
    " ON CONFLICT (key, prefix) DO UPDATE SET version = excluded.version"
)


def version(db: Connection, key: str) -> int:
    rows = db.execute("SELECT version FROM versions WHERE key = ?", (key,)).fetchall()
    return int(rows[0][0]) if rows else 0


def changes(db: Connection, key: str, since: int, without: Collection[str]) -> Changes:
    if since:
        return _changes_since(db, key, since, without)
    sql, ranges = _whole_query(frozenset(without))
    parameters = [key, *(value for bounds in ranges for value in (key, *bounds))]
    current, due = 0, None
    records: dict[str, bytes | None] = {}
    for name, body, number, its_due in db.execute(sql, parameters).fetchall():
        if name is None:
            current, due = number, its_due
        elif name not in without:  # A record with a table's bare name lies outside its range.
            records[name] = checked(key, name, body, number)
    return Changes(current, due, records)


def _changes_since(db: Connection, key: str, since: int, without: Collection[str]) -> Changes:
    ranges = [bound for table in without for bound in (f"{table}/", f"{table}0")]
    parameters = (key, key, since, *ranges, *(key, since, "/", *without) * 2, key)
    rows = db.execute(_since_query(len(without)), parameters).fetchall()
    parts: list[list[Any]] = [[], [], [], [], []]
    for part, *row in rows:
        parts[part].append(row)
    head, [[_, _, oldest, _]], written, listed, named = parts
    if not (head and oldest) or not oldest <= since <= head[0][2]:
        return changes(db, key, 0, without)  # It was erased, or put back to an earlier state.
    records: dict[str, bytes | None] = {row[0]: None for row in named}
    records |= {name: checked(key, name, body, stored) for name, body, stored, _ in written}
    records = {n: body for n, body in records.items() if n.partition("/")[0] not in without}
    return Changes(head[0][2], head[0][3], records, {row[0] for row in listed})


@lru_cache(64)
def _since_query(left_out: int) -> str:
    """The query for a key's changes. It is one statement, so that all is of one moment.

    Each row begins with the number of its part: 0 for the key's version, 1 for that of its oldest
    record, 2 for a record written since, 3 for a table that has lost one, and 4 for each name that
    such a table still has.
    """
    lost = f"d.key = ? AND d.version > ? AND prefix NOT IN {placeholders(left_out + 1)}"
    return f"""
        SELECT 0, NULL, NULL, version, due FROM versions WHERE key = ?
        UNION ALL SELECT 2, name, body, checksum, NULL FROM records WHERE key = ? AND version > ?
            {" AND (name >= ? AND name < ?) IS NOT TRUE" * left_out}
        UNION ALL SELECT 3, prefix, NULL, NULL, NULL FROM deletions AS d WHERE {lost}
        UNION ALL SELECT 4, name, NULL, NULL, NULL FROM deletions AS d CROSS JOIN records AS r
            WHERE {lost} AND r.key = d.key AND name >= prefix AND name < prefix || '0'
        UNION ALL SELECT 1, NULL, NULL, min(version), NULL FROM records WHERE key = ?"""


@lru_cache(64)
def _whole_query(without: frozenset[str]) -> tuple[str, list[tuple[str, ...]]]:
    """The one statement that reads a key, and the ranges of names between the tables left out."""
    part = " UNION ALL SELECT name, body, checksum, NULL FROM records WHERE key = ? AND name >= ?"
    ranges: list[tuple[str, ...]] = []
    start = ""
    for prefix in sorted(f"{table}/" for table in without):
        ranges.append((start, prefix))
        start = f"{prefix[:-1]}0"  # The character after the slash.
    head = "SELECT NULL, NULL, version, due FROM versions WHERE key = ?"
    return head + f"{part} AND name < ?" * len(ranges) + part, [*ranges, (start,)]


def look_up(db: Connection, key: str, names: Collection[str]) -> dict[str, bytes]:
    found = {}
    for some in batches(list(names)):
        where = f"key = ? AND name IN {placeholders(len(some))}"
        sql = f"SELECT name, body, checksum FROM records WHERE {where}"
        for name, body, stored in db.execute(sql, (key, *some)).fetchall():
            found[name] = checked(key, name, body, stored)
    return found


def advance_version(db: Connection, commit: Commit) -> int:
    """Give the key its next version. 0 if it no longer has the one that the commit read."""
    key = commit.key
    if commit.version:
        sql = "UPDATE versions SET version = version + 1, due = ? WHERE key = ? AND version = ?"
        is_done = db.execute(sql, (commit.due, key, commit.version)).rowcount
        return commit.version + 1 if is_done else 0
    # NOT EXISTS is of the same moment as the floor, which another may be raising to erase the key.
    is_done = db.execute(
        "INSERT INTO versions SELECT ?, ?, version_floor + 1, ? FROM format"
        " WHERE NOT EXISTS (SELECT 1 FROM versions WHERE key = ?) ON CONFLICT DO NOTHING",
        (key, key.partition("/")[0], commit.due, key),
    ).rowcount
    return version(db, key) if is_done else 0


def write(db: Connection, written: Iterable[tuple[str, int, Mapping[str, bytes | None]]]) -> None:
    """Apply each (key, version, records) in turn."""
    kept: dict[tuple[str, str], tuple[object, ...]] = {}
    for key, at_version, records in written:
        gone = []
        for name, body in records.items():
            if body is None:
                gone.append(name)
                kept.pop((key, name), None)
            else:
                kept[key, name] = (key, name, at_version, checksum(key, name, body), body)
        for names in batches(gone):
            sql = f"DELETE FROM records WHERE key = ? AND name IN {placeholders(len(names))}"
            db.execute(sql, (key, *names))
        for prefix in sorted({name.partition("/")[0] for name in gone}):
            db.execute(_NOTE_DELETION, (key, prefix, at_version))
    for rows in batches(list(kept.values())):
        db.execute(_upsert_records(len(rows)), list(chain.from_iterable(rows)))


@lru_cache(_ROWS_AT_ONCE)
def _upsert_records(rows: int) -> str:
    return (
        "INSERT INTO records (key, name, version, checksum, body)"
        f" VALUES {', '.join([placeholders(5)] * rows)} ON CONFLICT (key, name) DO UPDATE"
        " SET version = excluded.version, checksum = excluded.checksum, body = excluded.body"
    )


def erase(db: Connection, key: str) -> None:
    # This locks the key, so that the version read next is its last.
    db.execute("UPDATE versions SET due = NULL WHERE key = ?", (key,))
    if last := version(db, key):
        db.execute("UPDATE format SET version_floor = ? WHERE version_floor < ?", (last, last))
    for table in ("records", "deletions", "jobs", "versions"):
        db.execute(f"DELETE FROM {table} WHERE key = ?", (key,))
    drop_terms(db, key)


def checksum(key: str, name: str, body: bytes) -> int:
    return crc32(body, crc32(f"{key} {name}".encode()))


def checked(key: str, name: str, body: object, stored: int | None) -> bytes:
    """A record's body, or `DamagedData` if its checksum is wrong. Format 1 has None for one."""
    if not isinstance(body, bytes) or stored not in (None, checksum(key, name, body)):
        raise DamagedData(f"a stored record of {key} is damaged: its checksum is wrong")
    return body


# The index
#
# A key has a number there, as its name would be most of each row. Keys share a shelf, 64 to each,
# on which rows are sorted by term. So one index serves both ways: a search across keys looks once
# on each shelf, and a key's writes and its erasure stay on its own.


_OF_KEY = (
    "shelf = (SELECT number >> 6 FROM sources WHERE key = ?)"
    " AND slot = (SELECT number & 63 FROM sources WHERE key = ?)"
)


def drop_terms(db: Connection, key: str) -> None:
    db.execute(f"DELETE FROM terms WHERE {_OF_KEY}", (key, key))
    db.execute("DELETE FROM sources WHERE key = ?", (key,))


def change_terms(db: Connection, key: str, changes: Iterable[Index]) -> None:
    added: dict[int, list[tuple[int, int]]] = {}
    for each in changes:
        if each.document is None:
            drop_terms(db, key)
            added.clear()
            continue
        for terms in batches(list(each.removed)):
            where = f"{_OF_KEY} AND document = ? AND term IN {placeholders(len(terms))}"
            db.execute(f"DELETE FROM terms WHERE {where}", (key, key, each.document, *terms))
        earlier = [row for row in added.get(each.document, ()) if row[0] not in each.removed]
        added[each.document] = earlier + [(term, each.document) for term in each.added]
    if rows := sorted(chain.from_iterable(added.values())):
        shelf, slot = divmod(_number(db, key), 64)
        for some in batches(rows):
            values = [value for term, document in some for value in (shelf, term, slot, document)]
            db.execute(_insert_terms(len(some)), values)


def _number(db: Connection, key: str) -> int:
    if not (rows := db.execute("SELECT number FROM sources WHERE key = ?", (key,)).fetchall()):
        db.execute("INSERT INTO sources (key) VALUES (?)", (key,))
        return _number(db, key)
    return int(rows[0][0])


@lru_cache(64)
def _insert_terms(rows: int) -> str:
    return f"INSERT INTO terms VALUES {', '.join([placeholders(4)] * rows)} ON CONFLICT DO NOTHING"


def postings(db: Connection, key: str, terms: Sequence[int], limit: int) -> list[list[int]]:
    if not terms:
        return []
    found: list[list[int]] = [[] for _ in terms]
    parameters = [value for term in terms for value in (key, key, term, limit)]
    for place, document in db.execute(_postings_query(len(terms)), parameters).fetchall():
        found[place].append(document)
    return [sorted(documents, reverse=True) for documents in found]


@lru_cache(64)
def _postings_query(terms: int) -> str:
    return " UNION ALL ".join(
        f"SELECT * FROM (SELECT {place}, document FROM terms WHERE {_OF_KEY}"
        " AND term = ? AND document > 0 ORDER BY document DESC LIMIT ?) AS one"
        for place in range(terms)
    )


def having(
    db: Connection,
    words: Sequence[Sequence[tuple[int, int]]],
    documents: tuple[int, int],
    limit: int,
) -> list[list[tuple[str, int, int]]]:
    [(last,)] = db.execute("SELECT coalesce(max(number), 0) >> 6 FROM sources").fetchall()
    # Named one by one, the shelves make either database seek on each, and never scan.
    shelves = ", ".join(map(str, range(last + 1)))

    def rows(low: int, high: int) -> str:
        term = f"= {low:d}" if low == high else f"BETWEEN {low:d} AND {high:d}"
        within = f"document + 0 BETWEEN {documents[0]:d} AND {documents[1]:d}"
        return f"FROM terms WHERE shelf IN ({shelves}) AND term {term} AND {within}"

    group = "shelf * 64 + slot, document >> 8"
    others = "".join(
        f" AND ({group}) IN ({' UNION ALL '.join(f'SELECT {group} {rows(*r)}' for r in word)})"
        for word in words[1:]
    )
    return [
        db.execute(
            f"SELECT key, document >> 8, term FROM (SELECT * {rows(*terms)}{others}"
            " ORDER BY shelf DESC, term DESC, slot DESC, document DESC LIMIT ?) AS found"
            " JOIN sources ON number = shelf * 64 + slot ORDER BY number DESC, document DESC",
            (limit,),
        ).fetchall()
        for terms in words[0]
    ]
