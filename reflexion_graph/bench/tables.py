"""Results as tables and sentences, for a terminal and a page alike."""

from collections.abc import Iterator
from typing import NamedTuple

from reflexion_graph.bench.figures import Estimate, Row, amount, dollars, draws, points
from reflexion_graph.bench.results import Results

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
    terms: dict[str, str]
    """What its headings mean."""


def label(results: Results, row: Row) -> str:
    model = f"{row.model} " if len(results.settings.models) > 1 else ""
    return f"{model}{row.strategy}" + (" (oracle)" if results.settings.oracle else "")


def baseline_label(results: Results, row: Row) -> str:
    """The label of the resampling that this row's strategy is compared with."""
    assert row.resampled is not None
    return f"resample matched to {label(results, row)}, up to {draws(row.resampled.draws)}"


def tables(results: Results) -> list[Table]:
    if not results.rows:
        return []
    ks = sorted({k for row in results.rows for k in row.pass_at_k})
    trials = range(1, results.settings.budget.attempts + 1)
    unknown = any(row.resampled and row.resampled.match == "unknown" for row in results.rows)
    over = "Over resampling" + ("" if unknown else " at equal tokens")
    accuracy = Table(
        "Tasks solved, with 95% intervals",
        ["Strategy", "Solved", "Over one shot", over, "Tokens"],
        [],
        {
            "Solved": "The share of tasks whose returned attempt is graded right (pass@1).",
            over: (
                "The gain over independent drafts that may spend as much. The row under the "
                "strategy shows that baseline."
                + " Where tokens are unknown, it has as many attempts instead."
                * unknown
            ),
            "Tokens": "The mean for a task, with its reflections and checks.",
        },
    )
    spend = Table(
        "Changes from one shot, and the spend for each task",
        [
            "Strategy",
            "Retried",
            "Fixed",
            "Broken",
            "False passes",
            "Tokens a solved task",
            "Cost",
            "Time",
        ],
        [],
        {
            "Retried": "Runs that made more than one attempt.",
            "Fixed": "Right where one shot is wrong.",
            "Broken": "Wrong where one shot is right.",
            "False passes": (
                "Runs that passed the visible checks, which the loop sees, and failed the hidden "
                "ones, which only grade it afterwards."
            ),
        },
    )
    progress = Table(
        "Solved after each attempt",
        ["Strategy", *(f"Attempt {n}" for n in trials), *(f"pass@{k}" for k in ks)],
        [],
        {"pass@k": "The chance that one of k whole runs is right."} if ks else {},
    )
    for row in results.rows:
        name, other = label(results, row), row.resampled
        gain = _gain(other.difference if other else None)
        if other and not row.retried:
            gain = "never retried"
        elif other and other.match != "equal":
            gain += " at equal attempts" if other.match == "unknown" else " at unequal tokens"
        about = "about " if row.estimated and row.tokens is not None else ""
        tokens = about + amount(row.tokens)
        accuracy.body.append([name, _share(row.pass_at_1), _gain(row.over_once), gain, tokens])
        if other and row.retried:
            baseline = baseline_label(results, row), _share(other.pass_at_1), "", ""
            accuracy.body.append([*baseline, amount(other.tokens)])
        counts = map(str, (row.retried, row.fixed, row.broken, row.passed_visible_only))
        solved = row.pass_at_1.value
        each = about + amount(row.tokens and row.tokens / solved) if solved else ""
        spend.body.append([name, *counts, each, dollars(row.cost), f"{row.seconds:,.1f} s"])
        shares = [*row.by_trial, *map(row.pass_at_k.get, ks)]
        progress.body.append([name, *("" if s is None else f"{s:.1%}" for s in shares)])
    return [accuracy, spend, progress]


def notes(results: Results) -> Iterator[str]:
    """What was done and paid, and whatever limits the figures."""
    tokens = "an unknown number of" if results.paid_tokens is None else f"{results.paid_tokens:,}"
    yield (
        f"Finished {results.finished:,} of {results.planned:,} tasks, and used {tokens} tokens. "
        f"Cost: {dollars(results.paid_cost)}."
    )
    budget = results.settings.budget
    if results.paid_tokens is None and (budget.tokens or budget.cost):
        yield "The budget's limit on tokens or cost did not hold for the calls that were not seen."
    if learn := results.settings.learn:
        yield f"The memory learned on {learn:,} other tasks, and was then frozen."
    for row in results.rows:
        if row.retried and row.resampled and row.resampled.match in _UNEQUAL:
            yield (
                f"Resampling has {row.resampled.tokens:,.0f} tokens against the "
                f"{row.tokens:,.0f} of {label(results, row)}: {_UNEQUAL[row.resampled.match]}."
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
    return "" if gain is None else points(gain).replace(" points", "")
