"""Opens a database from its path or URL."""

import os
import re
from importlib.util import find_spec
from typing import Any
from urllib.parse import unquote

from reflexion_graph.errors import InputError, missing_extra
from reflexion_graph.evaluators.sql.database import Database
from reflexion_graph.evaluators.sql.sqlite import SQLite

_SQLITE_URL = re.compile(r"sqlite(?:\+\w+)?://(?:/(?:file:)?([^?]*))?(?:\?.*)?", re.IGNORECASE)
_KEYWORDS = re.compile(r"(?:password|pwd)\s*=|:[^/\\]*@", re.IGNORECASE)


def open_database(database: Any) -> Database:
    """No error message quotes an address that may hold a password."""
    if hasattr(database, "render_as_string"):  # SQLAlchemy's URL
        database = database.render_as_string(hide_password=False)
    if not isinstance(database, str | os.PathLike):
        kind = type(database).__name__
        raise InputError(f"SQL opens its own connections. Give it a path or a URL, not a {kind}.")
    address = os.fspath(database)
    if sqlite := _SQLITE_URL.fullmatch(address.strip()):
        path = sqlite[1] or ""
        address = path if os.path.exists(path) else unquote(path)
    elif "://" in address:
        return _server(re.sub(r"^postgres(?=[+:])", "postgresql", address.strip()))
    if address in ("", ":memory:"):
        raise InputError("SQL needs a database's path or URL. Save one in memory to a file first.")
    if _KEYWORDS.search(address) and not os.path.exists(address):
        raise InputError("Write the database as a URL: DIALECT://USER:PASSWORD@HOST:PORT/NAME.")
    return SQLite(address)


def _server(address: str) -> Database:
    needed = ["sqlalchemy", "psycopg"] if address.startswith("postgresql") else ["sqlalchemy"]
    if not all(map(find_spec, needed)):
        raise missing_extra("sql", "A database other than SQLite")
    from reflexion_graph.evaluators.sql.server import MySQL, ServerDatabase, parse_url

    url = parse_url(address)
    if url.get_backend_name() == "postgresql":
        from reflexion_graph.evaluators.sql.postgres import Postgres

        return Postgres(url)
    return MySQL(url) if url.get_backend_name() in ("mysql", "mariadb") else ServerDatabase(url)
