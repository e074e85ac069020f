"""Does retrying pay for your agent? Only the grader sees what is expected."""

from langchain.agents import create_agent

from reflexion_graph import Verdict
from reflexion_graph.bench import bench
from reflexion_graph.models import resolve_model

STOCK = {"kettle": 12, "mug": 40, "teapot": 0}
RULE = "Every reply must give our address for questions, help@shop.example."


def in_stock(item: str) -> int:
    """How many of an item are in stock."""
    return STOCK.get(item, 0)


def offers_help(task, draft):
    return "help@shop.example" in draft.text or Verdict(passed=False, feedback=RULE)


def is_right(task, draft, expected):
    return offers_help(task, draft) is True and str(expected) in draft.text.replace(".", "").split()


agent = create_agent(resolve_model("local"), [in_stock])
tasks = [{"prompt": f"How many of {item!r} are left?", "expected": n} for item, n in STOCK.items()]
print(bench(tasks, agent, evaluator=offers_help, grader=is_right, out="runs/stock").answer)
