"""PostgreSQL, made to refuse all but reading even when the URL's role is a superuser.

1. The transaction is read-only, and is never committed.
2. The query is the body of a cursor, sent by the extended protocol. The server then takes one
   SELECT, without INTO and without a data-changing WITH.
3. A superuser acts as `pg_read_all_data`, which cannot use files or programs.
4. A read-only transaction still lets functions act, as `set_config` and `dblink` do. The catalog
   marks those as volatile, and a query that names one is refused.
"""

import math
import re
from contextlib import closing, suppress
from typing import Any

import psycopg
from psycopg.abc import AdaptContext, Buffer
from psycopg.adapt import Loader
from sqlalchemy import URL, Connection
from sqlalchemy.engine.reflection import Inspector

from reflexion_graph.errors import InputError
from reflexion_graph.evaluators.sql.database import GRACE_SECONDS, QueryFailed, QueryLimits, Rows
from reflexion_graph.evaluators.sql.server import ServerDatabase

_HARMLESS = {
    *("random", "random_normal", "gen_random_uuid", "uuidv4", "uuidv7", "uuid_generate_v4"),
    *("clock_timestamp", "timeofday", "pg_sleep", "pg_sleep_for", "pg_sleep_until"),
    *("pg_relation_size", "pg_table_size", "pg_total_relation_size", "pg_database_size"),
}
_VOLATILE = """
    SELECT lower(proname), bool_or(prosecdef OR NOT lanpltrusted OR pronamespace = 11)
    FROM pg_catalog.pg_proc JOIN pg_catalog.pg_language ON pg_language.oid = prolang
    WHERE provolatile = 'v' AND prorettype != 'trigger'::regtype
        AND 'internal'::regtype != ALL (proargtypes)
    GROUP BY 1
"""
"""The name of each volatile function, and whether it may act with more than the role's rights."""
_UNSAFE = re.compile(
    r"(?<![a-z_])(?:"
    r"crosstab\d?|connectby|xpath_table|(?:table|schema|database)_to_xml\w*"  # they run text as SQL
    r"|pg_authid|pg_shadow|pg_user_mappings?|pg_subscription|pg_statistic"  # passwords
    r"|pg_file_settings|pg_hba_file_rules|pg_ident_file_mappings"  # the server's files
    r')(?!\w)|u&"'  # a name spelt in escapes
)
_QUOTED = re.compile(r"""("[^"]*")|'[^']*'""")
_OUTAGES = ("08", "28", "40", "53", "55P03", "57", "58", "72", "XX001", "XX002")
_TOO_LARGE = ("53200", "53400", "54000")
_REFUSALS = ("25006", "42501")
_NOT_A_SELECT = re.compile("DECLARE CURSOR|INTO is not allowed|data-modif")
_TOO_WIDE = "this row is too wide"
_WIDEST_ROW = 16 << 20


class Postgres(ServerDatabase):
    _grace = GRACE_SECONDS

    def __init__(self, url: URL) -> None:
        """The driver is always psycopg 3, since psycopg2 would send several statements at once."""
        wait = {} if "connect_timeout" in url.query else {"connect_timeout": 10}
        super().__init__(url.set(drivername="postgresql+psycopg"), client_encoding="utf8", **wait)
        self.title = "PostgreSQL"

    def _schemas(self, inspector: Inspector) -> list[str | None]:
        known = (inspector.default_schema_name, "information_schema")
        return [None, *(name for name in inspector.get_schema_names() if name not in known)]

    def _read(self, connection: Connection, query: str, limits: QueryLimits) -> Rows:
        driver: Any = connection.connection.driver_connection
        self._drop_rights(driver)
        for name in ("date", "time", "timetz", "timestamp", "timestamptz", "interval"):
            driver.adapters.register_loader(name, _TimeLoader)
        _refuse_effects(query, dict(driver.execute(_VOLATILE).fetchall()))
        # Waiting for a lock is not the query's fault, so the lock timeout must expire first.
        milliseconds = math.ceil(limits.seconds * 1000)
        driver.execute(
            f"SET LOCAL lock_timeout = {math.ceil(milliseconds / 2)}; "
            f"SET LOCAL statement_timeout = {milliseconds}"
        )
        try:
            return _fetch(driver, query, limits)
        except psycopg.Error as error:
            state = error.sqlstate or ""
            if driver.broken:
                raise
            if state == "57014" and "user request" not in str(error):
                raise limits.timed_out() from None
            if state in _TOO_LARGE or _TOO_WIDE in str(error):
                raise limits.too_large() from None
            if state.startswith(_OUTAGES):
                raise
            cause = error.diag.message_primary or str(error)
            if state in _REFUSALS or _NOT_A_SELECT.search(cause):
                raise QueryFailed("refused", cause) from None
            hint = error.diag.message_hint or ""
            raise QueryFailed("error", f"{cause}\n{hint}".strip()) from None

    def _drop_rights(self, driver: "psycopg.Connection[Any]") -> None:
        driver.execute(
            "SET TRANSACTION READ ONLY; SET LOCAL standard_conforming_strings = on; "
            "SET LOCAL cursor_tuple_fraction = 1; "
            "SET LOCAL DateStyle = ISO; SET LOCAL IntervalStyle = postgres"
        )
        if driver.info.parameter_status("is_superuser") != "on":
            return
        if driver.info.server_version < 140000:
            raise InputError(f"{self.name}: Before PostgreSQL 14, the role may not be a superuser.")
        # Keep the superuser's own schema in reach. Row security must fail, not hide rows.
        driver.execute(
            "SELECT set_config('search_path', coalesce(string_agg(quote_ident(name), ','), ''), "
            "true) FROM unnest(current_schemas(false)) AS name; "
            "SET LOCAL temp_file_limit = '4GB'; SET LOCAL row_security = off; "
            "SET LOCAL ROLE pg_read_all_data"
        )


class _TimeLoader(Loader):
    """Keeps the server's text for a date or an interval that Python has no equal value for.

    Examples are `infinity`, a year BC, the time 24:00, and a month, whose length varies.
    """

    def __init__(self, oid: int, context: AdaptContext | None = None) -> None:
        super().__init__(oid, context)
        usual = psycopg.adapters.get_loader(oid, self.format)
        assert usual
        self._usual = usual(oid, context)

    def load(self, data: Buffer) -> Any:
        text = bytes(data).decode()
        with suppress(psycopg.DataError, OverflowError):
            if not re.search("year|mon|infinity", text):
                return self._usual.load(data)
        return text


def _refuse_effects(query: str, volatile: dict[str, bool]) -> None:
    """Look for names in the whole text, so that no trick of quoting can hide one."""
    text = query.lower()
    if not re.search(r"[\\$]|--|/\*", text):  # otherwise it is unclear where strings end
        text = _QUOTED.sub(lambda quoted: quoted[1] or "''", text)
    if unsafe := _UNSAFE.search(text):
        raise QueryFailed("refused", f"it uses {unsafe[0]}")
    for name, privileged in volatile.items():
        if name not in text or name in _HARMLESS:
            continue
        # `x.name` also calls a function, so any mention of a privileged one counts. Other
        # functions count only in a call, since a column may have the same name.
        after = r"(?!\w)" if privileged else r'"?\s*(?:\(|--|/\*)'
        if re.search(rf"(?<![a-z_]){re.escape(name)}{after}", text):
            raise QueryFailed("refused", f"the function {name} is VOLATILE, so it may have effects")


def _fetch(driver: "psycopg.Connection[Any]", query: str, limits: QueryLimits) -> Rows:
    with driver.cursor("alone") as alone:  # the query must also be valid without the wrapper below
        columns = [column.name for column in alone.execute(query.encode()).description or ()]
    # The cast fails on a row that is too wide, so that the server never sends it.
    widest = max(_WIDEST_ROW, 4 * limits.cell)
    bounded = (
        f"SELECT q.* FROM (SELECT * FROM (\n{query}\n) AS q OFFSET 0) AS q WHERE CAST(CASE WHEN "
        f"octet_length(CAST(ROW(q.*) AS text)) > {widest} THEN '{_TOO_WIDE}' ELSE 't' END AS bool)"
    )
    with driver.cursor("bounded") as cursor:
        cursor.execute(bounded.encode())
        rows: Any = driver.cursor().stream(f"FETCH {limits.rows + 1} FROM bounded")
        with closing(rows):  # this cancels a query whose rows are left unread
            return Rows(columns, limits.collect(rows))
