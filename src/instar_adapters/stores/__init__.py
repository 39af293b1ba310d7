"""Where state is kept. `instar_proto.runtime.Store` is the contract; `suite` tests it."""

from importlib.util import find_spec
from os import PathLike, fspath

from instar_adapters.stores._sqlite import SQLiteStore
from instar_proto.errors import ConfigError
from instar_proto.runtime import MemoryStore, Store

__all__ = ["MemoryStore", "SQLiteStore", "Store"]


def store_for(db: str | PathLike[str] | Store, *, read_only: bool = False) -> Store:
    """The unopened store that a path, a URL or `:memory:` names.

    With `read_only`, opening it creates and migrates nothing.
    """
    if isinstance(db, Store):
        return db
    name = fspath(db)
    if name == ":memory:":
        return MemoryStore()
    if name.startswith(("postgresql://", "postgres://")):
        if find_spec("psycopg") is None or find_spec("psycopg_pool") is None:
            raise ConfigError(
                'PostgreSQL needs the postgres extra: pip install ".[postgres]", in the clone'
            )
        from instar_adapters.stores.postgres import PostgresStore

        return PostgresStore(name, read_only=read_only)
    if not name or "://" in name:
        raise ConfigError("db must be a file's path, a postgresql:// URL or :memory:")
    return SQLiteStore(name, read_only=read_only)
