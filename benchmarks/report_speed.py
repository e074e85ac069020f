"""How fast a report of 1,000 tasks and 5 strategies opens and filters, in each browser on PATH.

The model is scripted. The peer is the same page with 10 tasks.

    python benchmarks/report_speed.py
"""

import itertools
import json
import statistics
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from reflexion_graph.bench import bench
from reflexion_graph.report import render_report
from reflexion_graph.testing import ScriptedModel
from tests.support.bench import Fates, lines, write_dataset
from tests.support.browser import launched, program

PAINTED = "await new Promise(done => requestAnimationFrame(() => setTimeout(done)))"
OPEN = f"async () => {{ {PAINTED}; return performance.now() }}"
FILTER = f"""async ([id, value]) => {{
    const start = performance.now(), control = document.getElementById(id);
    control.value = value;
    control.dispatchEvent(new Event("input", {{bubbles: true}}));
    {PAINTED};
    return performance.now() - start;
}}"""
CHANGES = [("outcome", "fixed"), ("outcome", ""), ("search", "doubles"), ("search", "t7")]


def pages(place: Path) -> dict[int, Path]:
    data = write_dataset(place / "data.jsonl", ["easy", "fixable", "easy", "hopeless", "overfit"])
    bench(data, ScriptedModel(Fates()), out=place / "out", strategies="auto,reflexion,tree")
    log, files = place / "out" / "tasks.jsonl", {}
    saved = lines(log)
    for tasks in (10, 1000):
        copies = zip(range(tasks), itertools.cycle(saved))
        log.write_text("".join(json.dumps(row | {"task_id": f"t{n}"}) + "\n" for n, row in copies))
        files[tasks] = place / f"{tasks}.html"
        files[tasks].write_text(render_report(place / "out"), "utf-8")
    return files


def measure(browser, tasks: int, file: Path) -> tuple[float, float]:
    """The median milliseconds until it is painted, and for the slowest change of a filter."""
    opening, filtering = [], []
    for _ in range(3):
        with browser.new_page() as page:
            page.goto(file.as_uri())
            opening.append(page.evaluate(OPEN))
            assert page.text_content("#count") == f"{tasks} of {tasks}"
            filtering.append(max(page.evaluate(FILTER, change) for change in CHANGES))
    return statistics.median(opening), statistics.median(filtering)


def main() -> None:
    with tempfile.TemporaryDirectory() as place:
        files = pages(Path(place))
        print(f"1,000 tasks take {files[1000].stat().st_size / 1e6:.1f} MB")
        for engine in filter(program, ("chromium", "firefox")):
            with launched(engine) as browser:
                few, many = (measure(browser, *each) for each in files.items())
            print(
                f"{engine}: opens in {many[0]:.0f} ms ({many[0] / few[0]:.1f}x 10 tasks), "
                f"filters in {many[1]:.0f} ms ({many[1] / few[1]:.1f}x)"
            )


if __name__ == "__main__":
    main()
