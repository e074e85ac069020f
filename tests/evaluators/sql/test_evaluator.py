import pickle
import sqlite3
from contextlib import closing

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from reflexion_graph import Budget, Draft, InputError, create_reflexion
from reflexion_graph.evaluators import SQL, Chain
from reflexion_graph.testing import ScriptedModel

FRENCH = "SELECT name FROM customers WHERE country = 'France'"
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) "


def test_the_actor_sees_the_schema_and_mends_its_query(shop, run):
    replies = iter(["SELECT name FROM orders", f"Sorry:\n```sql\n{FRENCH};\n```"])
    briefs = []

    def actor(brief):
        briefs.append(brief)
        return next(replies)

    result = run(
        create_reflexion(actor, SQL(shop, FRENCH), strategy="self-debug"), "Who is French?"
    )
    assert (result["passed"], result["output"]) == (True, f"{FRENCH};")
    assert "CREATE TABLE customers (id INTEGER, name VARCHAR(40)" in briefs[0].guidance
    assert "FOREIGN KEY (customer_id) REFERENCES customers(id)" in briefs[0].guidance
    assert "The column name is in: customers." in briefs[1].feedback
    assert "orders has the columns: id, customer_id, total" in briefs[1].feedback


def test_rows_of_any_type_are_compared_and_kept_as_json(shop):
    query = "SELECT day, sum(total) AS paid FROM orders GROUP BY day ORDER BY day"
    verdict = SQL(shop, [(11.75, "2024-01-02"), (10.5, "2024-01-01")])("Sales?", query)
    assert verdict.passed
    rows = [["2024-01-01", 10.5], ["2024-01-02", 11.75]]
    assert verdict.dump()["data"] == {"columns": ["day", "paid"], "rows": rows}


@pytest.mark.parametrize(
    "query",
    [
        "SELECT name, name FROM customers WHERE name LIKE '%a%'; -- done",
        "/* a; b */ SELECT 'DROP TABLE x; :name %s ?', 1",
        "WITH rich AS (SELECT * FROM orders) SELECT count(*), max(total) FROM rich",
        "SELECT id, row_number() OVER (ORDER BY id) FROM orders UNION SELECT 9, 9",
    ],
)
def test_ordinary_queries_run(shop, query):
    verdict = SQL(shop)("Any.", query)
    assert verdict.passed is None and verdict.settled and verdict.data["rows"]


def test_limits(shop):
    sql = SQL(shop, max_rows=3, max_cell=5)
    assert sql("Any.", "SELECT name FROM customers").passed is None
    assert sql("Any.", "SELECT a.id FROM orders a, orders b").status == "too_many_rows"
    assert sql("Any.", "SELECT country FROM customers").status == "too_large"
    tables = ", ".join(f"orders t{n}" for n in range(24))
    slow = SQL(shop, timeout=0.2)("Any.", f"SELECT sum(t0.id + t23.id) FROM {tables}")
    assert (slow.passed, slow.status) == (False, "timeout")
    assert "0.2 seconds" in slow.feedback


def test_an_endless_result_is_not_read_to_its_end(sqlite):
    assert SQL(sqlite, max_rows=50)("Any.", f"{ENDLESS}SELECT i FROM n").status == "too_many_rows"


@pytest.mark.parametrize(
    ("condition", "hint", "doubted"),
    [
        ("c.country = 'Frnace'", "country = 'Frnace'. The nearest stored values are: 'France'", 1),
        ("country LIKE '%Germani%'", "The nearest stored values are: 'Germany'", 1),
        ("country = 'Peru'", "No row has customers.country = 'Peru'", 0),
        ("day = '2024-01-03'", "'2024-01-02'", 0),
    ],
)
def test_a_filter_that_matches_nothing_gets_the_nearest_values(shop, condition, hint, doubted):
    source = "customers c JOIN orders o ON o.customer_id = c.id"
    verdict = SQL(shop)("Any.", f"SELECT count(*) FROM {source} WHERE {condition}")
    assert hint in verdict.feedback
    assert verdict.passed is None and verdict.settled != doubted


def test_a_misspelt_name_gets_the_nearest(shop):
    assert "customers.country" in SQL(shop)("Any.", "SELECT contry FROM customers").feedback
    assert "nearest are: customers" in SQL(shop)("Any.", "SELECT 1 FROM customer").feedback


def test_a_misspelt_column_in_quotes_is_doubted(sqlite):
    verdict = SQL(sqlite)("Any.", 'SELECT "contry" FROM customers')
    assert not verdict.settled and "customers.country" in verdict.feedback
    assert SQL(sqlite)("Any.", 'SELECT "name" FROM customers WHERE country = "France"').settled


def test_without_a_key_the_loop_ends_on_the_query_that_finds_rows(sqlite):
    replies = iter(["SELECT nope", FRENCH.replace("France", "france"), FRENCH])
    graph = create_reflexion(lambda brief: next(replies), SQL(sqlite), strategy="self-debug")
    result = graph.invoke({"task": "Who is French?"})["result"]
    assert (result["passed"], result["output"]) == (None, FRENCH)


def test_a_vote_goes_by_the_rows(sqlite):
    same = "SELECT name AS who FROM customers WHERE id != 2 ORDER BY id DESC"
    replies = iter(["SELECT name FROM customers", FRENCH, same])
    graph = create_reflexion(
        lambda brief: next(replies), SQL(sqlite), strategy="vote", budget=Budget(attempts=3)
    )
    assert graph.invoke({"task": "Who is French?"})["result"]["output"] in (FRENCH, same)


def test_a_wrong_verdict_is_the_same_whatever_the_key(sqlite):
    keys = [FRENCH, "SELECT name FROM customers ORDER BY id DESC", [(1, 2)], []]
    verdicts = [SQL(sqlite, key)("Any.", "SELECT name FROM customers") for key in keys]
    assert verdicts[0].passed is False and "Ada" not in verdicts[0].feedback
    assert all(verdict == verdicts[0] for verdict in verdicts)


def test_the_key_reaches_no_prompt_or_checkpoint(sqlite):
    model, saver = ScriptedModel(lambda request: "SELECT 1"), InMemorySaver()
    sql = SQL(sqlite, lambda task: "SELECT 'marma' || 'lade'")
    graph = create_reflexion(model, sql, checkpointer=saver)
    graph.invoke({"task": "Any."}, {"configurable": {"thread_id": "1"}})
    assert len(model.prompts) > 1
    assert "marma" not in repr([model.prompts, list(saver.list(None))])


def test_a_later_stage_gets_the_rows(sqlite):
    chain = Chain(SQL(sqlite), lambda task, draft: ["Bo"] not in draft.data["rows"])
    assert chain("Any.", FRENCH).passed is True
    assert chain("Any.", "SELECT name FROM customers").passed is False


@pytest.mark.parametrize(
    "expected",
    [["Ada", "Cy"], [("Cy",), ("Ada",)], [{"name": "Ada"}, {"name": "Cy"}], {"Ada", "Cy"}],
)
def test_rows_may_be_written_in_many_ways(sqlite, expected):
    assert SQL(sqlite, expected)("Any.", FRENCH).passed
    assert not SQL(sqlite, expected)("Any.", "SELECT name FROM customers").passed


@pytest.mark.parametrize(
    ("expected", "ordered", "passed"),
    [
        (FRENCH, None, True),
        (f"{FRENCH} order\nby name;", None, False),
        (f"{FRENCH} ORDER BY name", False, True),
        (f"{FRENCH} AND 'order by' != '' AND id < (SELECT 9 ORDER BY 1)", None, True),
        (["Ada", "Cy"], True, False),
    ],
)
def test_order_counts_only_when_it_is_asked_for(sqlite, expected, ordered, passed):
    verdict = SQL(sqlite, expected, ordered=ordered)("Any.", f"{FRENCH} ORDER BY name DESC")
    assert verdict.passed is passed


@pytest.mark.parametrize(
    "reply",
    [
        FRENCH,
        FRENCH.lower().replace("france", "France"),
        f"-- French ones\n{FRENCH}",
        f"<think>```sql\nSELECT 1\n```</think>{FRENCH}",
        f"Not\n```sql\nSELECT 1\n```\nbut\n```SQL\r\n{FRENCH}\r\n```\ngiving\n```\nAda\n```",
        f"```sql\n{FRENCH}\n```\nAlso:\n```sql\nCREATE INDEX i ON customers (country)\n```",
        f"```sql\nSELECT 1\n```\nUnlike the previous query, this filters:\n```sql\n{FRENCH}\n```",
        f"```{FRENCH}```",
        f"```sqlite\n{FRENCH}",
        f"<sql>{FRENCH}</sql>",
        f"<answer>{FRENCH.replace('SELECT', 'Select')}</answer>",
        f"```sql\n{FRENCH}``` finds them.",
        f"{FRENCH} AND name NOT LIKE '%<answer>%'",
        Draft(output={"query": FRENCH}),
        Draft(output=f"```sql\n{FRENCH}\n```\nThis sel", cut_off=True),
    ],
)
def test_the_query_is_found_in_a_reply(sqlite, reply):
    assert SQL(sqlite, ["Ada", "Cy"])("Any.", reply).passed


@pytest.mark.parametrize(
    "reply",
    ["", "I cannot say.", "-- none", ";", "SELECT '\0'", Draft(output="SELECT 1", cut_off=True)],
)
def test_a_reply_without_a_whole_query_fails(sqlite, reply):
    assert SQL(sqlite, [])("Any.", reply).passed is False
    assert SQL(sqlite)("Any.", reply).passed is False


def test_only_the_named_tables_are_shown(sqlite):
    with closing(sqlite3.connect(sqlite)) as connection:
        connection.execute('CREATE TABLE "order" ("unit price" REAL)')
    model = ScriptedModel(["SELECT 1"])
    create_reflexion(model, SQL(sqlite, tables=["Order"])).invoke({"task": "Any."})
    assert 'CREATE TABLE "order" ("unit price" REAL);' in model.prompts[0]
    assert "customers" not in model.prompts[0]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"expected": "SELECT nope"}, "expected query does not run.*no such column"),
        ({"expected": "DELETE FROM orders"}, "expected query does not run"),
        ({"expected": [(1,), (1, 2)]}, "same number"),
        ({"tables": ["order"]}, "Did you mean 'orders'"),
        ({"timeout": 0}, "timeout"),
        ({"max_rows": 0}, "max_rows"),
    ],
)
def test_bad_settings_are_refused_before_the_model_is_called(sqlite, options, cause):
    model = ScriptedModel([])
    with pytest.raises(InputError, match=cause):
        create_reflexion(model, SQL(sqlite, **options)).invoke({"task": "Any."})
    assert not model.requests


@pytest.mark.parametrize("kind", [list, tuple, iter])
def test_expected_dicts_are_read_by_their_keys(sqlite, kind):
    sql = SQL(sqlite, kind([{"a": 1, "b": 2}, {"b": 4, "a": 3}]))
    assert sql("Any.", "VALUES (1, 2), (3, 4)").passed
    assert sql("Any.", "VALUES (1, 2), (4, 3)").passed is False


def test_it_can_be_sent_to_another_process(shop):
    assert pickle.loads(pickle.dumps(SQL(shop, FRENCH)))("Any.", FRENCH).passed


@pytest.mark.parametrize(
    "reply",
    [
        f"Here it is: {FRENCH};\nThis selects them.",
        f"With the schema above:\n\n{FRENCH}\n\nIt filters by country.",
        f"The query you need is WITH f AS (\n{FRENCH}\n)\nSELECT * FROM f",
        f"It is select * from (\n{FRENCH}\n)",
        f"It is select name from customers except\n{FRENCH}",
        f"Just CREATE VIEW f AS {FRENCH}",
    ],
)
def test_a_query_amid_prose_is_asked_for_in_a_block(sqlite, reply):
    verdict = SQL(sqlite, ["Ada", "Cy"])("Any.", reply)
    assert verdict.status == "no_query" and "```sql block" in verdict.feedback


def test_a_query_that_the_reply_calls_wrong_is_not_judged(sqlite):
    reply = f"```sql\n{FRENCH}\n```\nThe previous query was:\n```sql\nSELECT 1\n```"
    assert SQL(sqlite, ["Ada", "Cy"])("Any.", reply).passed


@pytest.mark.parametrize("cell", ["i", "hex(zeroblob(9000))"])
def test_only_a_sample_of_a_rejected_querys_rows_is_kept(sqlite, cell):
    query = f"{ENDLESS}SELECT {cell} FROM n LIMIT 2000"
    wrong = SQL(sqlite, [0])("Any.", query)
    assert wrong.data["row_count"] == 2000 and len(wrong.model_dump_json()) < 4_000
    right = SQL(sqlite, query)("Any.", query)
    assert len(right.data["rows"]) == 2000
    assert wrong.data["rows"] == right.data["rows"][: len(wrong.data["rows"])]
