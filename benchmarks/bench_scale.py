"""Time and peak memory of `bench` at ten times the tasks.

The model is scripted, and its programs run in the real sandbox. Of every five tasks, three pass at
once, one after a reflection, and one never.

    python benchmarks/bench_scale.py [TASKS]
"""

import itertools
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.support.bench import Fates, write_dataset

FATES = ["easy", "fixable", "easy", "hopeless", "easy"]


def measure(tasks: int, place: Path) -> tuple[float, float, float]:
    """Seconds on the clock and of this process's CPU, after a warm-up, and its peak megabytes."""
    from reflexion_graph.bench import bench
    from reflexion_graph.testing import ScriptedModel

    class Forgetful(ScriptedModel):
        def _reply(self, messages):
            self._requests.clear()
            return super()._reply(messages)

    data = write_dataset(place / f"{tasks}.jsonl", itertools.islice(itertools.cycle(FATES), tasks))
    bench(data, Forgetful(Fates()), out=place / f"warm-{tasks}", limit=1)
    clock, cpu = time.perf_counter(), time.process_time()
    results = bench(data, Forgetful(Fates()), out=place / str(tasks), strategies="reflexion")
    assert results.finished == tasks and results.row("reflexion").resampled.match == "equal"
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    megabytes = peak / 2 ** (20 if sys.platform == "darwin" else 10)
    return time.perf_counter() - clock, time.process_time() - cpu, megabytes


def main() -> None:
    few = int(sys.argv[1]) if len(sys.argv) > 1 else 30
    figures = []
    with tempfile.TemporaryDirectory() as place:
        for tasks in (few, few * 10):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                figures.append(fresh.submit(measure, tasks, Path(place)).result())
            line = "{} tasks: {:.1f} s, {:.1f} s of CPU, {:.0f} MB"
            print(line.format(tasks, *figures[-1]), flush=True)
        ratios = (large / small for small, large in zip(*figures, strict=True))
        print("Time {:.1f}x, CPU {:.1f}x, peak memory {:.2f}x".format(*ratios), flush=True)


if __name__ == "__main__":
    main()
