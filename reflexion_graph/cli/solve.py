"""`reflexion solve`: one task, attempt by attempt."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from reflexion_graph.cli import options
from reflexion_graph.cli.options import many
from reflexion_graph.cli.terminal import NOT_PASSED, note
from reflexion_graph.errors import InputError


def solve(
    task: Annotated[
        str, Argument(metavar="TASK", help="A task file, the prompt itself, or - for stdin.")
    ],
    check: Annotated[
        list[str] | None,
        Option("--check", "-c", metavar="ASSERT", help="Python that must pass. Repeatable."),
    ] = None,
    tests: Annotated[
        list[Path] | None, many("--tests", "FILE", "A pytest or unittest file.")
    ] = None,
    forbid: Annotated[
        list[str] | None, many("--forbid", "NAME", "A name that the code may not use.")
    ] = None,
    generate_tests: Annotated[
        bool, Option("--generate-tests", help="Have the model write tests that rank the drafts.")
    ] = False,
    rubric: Annotated[
        list[str] | None, many("--rubric", "TEXT|FILE", "Criteria that a model grades.")
    ] = None,
    judge: Annotated[
        str | None, Option(metavar="MODEL", help="Another model to grade the rubric.")
    ] = None,
    model: options.Model = "local",
    reflector: options.Reflector = None,
    reflexicoder: options.ReflexiCoder = None,
    base_url: options.BaseUrl = None,
    timeout: options.Timeout = None,
    price: options.Prices = None,
    strategy: Annotated[
        str,
        Option(
            metavar="NAME",
            help="auto, once, resample, self-debug, self-refine, reflexion, vote, tree, thompson.",
        ),
    ] = "auto",
    sandbox: options.Sandbox = "local",
    memory: Annotated[
        str | None, Option(metavar="FILE", help="Recall and keep lessons in this SQLite file.")
    ] = None,
    attempts: options.Attempts = 4,
    tokens: options.Tokens = None,
    seconds: options.Seconds = None,
    cost: options.Cost = None,
    out: options.RunFile = None,
    as_json: options.ResultAsJson = False,
) -> None:
    """Solve one task: write, check, reflect and try again.

    Exits with 0 if it passed, 1 if not, 2 for bad input, 3 for an outage and 130 for Ctrl-C.
    """
    from reflexion_graph.cli.outputs import check_run_output
    from reflexion_graph.cli.tasks import rubric_from, task_from
    from reflexion_graph.types import Budget

    # The quick refusals come first, before the imports that take seconds.
    given = task_from(task, checks=check or [], tests=tests or [], forbid=forbid or [])
    budget = Budget.load({"attempts": attempts, "tokens": tokens, "seconds": seconds, "cost": cost})
    criteria = rubric_from(rubric or [])
    if judge is not None and not criteria:
        raise InputError("--judge needs a --rubric to grade.")
    if out is not None:
        check_run_output(out)

    from reflexion_graph.cli.factories import Models
    from reflexion_graph.cli.tasks import names_left_out, open_tests
    from reflexion_graph.cli.view import RunDisplay
    from reflexion_graph.cli.watching import watch
    from reflexion_graph.engine.state import stored_conversation
    from reflexion_graph.evaluators import Chain, Judge
    from reflexion_graph.graph.factory import create_reflexion
    from reflexion_graph.memory import Lessons
    from reflexion_graph.prompts import default_prompts

    lessons = None
    if memory is not None:
        if out and os.path.realpath(out) == os.path.realpath(os.path.expanduser(memory)):
            raise InputError(f"Saving to {out} would overwrite the lessons.")
        lessons = Lessons(memory, shared=True)
        lessons.list()  # This refuses a bad memory before a model starts.
    models = Models(model, base_url, timeout)
    prices = models.prices(price, model)
    corrects = task.lower().endswith(".py") and os.path.exists(task)
    test_writer = models.named(model) if generate_tests else None
    with open_tests(given, sandbox, test_writer, judged=bool(criteria)) as evaluator:
        if criteria:
            judging = Judge(models.named(judge or model), criteria)
            evaluator = Chain(evaluator, judging) if evaluator else judging
        graph = create_reflexion(
            models.actor(model, reflexicoder),
            evaluator,
            models.named(reflector) if reflector else None,
            strategy=strategy,
            budget=budget,
            memory=lessons,
            # A Python file is no request by itself, so a template asks for it to be corrected.
            prompts={"task": default_prompts()["code_file"]} if corrects else None,
            prices=prices,
        )
        models.start()
        about = {
            "task": given.dump() | stored_conversation(given),
            "model": model,
            "strategy": strategy,
        }
        result = watch(graph, given, prices, RunDisplay(as_json=as_json), out=out, about=about)
    if corrects and result.best and (missing := names_left_out(given.prompt, result.best.text)):
        note(f"The model left out {', '.join(missing)}, which {task} defines.")
    if not result.passed:
        raise Exit(NOT_PASSED)
