"""`bench`, for callers in Python."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from reflexion_graph.components import Actor
from reflexion_graph.errors import InputError
from reflexion_graph.models import resolve_model
from reflexion_graph.types import Budget, Price

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

    from reflexion_graph.bench.benchmark import Strategies
    from reflexion_graph.bench.results import Results
    from reflexion_graph.bench.schedule import Progress
    from reflexion_graph.bench.work import BenchSubject
    from reflexion_graph.datasets import Problem
    from reflexion_graph.files.errors import StrPath
    from reflexion_graph.sandboxes import Sandbox

    Model = str | BaseChatModel | Actor


def bench(
    dataset: StrPath | Iterable[Problem],
    models: Model | Sequence[Model] | Mapping[str, Model],
    *,
    out: StrPath,
    strategies: Strategies = "reflexion",
    budget: Budget | None = None,
    limit: int | None = None,
    samples: int = 1,
    share_first: bool = True,
    oracle: bool = False,
    reflector: str | BaseChatModel | None = None,
    prompts: Mapping[str, str] | None = None,
    prices: Mapping[str, Price | Mapping[str, Any]] | None = None,
    sandbox: Sandbox | None = None,
    concurrency: int = 4,
    max_cost: float | None = None,
    ray: str | None = None,
    progress: Callable[[Progress], None] | None = None,
) -> Results:
    """Run strategies over a data set, or resume that. An outage is reported in the results.

    Args:
        dataset: A name, a file, or problems from `load_dataset`.
        models: A model string, a chat model or a `ReflexiCoder`; a list; or a mapping by label.
        out: The folder in which each task is saved as it ends.
        strategies: Names, or a mapping from labels to strategies. `once` and `resample` always run.
        budget: For each run of a strategy on a task.
        limit: Only the first so many tasks. It may be raised later.
        samples: Runs of each task, for pass@k.
        share_first: All strategies start from the same first draft.
        oracle: Tell the loop whether the hidden checks pass. The results are labelled so.
        reflector: Another model to write the reflections.
        prompts: Replacements for our templates, by name.
        prices: Prices by model name, for models that genai-prices does not know.
        sandbox: Where programs run. By default, the shared `LocalSandbox`.
        concurrency: Tasks at one time.
        max_cost: A cap in US dollars on all that is spent for this folder.
        ray: The address of a running Ray cluster, on which the tasks then run.
        progress: Called at the start, and whenever something is saved.
    """
    from reflexion_graph.bench.benchmark import run_benchmark  # it brings LangGraph, which is slow

    if not isinstance(models, Mapping):
        listed: Sequence[Any] = models if isinstance(models, list | tuple) else [models]
        models = {_label(model): model for model in listed}
        if len(models) < len(listed):
            raise InputError('Two models have the same name. Label them: {"a": one, "b": other}.')
    priced = {name: Price.load(price) for name, price in (prices or {}).items()}
    return run_benchmark(
        dataset,
        {label: partial(_subject, model, reflector, priced) for label, model in models.items()},
        out=out,
        strategies=strategies,
        budget=Budget.load(Budget() if budget is None else budget),
        limit=limit,
        samples=samples,
        share_first=share_first,
        oracle=oracle,
        prompts=prompts or {},
        sandbox=sandbox,
        concurrency=concurrency,
        max_cost=max_cost,
        ray=ray,
        progress=progress,
    )


def _label(model: object) -> str:
    if isinstance(model, Actor):
        return f"{type(model).__name__}({_label(model.model)})"
    names = (model, getattr(model, "model_name", None), getattr(model, "model", None))
    return next((name for name in names if isinstance(name, str)), type(model).__name__)


def _subject(
    model: Model, reflector: str | BaseChatModel | None, prices: Mapping[str, Price]
) -> BenchSubject:
    from reflexion_graph.bench.work import BenchSubject

    other = None if reflector is None else resolve_model(reflector)
    if not isinstance(model, Actor):
        return BenchSubject(resolve_model(model), None, other, prices)
    if model.model is None:
        raise InputError(f"The actor {type(model).__name__} has no model to benchmark.")
    return BenchSubject(model.model, model, other, prices)
