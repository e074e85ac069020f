"""`reflexion fix`: edit a folder until a command passes."""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Exit, Option

from reflexion_graph.cli import options
from reflexion_graph.cli.terminal import NEEDS_REVIEW, NOT_PASSED, note
from reflexion_graph.errors import InputError, unknown_name

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

_EDITS = ("auto", "reply", "tools")
_SELF_HOSTED = ("local", "vllm", "ollama", "huggingface")
"""These providers' models are often too small for tools, or are served without tool calling."""
_SMALL_ROOM, _LARGE_ROOM = 12_000, 60_000


def fix(
    context: Context,
    run: options.Run = None,
    task: Annotated[
        str | None, Argument(metavar="[TASK]", help="What to do, if the failure does not say.")
    ] = None,
    model: options.Model = "local",
    agent: Annotated[
        str | None,
        Option(metavar="CMD", help="A program that edits the files, instead of a model."),
    ] = None,
    edit: Annotated[
        str, Option(metavar="auto|reply|tools", help="How the model changes the files.")
    ] = "auto",
    file: Annotated[
        list[str] | None, options.many("--file", "FILE", "A file to show the model.")
    ] = None,
    folder: options.Folder = Path("."),
    refactor: Annotated[
        bool, Option("--refactor", help="The tests pass already, and no new one is needed.")
    ] = False,
    setup: options.Setup = None,
    ports: options.Ports = None,
    protect: options.Protect = None,
    editable: options.Editable = None,
    env: options.Env = None,
    readable: options.Readable = None,
    writable: options.Writable = None,
    run_timeout: options.RunTimeout = None,
    trust_settings: options.Trust = False,
    sandbox: options.Sandbox = "local",
    reflector: options.Reflector = None,
    base_url: options.BaseUrl = None,
    timeout: options.Timeout = None,
    price: options.Prices = None,
    strategy: Annotated[str, Option(metavar="NAME", help="As for solve.")] = "auto",
    attempts: options.Attempts = 4,
    tokens: options.Tokens = None,
    seconds: options.Seconds = None,
    cost: options.Cost = None,
    out: options.RunFile = None,
    as_json: options.ResultAsJson = False,
) -> None:
    """Edit a folder until a command passes, and end on the best state.

    Exits with 0 if it passed, 1 if not, 2 for bad input, 3 for an outage, 4 if it passed in a way
    that you must review, and 130 for Ctrl-C.
    """
    from reflexion_graph.cli.outputs import check_run_output
    from reflexion_graph.cli.settings import Settings
    from reflexion_graph.prompts import render
    from reflexion_graph.strategies import STRATEGIES
    from reflexion_graph.types import Budget, Task
    from reflexion_graph.workspace import Workspace

    # The quick refusals come first, before the imports that take seconds.
    source = context.get_parameter_source("model")
    if agent is not None and ((source and source.name == "COMMANDLINE") or file or edit != "auto"):
        raise InputError("--agent takes the place of --model, --edit and --file.")
    if edit not in _EDITS:
        raise unknown_name("way to edit", edit, _EDITS)
    if strategy not in STRATEGIES:
        raise unknown_name("strategy", strategy, STRATEGIES)
    if refactor and task is None:
        raise InputError("--refactor needs a TASK that says what to change.")
    budget = Budget.load({"attempts": attempts, "tokens": tokens, "seconds": seconds, "cost": cost})
    if agent is not None and (tokens or cost):
        note("--tokens and --cost do not limit --agent, because its model calls are not seen.")
    given = Task.load(render("edit_task") if task is None else task)
    settings = Settings.of(folder, context.params, trust=trust_settings)
    workspace = Workspace(folder, settings.protect or None)
    if workspace.path in (Path.home().resolve(), Path("/")):
        raise InputError(f"{workspace.path} is not a project. Run this in the project's folder.")
    if out is not None:
        check_run_output(out)

    from reflexion_graph.actors.editor import FileEditor
    from reflexion_graph.actors.program import Program
    from reflexion_graph.cli.factories import Models, open_sandbox
    from reflexion_graph.cli.fixing import Fixing
    from reflexion_graph.cli.recovery import RunMarker
    from reflexion_graph.cli.view import RunDisplay
    from reflexion_graph.cli.watching import watch
    from reflexion_graph.components.base import Actor
    from reflexion_graph.graph.factory import create_reflexion

    main = model if agent is None else reflector
    models = Models(main or "", base_url, timeout)
    prices = models.prices(price, main) if main else {}
    with workspace.reserved(), open_sandbox(sandbox) as place:
        check = settings.command(workspace, sandbox=place, refactor=refactor)
        actor: Actor
        if agent is not None:
            actor = Program(agent, workspace)
        else:
            editor, small = models.named(model), model.partition(":")[0] in _SELF_HOSTED
            actor = FileEditor(
                editor,
                workspace,
                files=file or (),
                read_only=check.protects,
                tools=edit == "tools" or (edit == "auto" and not small and _has_tools(editor)),
                room=_SMALL_ROOM if small else _LARGE_ROOM,
            )
        critic = models.named(reflector) if reflector else None
        graph = create_reflexion(
            actor, check, critic, strategy=strategy, budget=budget, prices=prices
        )
        display = RunDisplay(as_json=as_json, edits_files=True, metered=agent is None)
        with RunMarker(workspace) as marker:
            fixing = Fixing(check, given, marker, display)
            if task is None and check.baseline(fixing.task).passed:
                fixing.nothing_to_do()
                return
            models.start()
            about = {"task": given.dump(), "model": agent or model, "strategy": strategy}
            result = watch(graph, fixing.task, prices, display, out=out, about=about, files=fixing)
    if not result.passed:
        raise Exit(NEEDS_REVIEW if fixing.review(result) else NOT_PASSED)


def _has_tools(model: "BaseChatModel") -> bool:
    if (model.profile or {}).get("tool_calling") is False:
        return False
    if not (found := find_spec("deepagents") is not None):
        note("The model edits without tools. For them: pip install 'reflexion-graph[tools]'")
    return found
