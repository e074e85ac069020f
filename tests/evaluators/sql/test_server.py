import pytest

from reflexion_graph.evaluators import SQL
from reflexion_graph.evaluators.sql.database import Limits, QueryFailed

sqlalchemy = pytest.importorskip("sqlalchemy", reason="needs the 'sql' extra")

NOT_PLAIN = [
    "DELETE FROM orders",
    "SELECT 1; DROP TABLE orders",
    "WITH x AS (SELECT 1) DELETE FROM orders",
    "SELECT * INTO copied FROM orders",
    "SELECT * FROM orders INTO OUTFILE '{folder}/copy'",
    "SELECT 1 /*! INTO OUTFILE '{folder}/copy' */",
    "SELECT 1--1 INTO OUTFILE '{folder}/copy'",
    "SELECT 1 /* /* */ INTO OUTFILE '{folder}/copy' -- */",
    "SELECT /*+ MAX_EXECUTION_TIME(0) */ 1",
    "SELECT load_file('{folder}/copy')",
    "SELECT * FROM orders FOR UPDATE",
    "SELECT * FROM read_csv('{folder}/copy')",
    "SELECT * FROM '{folder}/copy.csv'",
]


def test_an_unknown_server_runs_only_plain_queries(sqlite):
    from reflexion_graph.evaluators.sql.server import Server

    server, limits = Server(sqlalchemy.URL.create("sqlite", database=str(sqlite))), Limits(5, 9, 9)
    for query in NOT_PLAIN:
        with pytest.raises(QueryFailed) as failure:
            server.run(query.format(folder=sqlite.parent), limits)
        assert failure.value.status == "refused" or "OUTFILE" in query
    assert server.run("SELECT count(*) FROM orders", limits).rows == [(3,)]
    assert [table.name for table in server.tables()] == ["customers", "orders"]


@pytest.mark.slow
def test_mysql_refuses_writes_even_without_the_parser(mysql, tmp_path, monkeypatch):
    sql = SQL(mysql)
    for query in NOT_PLAIN:
        assert sql("Any.", query.format(folder=tmp_path)).passed is False
    monkeypatch.setattr("reflexion_graph.evaluators.sql.server.require_known_reads", lambda *_: 0)
    assert sql("Any.", "WITH x AS (SELECT 1) DELETE FROM orders").status == "refused"
    assert sql("Any.", "SELECT count(*) FROM orders").data["rows"] == [[3]]
    assert not list(tmp_path.iterdir())
