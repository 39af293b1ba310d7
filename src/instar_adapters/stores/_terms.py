"""The SQL for the index. A key has a number there, as its name would be most of each row."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain

from instar_adapters.stores._records import Connection, batches, marks
from instar_proto.machine import Index

_SOURCE = "(SELECT number FROM sources WHERE key = ?)"


def change(db: Connection, key: str, changes: Iterable[Index]) -> None:
    added: dict[int, list[tuple[int, int, int]]] = {}
    for each in changes:
        if each.document is None:
            db.execute(f"DELETE FROM terms WHERE source = {_SOURCE}", (key,))
            db.execute("DELETE FROM sources WHERE key = ?", (key,))
            added.clear()
            continue
        for terms in batches(list(each.removed)):
            where = f"source = {_SOURCE} AND document = ? AND term IN {marks(len(terms))}"
            db.execute(f"DELETE FROM terms WHERE {where}", (key, each.document, *terms))
        earlier = [row for row in added.get(each.document, ()) if row[0] not in each.removed]
        added[each.document] = earlier + [(term, each.document, each.at) for term in each.added]
    if rows := sorted(chain.from_iterable(added.values())):
        source = _number(db, key)
        for some in batches(rows):
            db.execute(_insert(len(some)), [value for row in some for value in (source, *row)])


def _number(db: Connection, key: str) -> int:
    if not (rows := db.execute(f"SELECT {_SOURCE}", (key,)).fetchall())[0][0]:
        db.execute("INSERT INTO sources (key) VALUES (?)", (key,))
        return _number(db, key)
    return int(rows[0][0])


@lru_cache(64)
def _insert(rows: int) -> str:
    return f"INSERT INTO terms VALUES {', '.join([marks(4)] * rows)} ON CONFLICT DO NOTHING"


def postings(db: Connection, key: str, terms: Sequence[int], limit: int) -> list[list[int]]:
    if not terms:
        return []
    found: list[list[int]] = [[] for _ in terms]
    parameters = [value for term in terms for value in (key, term, limit)]
    for place, document in db.execute(_postings(len(terms)), parameters).fetchall():
        found[place].append(document)
    return [sorted(documents, reverse=True) for documents in found]


@lru_cache(64)
def _postings(terms: int) -> str:
    return " UNION ALL ".join(
        f"SELECT * FROM (SELECT {place}, document FROM terms WHERE source = {_SOURCE}"
        " AND term = ? AND document > 0 ORDER BY document DESC LIMIT ?) AS one"
        for place in range(terms)
    )


def having(db: Connection, term: int) -> list[tuple[str, int]]:
    return db.execute(
        "SELECT key, max(at) FROM terms JOIN sources ON number = source"
        " WHERE term = ? AND document <= 0 GROUP BY key",
        (term,),
    ).fetchall()
