"""The SQL for the index. A key has a number there, as its name would be most of each row.

Keys share a shelf, 64 to each, on which rows are sorted by term. So one index serves both ways: a
search across keys looks once on each shelf, and a key's writes and its erasure stay on its own.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain

from instar_adapters.stores._records import Connection, batches, marks
from instar_proto.machine import Index

_ITS_OWN = (
    "shelf = (SELECT number >> 6 FROM sources WHERE key = ?)"
    " AND slot = (SELECT number & 63 FROM sources WHERE key = ?)"
)


def change(db: Connection, key: str, changes: Iterable[Index]) -> None:
    added: dict[int, list[tuple[int, int]]] = {}
    for each in changes:
        if each.document is None:
            db.execute(f"DELETE FROM terms WHERE {_ITS_OWN}", (key, key))
            db.execute("DELETE FROM sources WHERE key = ?", (key,))
            added.clear()
            continue
        for terms in batches(list(each.removed)):
            where = f"{_ITS_OWN} AND document = ? AND term IN {marks(len(terms))}"
            db.execute(f"DELETE FROM terms WHERE {where}", (key, key, each.document, *terms))
        earlier = [row for row in added.get(each.document, ()) if row[0] not in each.removed]
        added[each.document] = earlier + [(term, each.document) for term in each.added]
    if rows := sorted(chain.from_iterable(added.values())):
        shelf, slot = divmod(_number(db, key), 64)
        for some in batches(rows):
            values = [value for term, document in some for value in (shelf, term, slot, document)]
            db.execute(_insert(len(some)), values)


def _number(db: Connection, key: str) -> int:
    if not (rows := db.execute("SELECT number FROM sources WHERE key = ?", (key,)).fetchall()):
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
    parameters = [value for term in terms for value in (key, key, term, limit)]
    for place, document in db.execute(_postings(len(terms)), parameters).fetchall():
        found[place].append(document)
    return [sorted(documents, reverse=True) for documents in found]


@lru_cache(64)
def _postings(terms: int) -> str:
    return " UNION ALL ".join(
        f"SELECT * FROM (SELECT {place}, document FROM terms WHERE {_ITS_OWN}"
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
