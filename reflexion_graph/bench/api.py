"""`bench`, for callers in Python."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from reflexion_graph.components import Actor
from reflexion_graph.errors import InputError
from reflexion_graph.options import suggests_options
from reflexion_graph.types import Budget, Price

if TYPE_CHECKING:
    from reflexion_graph.adapters import EvaluatorLike
    from reflexion_graph.bench.benchmark import Strategies, Tasks
    from reflexion_graph.bench.results import Results
    from reflexion_graph.bench.schedule import Progress
    from reflexion_graph.bench.subject import GraderLike
    from reflexion_graph.engine.steps import ActorLike
    from reflexion_graph.files.errors import StrPath
    from reflexion_graph.memory.protocol import Memory
    from reflexion_graph.reflection import ReflectorLike
    from reflexion_graph.sandboxes import Sandbox


@suggests_options
def bench(
    dataset: Tasks,
    models: ActorLike | Sequence[ActorLike] | Mapping[str, ActorLike],
    *,
    out: StrPath,
    resume: bool | None = None,
    version: str | None = None,
    evaluator: EvaluatorLike | None = None,
    grader: GraderLike | None = None,
    strategies: Strategies | None = None,
    budget: Budget | None = None,
    limit: int | None = None,
    samples: int = 1,
    share_first: bool = True,
    oracle: bool = False,
    reflector: ReflectorLike | None = None,
    memory: Memory | None = None,
    learn: int | None = None,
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
        dataset: A name, a file, tasks as dicts, or problems from `load_dataset`.
        models: Whatever can be an actor, such as a model, an agent or a function; a list of them;
            or a mapping by label.
        out: The folder in which each task is saved as it ends.
        resume: Whether to reuse the folder's results. By default, those of your own code are not
            reused. `False` always starts again. Results that are not reused move to `earlier/`.
        version: The version of your own code, such as a commit's id. The folder's results are
            reused if they have the same one.
        evaluator: What the loop checks with. By default, the tasks' visible checks.
        grader: A function of `(task, draft, expected)` that says whether a draft is right. Only it
            sees a task's "expected". By default, the tasks' hidden checks.
        strategies: Names, or a mapping from labels to strategies. `once` and `resample` always run.
            By default `auto`, or those of the folder that is resumed.
        budget: For each run of a strategy on a task.
        limit: Only the first so many tasks. It may be raised later.
        samples: Runs of each task, for pass@k.
        share_first: Strategies share their independent drafts, unless the actor has side effects.
        oracle: Tell the loop whether the hidden checks pass. The results are labelled so.
        reflector: Another model, or a function, to write the reflections.
        memory: It learns on the first tasks. The others are then run with it, frozen, and without.
        learn: How many tasks it learns on. By default, half.
        prompts: Replacements for our templates, by name.
        prices: Prices by model name, for models that genai-prices does not know.
        sandbox: Where programs run. By default, the shared `LocalSandbox`.
        concurrency: Tasks at one time.
        max_cost: A cap in US dollars on all that is spent for this folder.
        ray: The address of a running Ray cluster, on which the tasks then run.
        progress: Called at the start, and whenever something is saved.
    """
    from reflexion_graph.bench.benchmark import run_benchmark  # LangGraph is slow to import
    from reflexion_graph.bench.subject import subject_of

    if not isinstance(models, Mapping):
        listed: Sequence[Any] = models if isinstance(models, list | tuple) else [models]
        models = {_label(model): model for model in listed}
        if len(models) < len(listed):
            raise InputError('Two models have the same name. Label them: {"a": one, "b": other}.')
    priced = {name: Price.load(price) for name, price in (prices or {}).items()}
    parts: dict[str, Any] = {
        "reflector": reflector,
        "evaluator": evaluator,
        "grader": grader,
        "memory": memory,
    }
    return run_benchmark(
        dataset,
        {name: partial(subject_of, each, prices=priced, **parts) for name, each in models.items()},
        out=out,
        resume=resume,
        version=version,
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
        learn=learn,
    )


def _label(model: object) -> str:
    if isinstance(model, Actor) and model.model is not None:
        return f"{type(model).__name__}({_label(model.model)})"
    names = (model, *(getattr(model, key, None) for key in ("model_name", "model", "name")))
    own = getattr(model, "__name__", type(model).__name__)
    name = next((name for name in names if isinstance(name, str)), own)
    return "agent" if name in ("<lambda>", "LangGraph") else name
