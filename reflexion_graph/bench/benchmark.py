"""A benchmark from start to end: check the input, lock the folder, run, and write the results."""

import math
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from reflexion_graph._util.ray_cluster import on_ray
from reflexion_graph.bench.folder import RESULTS, Folder
from reflexion_graph.bench.records import ONCE, RESAMPLE, WITH_LESSONS, Settings, digest
from reflexion_graph.bench.results import Results, results_of
from reflexion_graph.bench.resuming import describe, digest_of, resume_or_set_aside
from reflexion_graph.bench.schedule import Progress, Schedule
from reflexion_graph.bench.subject import BenchSubject, GraderLike, SubjectFactory
from reflexion_graph.bench.work import TaskRunner
from reflexion_graph.components.base import Actor
from reflexion_graph.components.calling import EvaluatorLike
from reflexion_graph.datasets import Problem, load_dataset
from reflexion_graph.datasets.layouts import layout_for_own_checks, layout_of
from reflexion_graph.datasets.loading import problems_in, read_problems
from reflexion_graph.engine.plan import as_strategy
from reflexion_graph.engine.state import stored_conversation
from reflexion_graph.engine.steps import ActorLike
from reflexion_graph.errors import InputError, suggests_options
from reflexion_graph.files.errors import StrPath
from reflexion_graph.files.rows import given_rows
from reflexion_graph.memory.protocol import Memory
from reflexion_graph.prompts import check_prompts, default_prompts
from reflexion_graph.reflection.reflector import ReflectorLike
from reflexion_graph.sandboxes import Sandbox
from reflexion_graph.sandboxes.base import Limits
from reflexion_graph.strategies import STRATEGIES, Strategy
from reflexion_graph.types import Budget, Price

Tasks = StrPath | Iterable[Problem | Mapping[str, Any] | str]
Strategies = str | Iterable[str] | Mapping[str, str | Strategy]

_MOST = {"limit": 10**9, "samples": 1000, "concurrency": 1024}
_RAY_CPUS = 0.5
"""The Ray CPUs that a task reserves. It mostly waits for its model."""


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
    priced = {name: Price.load(price) for name, price in (prices or {}).items()}
    parts = reflector, priced, evaluator, grader, memory
    factories = {
        name: each if isinstance(each, SubjectFactory) else partial(BenchSubject, each, *parts)
        for name, each in _labelled(models).items()
    }
    budget, prompts = Budget.load(Budget() if budget is None else budget), prompts or {}
    # Bad input is refused before any model is called.
    for name, count in (("limit", limit), ("samples", samples), ("concurrency", concurrency)):
        if count is not None and not (isinstance(count, int) and 1 <= count <= _MOST[name]):
            raise InputError(f"{name} must be from 1 to {_MOST[name]:,}, not {count!r}.")
    if max_cost is not None and not 0 < max_cost < math.inf:
        raise InputError(f"The spending cap must be more than 0 dollars, not {max_cost!r}.")
    if version is not None and not (isinstance(version, str) and version.strip()):
        raise InputError(f"The version must be some text, such as a commit's id, not {version!r}.")
    if not factories:
        raise InputError("There is no model to run.")
    folder = Folder(out)
    earlier = folder.settings() if folder.has_settings() else None
    if strategies is None:
        names = [name for name in earlier.strategies if name in STRATEGIES] if earlier else []
        strategies = names or "auto"
    chosen = _with_baselines(strategies)
    work = TaskRunner(
        factories, chosen, budget, share_first, oracle, check_prompts(prompts), sandbox
    )
    subjects = {model: work.subject(model) for model in factories}
    if ray is not None and any(subject.local_models for subject in subjects.values()):
        raise InputError("On Ray, each worker would load the local model. Serve it: vllm:NAME.")
    first = next(iter(subjects.values()))  # all have the same evaluator, grader and memory
    shares_state = first.evaluator is not None and first.evaluator.shares_state
    concurrency = 1 if shares_state else concurrency
    if ray is not None and (first.memory is not None or shares_state):
        raise InputError("A memory or a workspace is on this machine, so it cannot be used on Ray.")
    name, every = _problems(dataset, first)
    problems = every[:limit]
    for problem in problems:
        # All subjects refuse the same problems, except that an agent also refuses episodes.
        max(subjects.values(), key=lambda each: bool(each.actor)).check(problem, sandbox, oracle)
    if first.memory is not None:
        learn = _tasks_to_learn(learn, len(problems), earlier, len(subjects))
        chosen |= {n + WITH_LESSONS: each for n, each in chosen.items() if n != RESAMPLE}
    elif learn is not None:
        raise InputError("learn is the number of tasks that teach a memory. Give a memory too.")
    settings = Settings(
        dataset=name,
        digest=_digest(every),
        tasks=len(problems),
        models={model: subject.description() for model, subject in subjects.items()},
        strategies={name: describe(strategy) for name, strategy in chosen.items()},
        budget=budget,
        samples=samples,
        share_first=share_first,
        oracle=oracle,
        prompts=digest(sorted({**default_prompts(), **prompts}.items())),
        sandbox=getattr(sandbox, "limits", Limits()).dump(),
        learn=learn or 0,
        version=version,
    )
    with ExitStack() as stack:
        do = work if ray is None else stack.enter_context(on_ray(ray, work, cpus=_RAY_CPUS)).call
        stack.enter_context(folder.locked())
        folder.check_exports(settings)
        settings = resume_or_set_aside(folder, settings, every, prompts, resume)
        schedule = Schedule(folder, settings, do, concurrency, max_cost, progress)
        folder.begin(settings)
        stopped = schedule.run(problems)
        results = results_of(settings, schedule.tally).replace(stopped=stopped)
        folder.check_exports(settings)  # again, since a file may have appeared meanwhile
        folder.write(RESULTS, results)
        folder.export_samples(settings)
    return results


def _labelled(models: Any) -> Mapping[str, Any]:
    if isinstance(models, Mapping):
        return models
    listed = models if isinstance(models, list | tuple) else [models]
    labelled = {_label(model): model for model in listed}
    if len(labelled) < len(listed):
        raise InputError('Two models have the same name. Label them: {"a": one, "b": other}.')
    return labelled


def _label(model: object) -> str:
    if isinstance(model, Actor) and model.model is not None:
        return f"{type(model).__name__}({_label(model.model)})"
    names = (model, *(getattr(model, key, None) for key in ("model_name", "model", "name")))
    own = getattr(model, "__name__", type(model).__name__)
    name = next((name for name in names if isinstance(name, str)), own)
    return "agent" if name in ("<lambda>", "LangGraph") else name


def _with_baselines(strategies: Strategies) -> dict[str, Strategy]:
    if isinstance(strategies, str):
        strategies = [name.strip() for name in strategies.split(",")]
    if not isinstance(strategies, Mapping):
        strategies = list(strategies)
        if not all(isinstance(name, str) for name in strategies):
            raise InputError('Name a strategy of your own: strategies={"mine": strategy}.')
        strategies = {name: name for name in strategies}
    chosen = {name: STRATEGIES[name] for name in (ONCE, RESAMPLE)}
    for name, strategy in strategies.items():
        if name.endswith(WITH_LESSONS):
            raise InputError(f"{name!r} is the name of a run with a memory. Choose another.")
        if chosen.setdefault(name, as_strategy(strategy)) is not as_strategy(strategy):
            raise InputError(f"{name!r} is a baseline. Give your strategy another name.")
    return chosen


def _problems(dataset: Tasks, subject: BenchSubject) -> tuple[str, list[Problem]]:
    own = subject.evaluator or subject.grader
    choose = partial(layout_for_own_checks, grader=subject.grader is not None) if own else layout_of
    if isinstance(dataset, str | os.PathLike):
        return Path(dataset).name, read_problems(dataset, choose) if own else load_dataset(dataset)
    rows = [*dataset] if isinstance(dataset, Iterable) else []
    if not rows or isinstance(dataset, Mapping):
        raise InputError("Give a data set's name, its file, or a list of tasks as dicts.")
    problems = [row for row in rows if isinstance(row, Problem)]
    if len(problems) < len(rows):
        return "custom", problems_in(given_rows(rows), "The tasks", choose)
    task_id, count = Counter(problem.task_id for problem in problems).most_common(1)[0]
    if count > 1:
        raise InputError(f"The task id {task_id!r} is used {count} times.")
    return "custom", problems


def _digest(problems: Iterable[Problem]) -> str:
    """A digest of the data set. An expected value may be any Python value, such as a set."""
    return digest(
        (each.replace(expected=digest_of(each.expected)) if each.own else each).compact()
        | stored_conversation(each.task)
        for each in problems
    )


def _tasks_to_learn(learn: int | None, tasks: int, earlier: Settings | None, models: int) -> int:
    """Decide how many tasks teach the memory. A resumed folder keeps its number."""
    if models > 1:
        raise InputError("A memory is measured for one model at a time.")
    if learn is None:
        learn = earlier.learn if earlier and earlier.learn else tasks // 2
    if not 0 < learn < tasks:
        raise InputError(
            f"A memory needs tasks to learn on and others to be measured on, so it cannot learn "
            f"on {learn} of {tasks}."
        )
    return learn
