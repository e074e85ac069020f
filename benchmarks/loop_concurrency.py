"""Wall time of 200 concurrent `ainvoke` runs, beside a bare LangGraph loop with the same calls.

The model takes one second. Each run drafts, reflects and drafts again.

    python benchmarks/loop_concurrency.py
"""

import asyncio
import os
import statistics
import time
from typing import Any

from bare_loop import bare_loop

from reflexion_graph import create_reflexion
from reflexion_graph.testing import ScriptedModel

RUNS, ROUNDS = 200, 3


def reply(prompt: str) -> str:
    return "hint" if "What failed" in prompt else "good" if "hint" in prompt else "bad"


async def seconds(graph: Any, model: ScriptedModel, runs: int) -> float:
    calls, start = len(model.requests), time.perf_counter()
    await asyncio.gather(*(graph.ainvoke({"task": f"Task {n}."}) for n in range(runs)))
    elapsed = time.perf_counter() - start
    assert len(model.requests) - calls == 3 * runs
    return elapsed


async def main() -> None:
    model = ScriptedModel(reply, delay=1.0)
    bare = bare_loop(model, lambda text: text == "good", 2, asynchronous=True)
    ours = create_reflexion(model, lambda task, draft: draft.output == "good", strategy="reflexion")
    for graph in (bare, ours):
        await seconds(graph, model, 1)
    rounds = [[await seconds(graph, model, RUNS) for graph in (bare, ours)] for _ in range(ROUNDS)]
    theirs, mine = map(statistics.median, zip(*rounds, strict=True))
    print(f"bare loop {theirs:.2f} s; create_reflexion {mine:.2f} s; {mine / theirs:.2f}x")


if __name__ == "__main__":
    os.environ["LANGSMITH_TRACING"] = "false"
    asyncio.run(main())
