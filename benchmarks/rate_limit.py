"""500 tasks through plain `abatch`, against a loopback server that allows 20 requests a second.

The peer is the same model's own `abatch`, with its client's retries and as many requests at once.

    python -m benchmarks.rate_limit
"""

import asyncio
import time
from typing import Any

from reflexion_graph import create_reflexion
from reflexion_graph.models import resolve_model
from tests.support.openai_server import OpenAIServer, RateLimit

TASKS, RATE = 500, 20
SERVERS: dict[str, dict[str, Any]] = {
    "a bucket of 20": {"burst": 20},
    "a bucket of 2, with Retry-After": {"burst": 2, "retry_after": 1},
    "fixed windows, with Retry-After": {"retry_after": 1},
    "fixed windows, 2 s a reply": {"latency": 2},
}


def measure(limit: dict[str, Any], *, ours: bool) -> str:
    script = RateLimit(lambda prompt: "Done.", RATE, **limit)
    prompts = [f"Task {number}." for number in range(TASKS)]
    with OpenAIServer(script) as server:
        model = resolve_model("vllm:model", base_url=server.url)
        if ours:
            graph = create_reflexion(model, lambda task, draft: draft.text == "Done.")
            work = graph.abatch([{"task": each} for each in prompts], return_exceptions=True)
        else:
            work = model.abatch(prompts, {"max_concurrency": 64}, return_exceptions=True)
        start = time.monotonic()
        lost = sum(isinstance(end, Exception) for end in asyncio.run(work))
        share = (TASKS - lost) / (time.monotonic() - start) / RATE
    return f"{lost:3} lost, {share:4.0%} of the rate, {script.refused:4} refusals"


if __name__ == "__main__":
    for name, limit in SERVERS.items():
        print(f"{name:32} ours: {measure(limit, ours=True)}", end="", flush=True)
        print(f" | the model alone: {measure(limit, ours=False)}")
