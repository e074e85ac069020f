"""What the loop itself costs: CPU per attempt beside its peers, and the size of its checkpoints.

Every model answers at once and every attempt fails, so only the framework is measured. The peers
make a second call for a critique, which `auto` does without. They run if they are installed:

    pip install deepagents dspy && python benchmarks/loop_overhead.py
"""

import importlib.util
import itertools
import logging
import os
import sqlite3
import statistics
import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

from bare_loop import bare_loop
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph

from reflexion_graph import Budget, ReflexionMiddleware, Verdict, checked, create_reflexion
from reflexion_graph.actors import render_brief
from reflexion_graph.nodes import ReflexionInput, ReflexionOutput
from reflexion_graph.testing import ScriptedModel

ATTEMPTS, RUNS, ROUNDS = 4, 4, 45
TASK = "Write a function that merges two sorted lists."
CRITIQUE = "What failed: the empty list.\nWhy: it reads the first item.\nNext: test for it first."
NUMBERS = itertools.count()


def draft(size: int = 400) -> str:
    return f"{next(NUMBERS)} ".ljust(size, "x")


def writer(size: int = 400) -> ScriptedModel:
    def reply(prompt: str) -> str:
        return CRITIQUE if prompt.startswith(("What failed", "An attempt")) else draft(size)

    return ScriptedModel(reply)


def fails(task: Any, attempt: Any) -> Verdict:
    return Verdict(passed=False, feedback=f"wrong: {attempt.output[:8]}")


def bare() -> Callable[[], int]:
    graph = bare_loop(writer(), lambda text: False, ATTEMPTS)
    return lambda: len(graph.invoke({"task": TASK})["drafts"])


def ours() -> Callable[[], int]:
    graph = create_reflexion(writer(), fails, budget=Budget(attempts=ATTEMPTS))
    return lambda: len(graph.invoke({"task": TASK})["result"]["attempts"])


def ours_as_a_node() -> Callable[[], int]:
    loop = create_reflexion(writer(), fails, budget=Budget(attempts=ATTEMPTS))
    graph = StateGraph(ReflexionInput, output_schema=ReflexionOutput).add_node(loop)
    host = graph.add_edge(START, "reflexion").compile()
    return lambda: len(host.invoke({"task": TASK})["result"]["attempts"])


def checked_node() -> Callable[[], int]:
    model = writer()

    def write(state: Any, brief: Any) -> dict[str, str]:
        return {"report": model.invoke(render_brief(brief)).text}

    def count(result: Any) -> dict[str, int]:
        return {"attempts": len(result.attempts)}

    node = checked(write, fails, output="report", budget=Budget(attempts=ATTEMPTS), on_fail=count)
    graph = StateGraph(dict).add_node(node).add_edge(START, "write").compile()
    return lambda: graph.invoke({"topic": TASK})["attempts"]


def our_middleware() -> Callable[[], int]:
    middleware = ReflexionMiddleware(fails, budget=Budget(attempts=ATTEMPTS))
    agent = create_agent(writer(), middleware=[middleware])
    return lambda: len(agent.invoke({"messages": [("user", TASK)]})["result"]["attempts"])


def rubric_middleware() -> Callable[[], int]:
    from deepagents import RubricMiddleware

    criterion = {"name": "It is correct.", "passed": False, "gap": CRITIQUE}
    grade = {"result": "needs_revision", "explanation": CRITIQUE, "criteria": [criterion]}
    call = {"name": "GraderResponse", "args": grade, "id": "call"}
    grader = ScriptedModel(lambda prompt: AIMessage("", tool_calls=[call]))
    agent = create_agent(
        writer(), middleware=[RubricMiddleware(model=grader, max_iterations=ATTEMPTS)]
    )
    given = {"messages": [("user", TASK)], "rubric": "It is correct."}
    return lambda: sum(message.type == "ai" for message in agent.invoke(given)["messages"])


def refine() -> Callable[[], int]:
    import dspy
    from dspy.utils import DummyLM

    advice = {"discussion": CRITIQUE, "advice": {"self": CRITIQUE}}
    logging.getLogger("dspy").setLevel(logging.ERROR)
    dspy.configure(lm=DummyLM({"reward_value": advice, "": {"answer": draft()}}))
    graded = []

    def reward(arguments: Any, prediction: Any) -> float:
        graded.append(prediction.answer)
        return 0.0

    program = dspy.Refine(dspy.Predict("task -> answer"), ATTEMPTS, reward, threshold=1.0)

    def run() -> int:
        graded.clear()
        program(task=TASK)
        return len(graded)

    return run


def cpu_per_attempt() -> None:
    contenders = {
        "bare LangGraph loop": bare(),
        "create_reflexion": ours(),
        "create_reflexion as a node": ours_as_a_node(),
        "checked": checked_node(),
        "ReflexionMiddleware": our_middleware(),
    }
    peers = {"deepagents": ("RubricMiddleware", rubric_middleware), "dspy": ("Refine", refine)}
    for package, (name, build) in peers.items():
        if importlib.util.find_spec(package):
            contenders[f"{package} {name}"] = build()
        else:
            print(f"{package} is not installed, so it is left out")
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _, (name, run) in itertools.product(range(ROUNDS), contenders.items()):
        assert run() == ATTEMPTS, f"{name} made another number of attempts"
        start = time.process_time()
        attempts = sum(run() for _ in range(RUNS))
        times[name].append((time.process_time() - start) / attempts)
    print(f"CPU per attempt, median of {ROUNDS} rounds of {RUNS} runs of {ATTEMPTS} attempts")
    medians = {name: statistics.median(values) for name, values in times.items()}
    for name, value in medians.items():
        print(f"  {name:30}{value * 1000:6.2f} ms{value / medians['bare LangGraph loop']:7.2f}x")


def checkpoint_size() -> None:
    def graph(saver: SqliteSaver, count: int) -> Any:
        budget = Budget(attempts=count)
        return create_reflexion(writer(4000), fails, budget=budget, checkpointer=saver)

    def middleware(saver: SqliteSaver, count: int) -> Any:
        check = ReflexionMiddleware(fails, budget=Budget(attempts=count))
        return create_agent(writer(4000), middleware=[check], checkpointer=saver)

    def peer(saver: SqliteSaver, count: int) -> Any:
        return bare_loop(writer(4000), lambda _: False, count, checkpointer=saver)

    def megabytes(build: Callable[[SqliteSaver, int], Any], count: int) -> float:
        with closing(sqlite3.connect(":memory:", check_same_thread=False)) as database:
            given = {"task": TASK, "messages": [("user", TASK)]}
            build(SqliteSaver(database), count).invoke(given, {"configurable": {"thread_id": "1"}})
            return len(database.serialize()) / 1e6

    print("SQLite file after one run, with drafts and reflections of 4 kB")
    for count in (25, 50, 100):
        mine, hooked, theirs = (megabytes(build, count) for build in (graph, middleware, peer))
        print(
            f"  {count:3} attempts: graph {mine:5.2f} MB ({mine / theirs:.3f}x); "
            f"middleware {hooked:5.2f} MB ({hooked / theirs:.3f}x); bare {theirs:6.2f} MB"
        )


if __name__ == "__main__":
    os.environ.update(LANGSMITH_TRACING="false", LITELLM_LOCAL_MODEL_COST_MAP="true")
    cpu_per_attempt()
    checkpoint_size()
