"""Results as tables and sentences, for a terminal and a page alike."""

from collections.abc import Iterator
from typing import NamedTuple

from reflexion_graph.bench.results import Estimate, Results, Row

_CAUSES = 5
_UNEQUAL = {
    "settled": "no task had a failing visible check left to draw again for",
    "short": "not enough draws were made",
    "over": "that is its first draft alone",
}


class Table(NamedTuple):
    title: str
    head: list[str]
    body: list[list[str]]


def label(results: Results, row: Row) -> str:
    model = f"{row.model} " if len(results.settings.models) > 1 else ""
    return f"{model}{row.strategy}" + (" (oracle)" if results.settings.oracle else "")


def dollars(cost: float | None) -> str:
    if cost is None:
        return "unknown"
    return f"${cost:,.2f}" if cost >= 1 or not cost else f"${cost:.6f}".rstrip("0").ljust(5, "0")


def tables(results: Results) -> list[Table]:
    if not results.rows:
        return []
    ks = sorted({k for row in results.rows for k in row.pass_at_k})
    trials = range(1, results.settings.budget.attempts + 1)
    accuracy = Table(
        "Accuracy on the hidden checks, with 95% intervals",
        ["Strategy", "pass@1", "Over one shot", "Over resampling at equal tokens"],
        [],
    )
    spend = Table(
        "Changes from one shot, and the spend for each task",
        ["Strategy", "Fixed", "Broken", "Passed visible, failed hidden", "Tokens", "Cost", "Time"],
        [],
    )
    progress = Table(
        "Success by trial",
        ["Strategy", *(f"Trial {n}" for n in trials), *(f"pass@{k}" for k in ks)],
        [],
    )
    for row in results.rows:
        name, other = label(results, row), row.resampled
        gain = _gain(other.difference if other else None)
        if other and other.match != "equal":
            gain += " at unequal tokens"
        accuracy.body.append([name, _share(row.pass_at_1), _gain(row.over_once), gain])
        counts = map(str, (row.fixed, row.broken, row.passed_visible_only))
        tokens = f"{'about ' if row.estimated else ''}{row.tokens:,.0f}"
        spend.body.append([name, *counts, tokens, dollars(row.cost), f"{row.seconds:,.1f} s"])
        shares = [*row.by_trial, *map(row.pass_at_k.get, ks)]
        progress.body.append([name, *("" if s is None else f"{s:.1%}" for s in shares)])
    return [accuracy, spend, progress]


def findings(results: Results) -> Iterator[str]:
    """For each strategy, whether it beat resampling."""
    for row in results.rows:
        if (other := row.resampled) is None:
            continue
        gain = other.difference
        standing = "beats" if gain.low > 0 else "does not clearly differ from"
        if gain.high < 0:
            standing = "loses to"
        spend = (
            "at equal tokens"
            if other.match == "equal"
            else f"at {other.tokens:,.0f} tokens against {row.tokens:,.0f}: {_UNEQUAL[other.match]}"
        )
        yield (
            f"{label(results, row)} {standing} resampling, which passes {_share(other.pass_at_1)} "
            f"with up to {other.draws:.3g} draw{'' if other.draws == 1 else 's'}, {spend}."
        )


def notes(results: Results) -> Iterator[str]:
    """What was done and paid, and whatever limits the figures."""
    yield (
        f"Finished {results.finished:,} of {results.planned:,} tasks, and used "
        f"{results.paid_tokens:,} tokens. Cost: {dollars(results.paid_cost)}."
    )
    if results.settings.oracle:
        yield "Oracle: the loop was told whether each attempt passes. No deployment knows that."
    if results.self_graded:
        yield f"Tasks with no hidden checks, graded on those the loop saw: {results.self_graded:,}."
    if estimated := sum(row.estimated for row in results.rows):
        yield f"Runs whose tokens are partly estimated, as a call had no count: {estimated:,}."
    if unjudged := sum(row.unjudged for row in results.rows):
        yield f"Runs that import a missing module, counted as not passed: {unjudged:,}."
    for title, causes in (
        ("Outage", results.outages),
        ("Missing library", results.missing_libraries),
    ):
        for cause, count in list(causes.items())[:_CAUSES]:
            yield f"{title}, {count:,} left out: {cause}"
        if rest := sum(list(causes.values())[_CAUSES:]):
            yield f"{title}, {rest:,} more left out."


def _share(share: Estimate) -> str:
    return f"{share.value:.1%} ({share.low * 100:.1f} to {share.high * 100:.1f})"


def _gain(gain: Estimate | None) -> str:
    if gain is None:
        return ""
    return f"{gain.value * 100:+z.1f} ({gain.low * 100:+z.1f} to {gain.high * 100:+z.1f})"
