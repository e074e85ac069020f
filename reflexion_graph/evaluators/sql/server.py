"""Any database that SQLAlchemy reaches."""

import math
import re
import warnings
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from typing import Any

import sqlalchemy
from sqlalchemy import URL, Connection, exc
from sqlalchemy.engine.reflection import Inspector, ObjectKind
from sqlglot import Dialect

from reflexion_graph._util.redaction import redact
from reflexion_graph.dual import spawn
from reflexion_graph.errors import InputError, Outage
from reflexion_graph.evaluators.sql.database import (
    GRACE_SECONDS,
    Database,
    QueryFailed,
    QueryLimits,
    Rows,
    TableSchema,
)
from reflexion_graph.evaluators.sql.statements import require_known_reads

_DIALECTS = {"postgresql": "postgres", "mariadb": "mysql", "mssql": "tsql", "awsathena": "athena"}
_SECRET = re.compile(r"pass|pwd|secret|token|key|credential|odbc_connect", re.IGNORECASE)
_WRONG_ADDRESS = re.compile(
    r"authentication failed|no password supplied|does not exist|invalid connection option"
    r"|Access denied|Unknown database"
)


def parse_url(address: str) -> URL:
    with suppress(exc.ArgumentError, ValueError):  # their messages may quote the address
        url = sqlalchemy.make_url(address)
        # If the password has a bare "@" or "/", a part of it is read as the host or the database.
        is_encoded = (url.password or "").count("@") <= address.count("%40")
        if is_encoded and "@" not in f"{url.host}{url.database}":
            return url
    raise InputError(
        "The database's URL is not valid. Write DIALECT://USER:PASSWORD@HOST:PORT/NAME, and "
        "percent-encode signs such as @, / and % in the password."
    )


class ServerDatabase(Database):
    """Each query gets a new connection, and a transaction that is never committed.

    This class knows nothing of the server, so it runs only what sqlglot reads as a plain query.
    Subclasses have the server itself enforce that.
    """

    _grace = 0
    """The extra seconds to wait for a server that enforces the time limit itself."""

    def __init__(self, url: URL, **options: Any) -> None:
        self._url, self._options = url, options
        secrets = [url.password]
        for key, values in url.normalized_query.items():
            secrets += values if _SECRET.search(key) else ()
        self._secrets = list(filter(None, secrets))
        backend, database = url.get_backend_name(), url.query.get("dbname") or url.database or ""
        self.name = str(URL.create(backend, host=url.host, port=url.port, database=str(database)))
        self.title = backend
        self.dialect = _DIALECTS.get(backend) or (backend if Dialect.get(backend) else "")
        self._preparer = self._engine().dialect.identifier_preparer

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._url,)

    def quoted(self, name: str) -> str:
        return self._preparer.quote(name).replace("%%", "%")

    def tables(self) -> list[TableSchema]:
        with self._connected() as connection, warnings.catch_warnings(action="ignore"):
            inspector = sqlalchemy.inspect(connection)
            schemas = self._schemas(inspector)
            return [table for schema in schemas for table in _tables(inspector, schema)]

    def run(self, query: str, limits: QueryLimits) -> Rows:
        """The query runs on a thread, which is abandoned if the server does not stop it."""
        started: Future[None] = Future()

        def work() -> Rows:
            with self._connected() as connection:
                started.set_result(None)
                return self._read(connection, query, limits)

        outcome = spawn(work)
        either: list[Future[Any]] = [started, outcome]
        if not wait(either, GRACE_SECONDS, "FIRST_COMPLETED").done:
            raise self._outage("it does not answer")
        if not wait([outcome], limits.seconds + self._grace).done:
            raise self._outage("it does not answer") if self._grace else limits.timed_out()
        return outcome.result()

    def _schemas(self, inspector: Inspector) -> list[str | None]:
        return [None]

    def _restrict(self, connection: Connection, limits: QueryLimits) -> None:
        """Tell the server to refuse writes, and to enforce the time limit."""

    def _failure(self, error: exc.DBAPIError, limits: QueryLimits) -> Exception:
        return QueryFailed("error", self._clean(error.orig))

    def _read(self, connection: Connection, query: str, limits: QueryLimits) -> Rows:
        require_known_reads(query, self.dialect)
        self._restrict(connection, limits)
        try:
            options = {"stream_results": True, "max_row_buffer": 10, "no_parameters": True}
            with connection.exec_driver_sql(query, execution_options=options) as result:
                return Rows(list(result.keys()), limits.collect(result))
        except exc.DBAPIError as error:
            if error.connection_invalidated:
                raise
            raise self._failure(error, limits) from None

    def _engine(self) -> sqlalchemy.Engine:
        try:
            return sqlalchemy.create_engine(
                self._url, poolclass=sqlalchemy.NullPool, connect_args=self._options
            )
        except (ImportError, exc.ArgumentError, ValueError) as error:
            cause = self._clean(error)
        raise InputError(f"Cannot open {self.name}. Is its driver installed? {cause}")

    @contextmanager
    def _connected(self) -> Iterator[Connection]:
        """Errors are raised outside the handler, since the driver's own may hold the password."""
        engine, connection = self._engine(), None
        try:
            connection = engine.connect()
            yield connection
            return
        except (exc.SQLAlchemyError, engine.dialect.loaded_dbapi.Error) as error:
            cause = self._clean(getattr(error, "orig", error))
        finally:
            if connection is not None:
                with suppress(exc.SQLAlchemyError):
                    connection.invalidate()  # closing it rolls the transaction back
        if connection is None and _WRONG_ADDRESS.search(cause):
            raise InputError(f"Cannot open {self.name}: {cause}")
        raise self._outage(cause)

    def _outage(self, cause: str) -> Outage:
        return Outage(f"The database {self.name} is not available: {cause}")

    def _clean(self, error: object) -> str:
        return redact(str(error).strip(), self._secrets)


class MySQL(ServerDatabase):
    """MySQL or MariaDB."""

    _grace = GRACE_SECONDS
    _TIMEOUTS, _REFUSALS = (1969, 3024), (1142, 1143, 1792)
    _OUTAGES = (1040, 1053, 1205, 1213, 1317, 1927)

    def _restrict(self, connection: Connection, limits: QueryLimits) -> None:
        mariadb = getattr(connection.dialect, "is_mariadb", False)
        for statement in (
            f"SET max_statement_time = {limits.seconds:f}"
            if mariadb
            else f"SET max_execution_time = {math.ceil(limits.seconds * 1000)}",
            # These modes change where a string ends, so the server and sqlglot would disagree.
            "SET sql_mode = REPLACE(REPLACE(REPLACE(@@sql_mode, 'NO_BACKSLASH_ESCAPES', ''), "
            "'ANSI_QUOTES', ''), 'ANSI', '')",
            f"SET sql_select_limit = {limits.rows + 1}",
            "SET SESSION TRANSACTION READ ONLY",
            "START TRANSACTION READ ONLY",
        ):
            connection.exec_driver_sql(statement)

    def _failure(self, error: exc.DBAPIError, limits: QueryLimits) -> Exception:
        code, *_ = getattr(error.orig, "args", None) or [None]
        if code in self._TIMEOUTS:
            return limits.timed_out()
        if code in self._OUTAGES:
            return error
        cause = self._clean(error.orig)
        return QueryFailed("refused" if code in self._REFUSALS else "error", cause)


def _tables(inspector: Inspector, schema: str | None) -> Iterator[TableSchema]:
    primary = inspector.get_multi_pk_constraint(schema)
    foreign = inspector.get_multi_foreign_keys(schema)
    for key, columns in sorted(inspector.get_multi_columns(schema, kind=ObjectKind.ANY).items()):
        types = {column["name"]: _type(column["type"], inspector) for column in columns}
        primary_key = primary[key]["constrained_columns"] if key in primary else []
        foreign_keys = [
            (fk["constrained_columns"], fk["referred_table"], fk["referred_columns"])
            for fk in foreign.get(key, [])
        ]
        yield TableSchema(key[1], types, primary_key, foreign_keys, schema)


def _type(type_: Any, inspector: Inspector) -> str:
    if isinstance(type_, sqlalchemy.Enum):
        return f"ENUM({', '.join(map(repr, type_.enums))})"
    return "" if isinstance(type_, sqlalchemy.types.NullType) else type_.compile(inspector.dialect)
