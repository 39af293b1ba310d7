"""Finds what is damaged in a whole store, for `export` and `doctor`."""

from collections.abc import Callable

import msgspec

from instar_proto.errors import DamagedData
from instar_proto.runtime import Dumped, LogRow, Store, StoredTask

_MOST_NAMED = 10
_skim = msgspec.json.Decoder(msgspec.Raw).decode


def dump_sound(store: Store, write: Callable[[Dumped], None]) -> None:
    """Pass on all that is sound, and then raise `DamagedData` if anything is not.

    Tasks, journal rows and records of format 1 have no checksum, but must at least be JSON.
    """
    problems: list[str] = []

    def check(dumped: Dumped) -> None:
        if isinstance(dumped, LogRow):
            name, bodies = f"row {dumped.seq} of the journal {dumped.journal}", [dumped.body]
        elif isinstance(dumped, StoredTask):
            name, bodies = f"the task {dumped.id}", [dumped.body]
        else:
            name, bodies = f"a record of {dumped[0]}", list(dumped[1].records.values())
        if all(map(_is_a_line_of_json, bodies)):
            write(dumped)
        elif len(problems) < _MOST_NAMED:
            problems.append(f"{name} is damaged")

    try:
        store.dump(check)
    except DamagedData as error:
        problems.insert(0, str(error))
    if problems:
        raise DamagedData(", and ".join(problems))


def _is_a_line_of_json(body: object) -> bool:
    if not isinstance(body, bytes) or b"\n" in body or b"\r" in body:
        return False
    try:
        _skim(body.decode())
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return False
    return True
