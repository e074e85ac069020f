"""Does retrying pay for your agent? Only the grader sees what is expected."""

from langchain.agents import create_agent

from reflexion_graph import Verdict
from reflexion_graph.bench import bench
from reflexion_graph.models import resolve_model

STOCK = {"kettle": 12, "mug": 40, "teapot": 0}


def in_stock(item: str) -> int:
    """How many of an item are in stock."""
    return STOCK.get(item, 0)


def only_a_number(task, draft):
    return Verdict(passed=draft.text.strip().isdigit(), feedback="Reply with the number alone.")


def is_right(task, draft, expected):
    return draft.text.strip() == str(expected)


agent = create_agent(resolve_model("local"), [in_stock])
tasks = [{"prompt": f"How many of {item!r} are left?", "expected": n} for item, n in STOCK.items()]
print(bench(tasks, agent, evaluator=only_a_number, grader=is_right, out="runs/stock").answer)
