import pytest

from reflexion_graph.evaluators import SQL
from reflexion_graph.evaluators.sql.database import QueryFailed, QueryLimits
from reflexion_graph.evaluators.sql.statements import require_known_reads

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
    from reflexion_graph.evaluators.sql.server import ServerDatabase

    server, limits = (
        ServerDatabase(sqlalchemy.URL.create("sqlite", database=str(sqlite))),
        QueryLimits(5, 9, 9),
    )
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


@pytest.mark.slow
@pytest.mark.parametrize(
    "query",
    [
        "SELECT inet_ntoa(id), conv(id, 10, 2), crc32(name), quote(name) FROM customers",
        "SELECT json_pretty(json_merge_patch('{}', '{}')), json_search('[]', 'one', 'a')",
        "SELECT st_astext(st_centroid(st_geomfromtext('POINT(1 2)')))",
        "SELECT v FROM json_table('[1]', '$[*]' COLUMNS (v INT PATH '$')) AS t",
        "SELECT /*all*/ count(*) /** of 2 * 3 **/ FROM orders --",
    ],
)
def test_mysql_runs_its_plain_functions_and_comments(mysql, query):
    assert SQL(mysql)("Any.", query).status == "ran"


@pytest.mark.parametrize(
    "part",
    [
        "get_lock('a', 1)",
        "sys_exec('id')",
        "json_wipe()",
        "shop.crc32(1)",
        "1 /*M! , 2 */",
        "1 /*m! , 2 */",
        "1 /*!50000 , 2 */",
    ],
)
def test_a_function_or_comment_that_may_act_is_refused(part):
    with pytest.raises(QueryFailed) as failure:
        require_known_reads(f"SELECT {part}", "mysql")
    assert failure.value.status == "refused"
