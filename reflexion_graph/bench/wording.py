"""Results as sentences and tables, for a terminal and a page alike."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from reflexion_graph.bench.records import ONCE, RESAMPLE, WITH_LESSONS, Settings
from reflexion_graph.bench.results import Estimate, Results, Row

_LEVEL = 0.05
"""Two strategies count as level when the interval of their gap lies within this distance of 0."""
_TERMS = {"equal": "at equal tokens", "unknown": "at equal attempts"}
_CAUSES = 5
_UNEQUAL = {
    "settled": "no task had a failing visible check left to draw again for",
    "short": "not enough draws were made",
    "over": "that is its first draft alone",
}


def points(gain: Estimate) -> str:
    value, low, high = (f"{each * 100:+z.1f}" for each in (gain.value, gain.low, gain.high))
    return f"{value} points ({low} to {high})"


def draws(limit: float) -> str:
    return f"{limit:.3g} draft{'' if limit == 1 else 's'}"


def dollars(cost: float | None) -> str:
    if cost is None:
        return "unknown"
    return f"${cost:,.2f}" if cost >= 1 or not cost else f"${cost:.6f}".rstrip("0").ljust(5, "0")


def amount(tokens: float | None) -> str:
    return "unknown" if tokens is None else f"{tokens:,.0f}"


def answers(results: Results) -> Iterator[list[str]]:
    """Yield each model's sentences. The first is the answer, and the others qualify it."""
    settings, every = results.settings, results.rows
    if not every:
        yield ["No task has been measured yet."]
    for model in dict.fromkeys(row.model for row in every):
        rows = {row.strategy: row for row in every if row.model == model}
        first, *rest = *_lessons(rows), *_strategy(results, rows), *_unseen(settings, model, rows)
        context = [model] * (len(settings.models) > 1) + ["an oracle"] * settings.oracle
        if context:
            first = f"With {' and '.join(context)}: {first[0].lower()}{first[1:]}"
        yield [first, *rest]


def _unseen(settings: Settings, model: str, rows: dict[str, Row]) -> Iterator[str]:
    if unknown := [name for name, row in rows.items() if row.tokens is None]:
        which = "" if len(unknown) == len(rows) else f" for {', '.join(unknown)}"
        yield (
            f"Tokens and cost are unknown{which}: your code wrote text without a LangChain model, "
            "and no other call can be counted."
        )
    elif any(name == model and role != "grader" for role, name in settings.own_parts()):
        yield "If your code calls a model outside LangChain, those tokens are not counted."


def _strategy(results: Results, rows: dict[str, Row]) -> Iterator[str]:
    once = rows[ONCE]
    plain = [row for name, row in rows.items() if name != ONCE and not name.endswith(WITH_LESSONS)]
    tried = [row for row in plain if row.retried and row.tasks == once.tasks]
    if not tried:
        failed = once.failed_visible
        drafts = f"{failed:,} first draft{'s' * (failed > 1)}" if failed else "no first draft"
        yield (
            "No strategy got to retry, so nothing can be said of them: the loop's check failed "
            f"{drafts}, and one shot solves {once.pass_at_1.value:.1%}."
        )
        if failed:
            yield "The budget left no room for a retry. Raise it."
        elif once.pass_at_1.value < 1:
            yield "Give the loop an evaluator that finds these mistakes, or try --oracle."
        return
    best = max(tried, key=lambda row: (row.pass_at_1.value, -(row.tokens or math.inf)))
    gain = best.over_once
    assert gain is not None
    if gain.high < 0:
        yield f"Use once: {best.strategy}, the best of the others, is {points(gain)} against it."
    elif gain.low <= 0:
        lead = "does best" if gain.value > 0 else "comes closest to one shot"
        against = " against one shot" if gain.value > 0 else ""
        yield (
            f"{_too_few(best.tasks)} whether retrying pays: {best.strategy} {lead}, at "
            f"{points(gain)}{against}{_price(best, once)}."
        )
    else:
        yield from _winner(results, best, once, [row for row in tried if row.resampled])
    if idle := [row.strategy for row in plain if not row.retried]:
        yield f"Nothing can be said of {', '.join(idle)}, which never got to retry."
    if partial := [row.strategy for row in plain if row.tasks < once.tasks]:
        yield f"Left out until all tasks are run: {', '.join(partial)}."


def _winner(results: Results, best: Row, once: Row, rivals: list[Row]) -> Iterator[str]:
    """Retrying beats one shot. A way to retry is recommended only if it is clearly the better."""
    assert best.over_once is not None
    rival = best if best.resampled else max(rivals, key=lambda r: r.pass_at_1.value, default=None)
    yield (
        f"Retrying pays: {best.strategy} solves {best.pass_at_1.value:.1%}, "
        f"{best.over_once.value * 100:.1f} points more than one shot{_price(best, once)}."
    )
    if rival and rival.resampled:
        gap = rival.resampled.difference
        if gap.low > 0 or gap.high < 0:
            advice = f"Use {rival.strategy if gap.low > 0 else RESAMPLE} to retry"
        elif max(-gap.low, gap.high) < _LEVEL:
            advice = "Either way to retry will do"
        else:
            advice = "Which way to retry is best is still open"
        equal = _TERMS.get(rival.resampled.match, "at unequal tokens")
        row = baseline_label(results, rival)
        yield f'{advice}: {equal}, {rival.strategy} is {points(gap)} against the row "{row}".'


def _lessons(rows: dict[str, Row]) -> Iterator[str]:
    row = rows.get(ONCE + WITH_LESSONS)
    if row is None or (gain := row.over_no_lessons) is None:
        return
    change = (
        f"first attempts solve {row.pass_at_1.value:.1%} with lessons and "
        f"{rows[ONCE].pass_at_1.value:.1%} without, {points(gain)}"
    )
    if gain.low > 0 or gain.high < 0:
        yield f"The memory {'helps' if gain.low > 0 else 'does harm'}: {change}."
    else:
        yield f"{_too_few(row.tasks)} whether the memory helps: {change}."


def _too_few(tasks: int) -> str:
    subject = "One task is" if tasks == 1 else f"These {tasks:,} tasks are"
    return f"{subject} too few to tell"


def _price(row: Row, once: Row) -> str:
    ratio = row.tokens and once.tokens and row.tokens / once.tokens
    times = f", for {ratio:.1f} times the tokens" if ratio else ""
    return times + (f" ({dollars(row.cost)} a task)" if row.cost else "")


class Table(NamedTuple):
    title: str
    head: list[str]
    body: list[list[str]]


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
    head = ["Strategy", "Solved", "Over one shot", over, "Tokens"]
    accuracy = Table("Tasks solved, with 95% intervals", head, [])
    changes = ["Retried", "Fixed", "Broken", "False passes"]
    head = ["Strategy", *changes, "Tokens a solved task", "Cost", "Time"]
    spend = Table("Changes from one shot, and the spend for each task", head, [])
    head = ["Strategy", *(f"Attempt {n}" for n in trials), *(f"pass@{k}" for k in ks)]
    progress = Table("Solved after each attempt", head, [])
    for row in results.rows:
        name, other = label(results, row), row.resampled
        gain = _gain(other.difference if other else None)
        if other and not row.retried:
            gain = "never retried"
        elif other and other.match != "equal":
            gain += " " + _TERMS.get(other.match, "at unequal tokens")
        about = "about " if row.estimated and row.tokens is not None else ""
        tokens = about + amount(row.tokens)
        accuracy.body.append([name, _share(row.pass_at_1), _gain(row.over_once), gain, tokens])
        if other and row.retried:
            matched = baseline_label(results, row), _share(other.pass_at_1), "", ""
            accuracy.body.append([*matched, amount(other.tokens)])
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
    left_out = {"Outage": results.outages, "Missing library": results.missing_libraries}
    for title, causes in left_out.items():
        for cause, count in list(causes.items())[:_CAUSES]:
            yield f"{title}, {count:,} left out: {cause}"
        if rest := sum(list(causes.values())[_CAUSES:]):
            yield f"{title}, {rest:,} more left out."


def _share(share: Estimate) -> str:
    return f"{share.value:.1%} ({share.low * 100:.1f} to {share.high * 100:.1f})"


def _gain(gain: Estimate | None) -> str:
    return "" if gain is None else points(gain).replace(" points", "")
