"""The geometry of a benchmark's two charts. The template draws them as SVG."""

import math
from dataclasses import dataclass, field

from reflexion_graph.bench.records import RESAMPLE
from reflexion_graph.bench.results import Matched, Point, Results, Row
from reflexion_graph.bench.wording import baseline_label, dollars, label

_LEFT, _RIGHT, _TOP, _BOTTOM = 48, 396, 12, 236
_COLOURS, _ROW = 8, 12

XY = tuple[float, float]


@dataclass
class Series:
    name: str
    style: int
    """This number, from 0, picks the colour. The chart prints it beside the series."""
    line: list[XY] = field(default_factory=list)
    marks: list[XY] = field(default_factory=list)
    interval: list[XY] = field(default_factory=list)
    hollow: bool = False
    """A hollow marker shows the baseline of the series with the same style."""
    number_at: XY = (0, 0)

    @property
    def colour(self) -> int:
        return self.style % _COLOURS


@dataclass
class Chart:
    """It is given ticks and series in the figures' units, and converts them to SVG coordinates."""

    title: str
    caption: str
    x_title: str
    x_ticks: list[tuple[float, str]]
    series: list[Series]
    frame = (_LEFT, _RIGHT, _TOP, _BOTTOM)

    def __post_init__(self) -> None:
        shares = [y for each in self.series for _, y in each.line + each.marks + each.interval]
        xs = [x for x, _ in self.x_ticks]
        ys = _ticks(max(0, min(shares) - 0.02), min(1, max(shares) + 0.02))

        def place(x: float, y: float) -> XY:
            across, up = (x - xs[0]) / (xs[-1] - xs[0]), (y - ys[0]) / (ys[-1] - ys[0])
            left, top = _LEFT + across * (_RIGHT - _LEFT), _BOTTOM - up * (_BOTTOM - _TOP)
            return round(left, 1), round(top, 1)

        for each in self.series:
            for points in (each.line, each.marks, each.interval):
                points[:] = [place(*point) for point in points]
        taken: list[XY] = []
        numbered = [series for series in self.series if not series.hollow]
        # Numbers that would overlap move towards the middle, the outermost first.
        for each in sorted(numbered, key=lambda series: -abs(series.marks[-1][1] - _BOTTOM / 2)):
            x, y = each.marks[-1]
            while any(math.dist((x, y), other) < _ROW for other in taken):
                y += _ROW if each.marks[-1][1] < _BOTTOM / 2 else -_ROW
            each.number_at = x, y
            taken.append((x, y))
        self.x_ticks = [(place(x, ys[0])[0], text) for x, text in self.x_ticks]
        self.y_ticks = [(place(xs[0], y)[1], f"{y * 100:g}%") for y in ys]


def charts(results: Results) -> list[Chart]:
    """The chart of cost is left out if any tokens are unknown."""
    if not results.rows:
        return []
    known = all(row.tokens is not None for row in results.rows)
    return [*([_against_cost(results)] if known else []), _against_trials(results)]


def _against_cost(results: Results) -> Chart:
    """Cost is in dollars if every model has a price, and otherwise in tokens."""
    priced = all(row.cost for row in results.rows)

    def spend(each: Row | Point | Matched) -> float:
        return (each.cost if priced else each.tokens) or 0.0

    series = []
    for style, row in enumerate(results.rows):
        x, share = spend(row), row.pass_at_1
        curve = results.resampling[row.model] if row.strategy == RESAMPLE else []
        line = [(spend(point), point.pass_at_1) for point in curve if point.tokens is not None]
        interval = [(x, share.low), (x, share.high)]
        series.append(Series(label(results, row), style, line, [(x, share.value)], interval))
        if (other := row.resampled) and row.retried:
            place = spend(other), other.pass_at_1.value
            series.append(Series(baseline_label(results, row), style, [], [place], hollow=True))
    widest = max(x for each in series for x, _ in each.line + each.marks)
    return Chart(
        "Accuracy against cost",
        "Bars are 95% intervals. The line is resampling, as it is allowed more drafts. "
        "A hollow marker is resampling with the tokens of the filled one.",
        "Dollars for each task" if priced else "Tokens for each task",
        [(x, dollars(x) if priced else f"{x:,g}") for x in _ticks(0, widest or 1)],
        series,
    )


def _against_trials(results: Results) -> Chart:
    series = []
    for style, row in enumerate(results.rows):
        points: list[XY] = list(enumerate(row.by_trial, 1))
        series.append(Series(label(results, row), style, points, points.copy()))
    last = max(2, results.settings.budget.attempts)
    step = math.ceil(last / 8)
    return Chart(
        "Accuracy against attempts",
        "What the loop would have returned, had it stopped after so many attempts. "
        "Lines that coincide take turns, in dashes.",
        "Attempts",
        [(x, str(x)) for x in range(1, last + step, step)],
        series,
    )


def _ticks(low: float, high: float) -> list[float]:
    """About five round numbers that span a range."""
    rough = (high - low) / 5
    unit = 10.0 ** math.floor(math.log10(rough))
    step = next(unit * n for n in (1, 2, 5, 10) if unit * n >= rough * (1 - 1e-9))
    first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
    return [n * step for n in range(first, last + 1)]
