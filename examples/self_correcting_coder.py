"""Does a cheap model that corrects itself match a strong model's single try, and at what cost?

    export STRONG_MODEL=openai:gpt-5 REFLEXION_MODEL=openai:gpt-5-nano
    python examples/self_correcting_coder.py

With neither variable set, the local model plays both parts.
"""

import os
from pathlib import Path

from reflexion_graph import Budget, PythonTests, Result, create_reflexion
from reflexion_graph.files import read_task

CHEAP = os.environ.get("REFLEXION_MODEL", "local")
STRONG = os.environ.get("STRONG_MODEL", CHEAP)
TASK = Path(__file__).parent / "tasks" / "calculator.yaml"


def row(name: str, result: Result) -> str:
    usage = result.usage
    cost = "unknown" if usage.cost is None else f"${usage.cost:.4f}"
    tokens = "unknown" if usage.total_tokens is None else usage.total_tokens
    return (
        f"{name:24}{result.passed!s:>7}{result.score or 0:>7.2f}{len(result.attempts):>10}"
        f"{tokens:>9}{cost:>10}{usage.seconds:>9.0f}"
    )


def main(model=CHEAP, strong=STRONG):
    task, tests, budget = read_task(TASK).dump(), PythonTests(), Budget(attempts=4)
    graphs = {
        "strong model, once": create_reflexion(strong, tests, strategy="once"),
        "cheap model, reflexion": create_reflexion(
            model, tests, strategy="reflexion", budget=budget
        ),
        "cheap model, tree": create_reflexion(model, tests, strategy="tree", budget=budget),
    }
    print(
        f"{'':24}{'passed':>7}{'score':>7}{'attempts':>10}{'tokens':>9}{'cost':>10}{'seconds':>9}"
    )
    results = {}
    for name, graph in graphs.items():
        results[name] = Result.load(graph.invoke({"task": task})["result"])
        print(row(name, results[name]), flush=True)
    return results


if __name__ == "__main__":
    main()
