"""A batch of commits as one PostgreSQL statement, which is its own transaction.

It serves a turn's commits. Those that forget or rewrite something take the portable way.
"""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import astuple

from instar_adapters.stores._records import checksum
from instar_adapters.stores._sessions import Session
from instar_proto.runtime import Commit

JOURNAL_LOCKS = "pg_advisory_xact_lock(1229869908, hashtext(name)) FROM unnest(?::text[]) AS name"
"""Held to the end, a journal's lock makes its `seq` grow in commit order, as a cursor needs."""

_COLUMNS = {
    "given": "key text, version bigint, due float8",
    "kept": "name text, checksum bigint, body bytea",
    "gone": "name text",
    "indexed": "term integer, document bigint",
    "finished": "id text",
    "started": "key text, id text, kind text, body bytea, topic text, created float8, due float8,"
    " attempts integer, owner text, reason text, person text",
    "logged": "number integer, journal text, at float8, body bytea, topic text, person text",
}
"""The rows that are passed in, an array to a column. Each also has its commit's `place`."""


def _passed_in(table: str, columns: str) -> str:
    names, types = zip(*map(str.split, f"place integer, {columns}".split(", ")), strict=True)
    arrays = ", ".join(f"?::{each}[]" for each in types)
    return f"{table} ({', '.join(names)}) AS (SELECT * FROM unnest({arrays}))"


# Locks are taken in one order, journals and then keys, or two batches could wait for each other.
_STATEMENT = f"""
WITH {", ".join(_passed_in(*each) for each in _COLUMNS.items())},
settings AS MATERIALIZED (
    SELECT set_config('synchronous_commit', 'on', true), set_config('lock_timeout', '5s', true)),
ready AS MATERIALIZED (SELECT count(*) FROM (SELECT {JOURNAL_LOCKS}, settings OFFSET 0) AS locks
    UNION ALL SELECT 0 FROM settings),
locked AS MATERIALIZED (
    SELECT key FROM versions WHERE key = ANY(ARRAY(SELECT key FROM given WHERE version > 0))
    AND (SELECT count(*) FROM ready) > 0 ORDER BY key FOR UPDATE),
advanced AS (
    UPDATE versions AS v SET version = v.version + 1, due = g.due FROM given AS g
    WHERE v.key = ANY(ARRAY(SELECT key FROM locked)) AND (v.key, v.version) = (g.key, g.version)
    RETURNING place, v.key, v.version),
made AS (
    INSERT INTO versions SELECT key, split_part(key, '/', 1), version_floor + 1, due
    FROM format CROSS JOIN given AS g WHERE g.version = 0 AND (SELECT count(*) FROM ready) > 0
    AND NOT EXISTS (SELECT FROM versions AS v WHERE v.key = g.key OFFSET 0) ORDER BY key
    ON CONFLICT DO NOTHING RETURNING key, version),
applied AS MATERIALIZED (
    SELECT * FROM advanced
    UNION ALL SELECT place, key, made.version FROM made JOIN given USING (key)
        WHERE given.version = 0
    UNION ALL SELECT place, key, 0 FROM given
        WHERE version IS NULL AND (SELECT count(*) FROM ready) > 0),
written AS (
    INSERT INTO records (key, name, version, checksum, body)
    SELECT key, name, version, checksum, body FROM kept JOIN applied USING (place)
    ON CONFLICT (key, name) DO UPDATE
    SET version = excluded.version, checksum = excluded.checksum, body = excluded.body),
removed AS (
    DELETE FROM records WHERE ctid = ANY(ARRAY(
        SELECT (SELECT ctid FROM records AS r WHERE (r.key, r.name) = (applied.key, gone.name))
        FROM gone JOIN applied USING (place)))),
noted AS (
    INSERT INTO deletions
    SELECT DISTINCT key, split_part(name, '/', 1), version FROM gone JOIN applied USING (place)
    ON CONFLICT (key, prefix) DO UPDATE SET version = excluded.version),
indexing AS MATERIALIZED (
    SELECT place, key, (SELECT number FROM sources AS s WHERE s.key = applied.key) FROM applied
    WHERE place IN (SELECT place FROM indexed)),
numbered AS (
    INSERT INTO sources (key) SELECT key FROM indexing WHERE number IS NULL ORDER BY place
    RETURNING key, number AS new),
listed AS (
    INSERT INTO terms SELECT coalesce(number, new) >> 6, term, coalesce(number, new) & 63, document
    FROM indexed JOIN indexing USING (place) LEFT JOIN numbered USING (key) ON CONFLICT DO NOTHING),
ended AS (
    DELETE FROM jobs WHERE key = ANY(ARRAY(SELECT key FROM applied))
    AND (key, id) IN (SELECT key, id FROM finished JOIN applied USING (place))),
begun AS (
    INSERT INTO jobs (key, id, kind, body, topic, created, due, attempts, owner, reason, person)
    SELECT key, id, kind, body, topic, created, due, attempts, owner, reason, person FROM started
    WHERE place IN (SELECT place FROM applied) ON CONFLICT DO NOTHING),
appended AS (
    INSERT INTO journal_rows (journal, at, body, topic, person)
    SELECT journal, at, body, topic, person FROM logged
    WHERE place IN (SELECT place FROM applied) ORDER BY place, number)
SELECT ARRAY(SELECT place FROM applied), CASE WHEN ? THEN pg_notify('instar', '') END
"""


def fits(commits: Sequence[Commit]) -> bool:
    """Whether no part of a batch has to see another's writes, which one statement cannot."""
    keys = [c.key for c in commits if c.version is not None or c.tasks or c.finished]
    return len(keys) == len({*keys}) and not any(
        c.purged_topics
        or c.purged_people
        or c.purged_rows
        or c.rescheduled
        or (c.version is None and (c.records or c.terms))
        or any(each.document is None or each.removed for each in c.terms)
        or any(task.id in c.finished for task in c.tasks)
        for c in commits
    )


def journals_of(commits: Sequence[Commit]) -> list[str]:
    return sorted({row.journal for commit in commits for row in commit.logs})


def apply(db: Session, commits: Sequence[Commit], *, notifies: bool) -> list[bool]:
    rows: dict[str, list[tuple[Any, ...]]] = {table: [] for table in _COLUMNS}
    for place, commit in enumerate(commits):
        key = commit.key
        rows["given"].append((place, key, commit.version, _real(commit.due)))
        for name, body in commit.records.items():
            if body is None:
                rows["gone"].append((place, name))
            else:
                rows["kept"].append((place, name, checksum(key, name, body), body))
        rows["indexed"] += ((place, t, each.document) for each in commit.terms for t in each.added)
        rows["finished"] += ((place, task_id) for task_id in commit.finished)
        for task in commit.tasks:
            *before, created, due, attempts, owner, reason, person = astuple(task)
            times = (_real(created), _real(due))
            rows["started"].append((place, *before, *times, attempts, owner, reason, person))
        for number, row in enumerate(commit.logs):
            logged = (row.journal, _real(row.at), row.body, row.topic, row.person)
            rows["logged"].append((place, number, *logged))
    arrays = [
        [row[column] for row in rows[table]]
        for table, columns in _COLUMNS.items()
        for column in range(columns.count(",") + 2)
    ]
    [(applied, _)] = db.execute(_STATEMENT, (*arrays, journals_of(commits), notifies)).fetchall()
    return [place in applied for place in range(len(commits))]


def _real(time: float | None) -> float | None:
    """A time as a float, since an array cannot mix whole numbers and fractions."""
    return None if time is None else float(time)
