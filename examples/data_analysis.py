"""Answer a question about a table with a script that draws a plot, and put the plot in a report."""

import json
import os
from pathlib import Path

from reflexion_graph import Result, create_reflexion
from reflexion_graph.evaluators import Chain, Script
from reflexion_graph.report import render_report

TASK = (
    "Print the total revenue of each region, where revenue is units times price. "
    "Draw the totals as a bar chart, with pandas and matplotlib."
)
SALES = """\
month,region,units,price
2026-01,North,120,2.50
2026-01,South,80,3.00
2026-01,West,45,4.00
2026-02,North,150,2.50
2026-02,South,60,3.00
2026-02,West,70,4.00
"""


def answers_with_a_plot(task, draft):
    for region in ("North", "South", "West"):
        assert region in draft.data["stdout"], f"Print the total of {region}."
    kinds = [file["mime_type"] for file in draft.data["files"].values()]
    assert "image/png" in kinds, "Save the chart as a PNG file."


def main(model=None, folder="."):
    # With a model that takes images, add Judge(model, "The chart has labelled axes.") as a stage.
    evaluator = Chain(Script({"sales.csv": SALES}), answers_with_a_plot)
    graph = create_reflexion(model or os.environ.get("REFLEXION_MODEL", "local"), evaluator)
    result = Result.load(graph.invoke({"task": TASK})["result"])
    print(result.best.verdict.feedback)

    run, page = Path(folder, "analysis.json"), Path(folder, "analysis.html")
    run.write_text(json.dumps({**result.dump(), "task": TASK}), encoding="utf-8")
    page.write_text(render_report(run), encoding="utf-8")
    print(f"Passed: {result.passed}. The report is {page}.")
    return result


if __name__ == "__main__":
    main()
