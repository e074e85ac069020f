"""The two charts of a benchmark's report, side by side in one SVG file.

python benchmarks/plot.py benchmarks/outcomes/humaneval.jsonl docs/humaneval.svg
"""

import argparse
from collections.abc import Iterator
from html import escape
from pathlib import Path

from outcomes import results_in

from reflexion_graph.report.charts import Chart, charts

COLOURS = ("#666666", "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
WIDTH, HEIGHT = 420, 356


def text(x: float, y: float, words: str, anchor: str = "middle", more: str = "") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}"{more}>{escape(words)}</text>'


def line(points: list[tuple[float, float]], colour: str, width: float) -> str:
    path = " ".join(f"{x},{y}" for x, y in points)
    return f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="{width}"/>'


def drawn(chart: Chart) -> Iterator[str]:
    left, right, _, bottom = chart.frame
    middle = (left + right) / 2
    yield text(middle, -8, chart.title, more=' font-weight="bold"')
    for y, label in chart.y_ticks:
        yield line([(left, y), (right, y)], "#dddddd", 1)
        yield text(left - 6, y + 4, label, "end")
    yield from (text(x, bottom + 18, label) for x, label in chart.x_ticks)
    yield text(middle, bottom + 38, chart.x_title)
    for place, series in enumerate(chart.series):
        colour = COLOURS[series.colour]
        yield line(series.line, colour, 2)
        yield line(series.interval, colour, 1)
        key = (left + 24 + 110 * place, bottom + 58)
        key = (left + 24, bottom + 76) if series.hollow else key
        fill = "white" if series.hollow else colour
        for x, y in [*series.marks, key]:
            yield f'<circle cx="{x}" cy="{y}" r="4" fill="{fill}" stroke="{colour}"/>'
        yield text(key[0] + 10, key[1] + 4, series.name, "start")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("outcomes", type=Path)
    parser.add_argument("out", type=Path)
    options = parser.parse_args()
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{2 * WIDTH}" height="{HEIGHT}" '
        f'viewBox="0 0 {2 * WIDTH} {HEIGHT}" font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
    ]
    for place, chart in enumerate(charts(results_in(options.outcomes))):
        parts += [f'<g transform="translate({place * WIDTH} 30)">', *drawn(chart), "</g>"]
    options.out.write_text("\n".join([*parts, "</svg>\n"]), "utf-8")


if __name__ == "__main__":
    main()
