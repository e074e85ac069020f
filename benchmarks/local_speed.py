"""The speed of the local model's bundled server, against a llama-server built for this machine.

    python benchmarks/local_speed.py http://localhost:8000/v1
    python benchmarks/local_speed.py --cache    # how much of a retry's long prompt is cached

Start that server with `--parallel 4`. Both get the same requests, one server after the other.
"""

import argparse
import colorsys
import inspect
import statistics
import time
from collections.abc import Callable
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler

from reflexion_graph import Attempt, Brief, Judge, Task, Verdict, create_reflexion
from reflexion_graph.actors import render_brief
from reflexion_graph.evaluators import Chain
from reflexion_graph.models import resolve_model
from reflexion_graph.models.local import local_model
from reflexion_graph.strategies import Move

TOKENS = 128
REPAIR = Brief(
    task=Task(prompt="Write rgb_to_hsv(r, g, b) for values from 0 to 1."),
    guidance="Answer with one Python code block.",
    previous=Attempt(
        id="1", output=inspect.getsource(colorsys.rgb_to_hsv).replace("6.0", "sixths")
    ),
    feedback="NameError: name 'sixths' is not defined",
)


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    value = work()
    return time.perf_counter() - start, value


def speeds(model: Any) -> dict[str, float]:
    """Tokens a second. A repair's include the time that it takes to read its request."""
    model.invoke("Hello.", max_tokens=1)

    seconds, reply = timed(lambda: model.invoke(" ".join(map(str, range(200))), max_tokens=1))
    usage = reply.usage_metadata
    found = {"Reading a prompt": (usage["input_tokens"] - cached(usage)) / seconds}
    jobs = {
        "Writing a new program": ["Write a Python class for a matrix, with all of its operators."],
        "Writing four texts at once": [f"Write a long story about {n} cats." for n in range(2, 6)],
        "A repair, with its prompt": [render_brief(REPAIR)],
    }
    for job, prompts in jobs.items():
        most = 400 if "repair" in job else TOKENS // min(2, len(prompts))
        seconds, replies = timed(lambda: model.batch(prompts, max_tokens=most))  # noqa: B023
        found[job] = sum(reply.usage_metadata["output_tokens"] for reply in replies) / seconds
    return found


def cached(usage: Any) -> int:
    return usage["input_token_details"].get("cache_read", 0)


class Shares(BaseCallbackHandler):
    def on_llm_end(self, response: Any, **kwargs: Any) -> None:
        usage = response.generations[0][0].message.usage_metadata
        print(f"{cached(usage) / usage['input_tokens']:.1%} of {usage['input_tokens']:,} tokens")


def print_cached_shares(model: Any) -> None:
    """A first draft and its judging, then a told draft, a repair, and a reflection and a repair."""
    moves = [
        lambda tree: Move(),
        lambda tree: Move(tell=tree.latest, temperature=0.8),
        lambda tree: Move(parent=tree.latest),
        lambda tree: Move(parent=tree.latest, reflect=True),
    ]
    check = Chain(
        Judge(model, "It names a function.", threshold=0.01),
        lambda task, draft: Verdict(feedback="Name another function than that one."),
    )
    graph = create_reflexion(
        model, check, strategy=lambda tree: [move(tree) for move in moves[len(tree) :][:1]]
    )
    text = inspect.getsource(statistics)[:13_000]
    task = f"{text}\n\nName one function of this module, and say in ten words what it does."
    graph.invoke({"task": task}, {"callbacks": [Shares()]})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("native", nargs="?", help="the address of a llama-server built here")
    parser.add_argument("--model", help="a name or a path, as after local:")
    parser.add_argument("--cache", action="store_true")
    options = parser.parse_args()
    own = local_model(options.model)
    served = options.native and resolve_model("vllm:SmolLM3-3B", base_url=options.native)
    if options.cache:
        print_cached_shares((served or own).model_copy(update={"max_tokens": 80}))
        return
    bundled = speeds(own.bind(temperature=0))
    native = speeds(served.bind(temperature=0)) if served else {}
    print("| Tokens a second | Bundled | Native | Ratio |")
    for job, speed in bundled.items():
        peer = f" {native[job]:.1f} | {speed / native[job]:.2f} |" if native else ""
        print(f"| {job} | {speed:.1f} |{peer}")


if __name__ == "__main__":
    main()
