"""The process in which SQLite runs. It is a script that imports only the standard library.

In the caller's process, nothing could stop one slow function call such as `instr` on a long text,
and SQLite's memory limit would also apply to the caller's own connections.

It is run by a `WorkerProcess`. A query that takes too long ends the process.
"""

import faulthandler
import marshal
import sqlite3
import sys
from contextlib import closing, suppress
from typing import Any

_HEAP_BYTES = 1 << 30
_LOCK_SECONDS = 5
_READS = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_RECURSIVE}
# Virtual tables prepare such statements as they open. The read-only connection refuses to run any.
_WRITES = {sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_DELETE}
_PRAGMAS = {"table_info", "table_xinfo", "table_list", "foreign_key_list", "index_list"}
_SETTINGS = {"data_version", "page_size"}  # full-text tables read these
_UNSAFE_FUNCTIONS = {"load_extension", "fts3_tokenizer"}


def _authorize(action: int, first: str | None, second: str | None, *_: str | None) -> int:
    if action == sqlite3.SQLITE_FUNCTION:
        allowed = second not in _UNSAFE_FUNCTIONS
    elif action == sqlite3.SQLITE_PRAGMA:
        allowed = first in _PRAGMAS or (first in _SETTINGS and second is None)
    else:
        allowed = action in _READS or action in _WRITES
    return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY


def _tables(connection: sqlite3.Connection) -> list[Any]:
    tables = []
    for (name,) in connection.execute(
        "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') "
        "AND substr(name, 1, 7) != 'sqlite_'"
    ).fetchall():
        try:
            columns = connection.execute(
                "SELECT name, type, pk FROM pragma_table_xinfo(?) WHERE hidden != 1", [name]
            ).fetchall()
        except sqlite3.OperationalError:  # a broken view, or one that needs an extension
            continue
        keys = connection.execute(
            'SELECT id, "table", "from", "to" FROM pragma_foreign_key_list(?)', [name]
        ).fetchall()
        tables.append((name, columns, keys))
    return tables


def _rows(
    connection: sqlite3.Connection, query: str, seconds: float, most_rows: int, most_bytes: int
) -> tuple[list[str], list[Any]]:
    """The columns and rows. It reads one row past the limit, so that the caller can tell."""
    connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)  # VACUUM INTO attaches, too
    connection.set_authorizer(_authorize)
    faulthandler.dump_traceback_later(seconds, exit=True)
    try:
        cursor = connection.execute(query)
        if cursor.description is None:  # a lone comment must not count as an empty result
            raise ValueError("there is no SELECT in it")
        rows, size = [], 0
        for row in cursor:
            rows.append(row)
            size += sum(len(cell) + 8 if isinstance(cell, str | bytes) else 8 for cell in row)
            if size > most_bytes:
                raise MemoryError
            if len(rows) > most_rows:
                break
        return [column[0] for column in cursor.description], rows
    finally:
        faulthandler.cancel_dump_traceback_later()


def _answer(uri: str, query: tuple[str, float, int, int] | None) -> tuple[str, Any]:
    """The word OK and the result, or SQLite's name for an error and its message."""
    try:
        with closing(sqlite3.connect(uri, _LOCK_SECONDS, uri=True, isolation_level=None)) as db:
            db.text_factory = lambda data: data.decode(errors="replace")
            db.execute(f"PRAGMA hard_heap_limit = {_HEAP_BYTES}")
            db.execute("PRAGMA temp_store = MEMORY")
            db.execute("PRAGMA query_only = ON")
            # Take the read lock now, so that waiting for a writer does not count as query time.
            db.execute("BEGIN")
            db.execute("SELECT count(*) FROM sqlite_master").fetchall()
            return "OK", _rows(db, *query) if query else _tables(db)
    except MemoryError:
        return "SQLITE_TOOBIG", ""
    except (sqlite3.Error, ValueError) as error:
        return getattr(error, "sqlite_errorname", "SQLITE_ERROR"), str(error)


if __name__ == "__main__":
    reply: Any = "ready"
    with suppress(EOFError):
        while True:
            sys.stdout.buffer.write(marshal.dumps(reply))
            sys.stdout.buffer.flush()
            del reply  # an idle process must not hold the last query's rows
            reply = _answer(*marshal.load(sys.stdin.buffer))
