"""Lessons in PostgreSQL, for many workers."""

import os
import re
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from langgraph.store.base import IndexConfig, Op, Result

from reflexion_graph.errors import InputError, missing_extra
from reflexion_graph.memory.stores.operations import CONNECTIONS, OwnedStore, empty_results

_SETUP_LOCK = 0x7265666C6578  # "reflex"
_SETUP_SECONDS = 60
_POOL_SECONDS = 10
_DEFAULTS = {"connect_timeout": "10", "keepalives_idle": "30", "tcp_user_timeout": "30000"}
_COLUMNS = "SELECT attname FROM pg_attribute WHERE attrelid = to_regclass('store')"
_URL = re.compile(r"postgres(ql)?(\+\w+)?://", re.IGNORECASE)
_KEYWORDS = re.compile(r"(^|\s)(host|hostaddr|dbname|user|password|service)\s*=")


def is_postgres(address: str) -> bool:
    """Whether it is a PostgreSQL URL, or libpq's `host=... dbname=...`."""
    return bool(_URL.match(address.strip()) or _KEYWORDS.search(address))


class PostgresDatabase(OwnedStore):
    def __init__(self, address: str, index: IndexConfig | None) -> None:
        super().__init__(index)
        self._settings = settings = _DEFAULTS | _parse(address)
        place = ":".join(settings[key] for key in ("host", "port") if key in settings)
        self.name = f"PostgreSQL at {place or 'the default host'}"
        self.secrets = [settings[key] for key in ("password", "sslpassword") if key in settings]
        self._address = address
        self._pools: dict[int, Any] = {}  # by process id: a fork must not use its parent's sockets
        weakref.finalize(self, _close_pool, self._pools)

    def __reduce__(self) -> tuple[Any, ...]:
        return PostgresDatabase, (self._address, self.index_config)

    def close(self) -> None:
        _close_pool(self._pools)

    def _run(self, ops: list[Op], *, set_up: bool) -> list[Result]:
        import psycopg
        from langgraph.store.postgres import PostgresStore
        from psycopg.rows import dict_row
        from psycopg_pool import ConnectionPool

        if (pool := self._pools.get(os.getpid())) is None:
            # No prepared statements: whether the vector index is the best plan depends on the user.
            options: dict[str, Any] = {"autocommit": True, "prepare_threshold": None}
            options |= {"row_factory": dict_row, **self._settings}
            # Connect directly first, since a pool reports even a wrong password as a timeout.
            with psycopg.connect(**options) as direct, _setup_lock(direct, shared=not set_up):
                rows: Any = direct.execute(_COLUMNS)
                has_store = self._has_store({row["attname"] for row in rows}, set_up=set_up)
                if not set_up:
                    return PostgresStore(direct).batch(ops) if has_store else empty_results(ops)
                _set_up(PostgresStore(direct, index=self._index))
            pool = ConnectionPool(
                kwargs=options,
                min_size=1,
                max_size=CONNECTIONS,
                timeout=_POOL_SECONDS,
                configure=_scan_past_other_users if self.index_config else None,
                open=False,
            )
            pool = self._pools.setdefault(os.getpid(), pool)
        try:
            pool.open()
            with pool.connection() as connection:
                return PostgresStore(connection, index=self._index).batch(ops)
        except psycopg.Error:
            if self._pools.get(os.getpid()) is pool:
                self.close()  # what broke this connection has probably broken the others
            raise


def _close_pool(pools: dict[int, Any]) -> None:
    if pool := pools.pop(os.getpid(), None):
        pool.close()


def _scan_past_other_users(connection: Any) -> None:
    """By default an index scan stops at the nearest 40 vectors, even if all are other users'."""
    connection.execute(
        "SELECT set_config('hnsw.iterative_scan', 'strict_order', false) "
        "FROM pg_extension WHERE extname = 'vector' "
        "AND string_to_array(extversion, '.')::int[] >= '{0,8}'"
    )


def _parse(address: str) -> dict[str, str]:
    try:
        import langgraph.store.postgres  # noqa: F401
        from psycopg import ProgrammingError
        from psycopg.conninfo import conninfo_to_dict
    except ImportError:
        raise missing_extra("postgres", "Keeping lessons in PostgreSQL") from None
    try:
        parsed = conninfo_to_dict(_URL.sub("postgresql://", address.strip(), count=1))
    except (ProgrammingError, UnicodeError):  # their messages quote the address
        parsed = None
    settings = {key: str(value) for key, value in (parsed or {}).items()}
    # If the password has a bare "@" or "/", a part of it is read as the host or the database.
    misread = any("@" in settings.get(key, "") for key in ("host", "dbname"))
    if parsed is None or misread or not re.fullmatch(r"[\d,]*", settings.get("port", "")):
        raise InputError(
            "The PostgreSQL address is not valid. Write postgresql://USER:PASSWORD@HOST:PORT/NAME, "
            "and percent-encode signs such as @, / and % in the password."
        )
    return settings


@contextmanager
def _setup_lock(connection: Any, *, shared: bool) -> Iterator[None]:
    """Let one process migrate at a time, and keep the others from reading half-made tables."""
    kind = "_shared" if shared else ""
    # Waiting inside the server would deadlock: CREATE INDEX CONCURRENTLY waits for every query.
    deadline = time.monotonic() + _SETUP_SECONDS
    while not _select(connection, f"pg_try_advisory_lock{kind}(%s)", _SETUP_LOCK):
        if time.monotonic() > deadline:
            raise TimeoutError("another process is still setting up its tables")
        time.sleep(0.05)
    yield  # after an error, closing the connection frees the lock
    _select(connection, f"pg_advisory_unlock{kind}(%s)", _SETUP_LOCK)


def _set_up(store: Any) -> None:
    from psycopg.errors import InsufficientPrivilege

    try:
        store.setup()
    except InsufficientPrivilege:  # a role that may use the tables need not be able to make them
        table = "store_vectors" if store.index_config else "store"
        if not _select(store.conn, "to_regclass(%s)", table):
            raise


def _select(connection: Any, expression: str, value: object) -> Any:
    return connection.execute(f"SELECT {expression} AS answer", [value]).fetchone()["answer"]
