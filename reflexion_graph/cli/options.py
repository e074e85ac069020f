"""The options that several subcommands share. `factories.py` turns their values into objects."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def many(name: str, metavar: str, meaning: str) -> object:
    return Option(name, metavar=metavar, help=f"{meaning} Repeatable.")


Dataset = Annotated[
    str,
    Argument(
        metavar="DATASET",
        help="A name such as humaneval, or a file. Add :fix for HumanEvalPack's bugs.",
    ),
]
Model = Annotated[
    str,
    Option(
        "--model",
        "-m",
        envvar="REFLEXION_MODEL",
        metavar="MODEL",
        help="openai:NAME or another LangChain provider, vllm:NAME, local or local:NAME_OR_PATH.",
    ),
]
Reflector = Annotated[
    str | None,
    Option("--reflector", metavar="MODEL", help="Another model to write the reflections."),
]
ReflexiCoder = Annotated[
    str | None,
    Option(
        "--reflexicoder",
        metavar="multiple|enforced|single",
        help="Have the model correct itself within one reply. 'enforced' holds it to the format.",
    ),
]
BaseUrl = Annotated[
    str | None,
    Option("--base-url", metavar="URL", help="The address of the model's server."),
]
Timeout = Annotated[
    float | None,
    Option("--timeout", metavar="SECONDS", help="How long a model's server may stay silent."),
]
Prices = Annotated[
    list[str] | None,
    many("--price", "[MODEL=]IN,OUT", "US dollars per million input and output tokens."),
]
Sandbox = Annotated[
    str,
    Option(
        "--sandbox",
        metavar="local|process|e2b",
        help="Where programs run. 'process' confines nothing: they can do all that you can.",
    ),
]
Folder = Annotated[
    Path,
    Option("--folder", "-C", metavar="DIR", show_default=False, help="Default: the current one."),
]
Ray = Annotated[
    str | None,
    Option("--ray", metavar="ADDRESS", help="Run on this Ray cluster: HOST:PORT, or auto."),
]
Attempts = Annotated[int, Option("--attempts", metavar="N", help="The most attempts at a task.")]
Tokens = Annotated[int | None, Option("--tokens", metavar="N", help="The most tokens for a task.")]
Seconds = Annotated[
    float | None, Option("--seconds", metavar="SECONDS", help="The longest to work on a task.")
]
Cost = Annotated[
    float | None, Option("--cost", metavar="DOLLARS", help="The most to spend on a task.")
]
RunFile = Annotated[
    Path | None, Option("--out", "-o", metavar="FILE", help="Save the run, as JSON.")
]
ResultAsJson = Annotated[bool, Option("--json", help="Print the result alone on stdout.")]

# These say how a project is checked. `settings.py` joins them with the project's settings file.
Run = Annotated[list[str] | None, many("--run", "CMD", "A command that must pass.")]
Setup = Annotated[
    str | None, Option(metavar="CMD", help="A command that first installs or builds, online.")
]
Ports = Annotated[list[int] | None, many("--port", "N", "Let the command reach this local port.")]
Env = Annotated[list[str] | None, many("--env", "NAME[=VALUE]", "A variable for the command.")]
Readable = Annotated[list[Path] | None, many("--readable", "PATH", "Let the command read this.")]
Writable = Annotated[list[Path] | None, many("--writable", "PATH", "Let the command write this.")]
Protect = Annotated[list[str] | None, many("--protect", "PATTERN", "Guard these files too.")]
Editable = Annotated[list[str] | None, many("--editable", "PATTERN", "Let these tests be changed.")]
RunTimeout = Annotated[
    float | None, Option(metavar="SECONDS", help="The longest that CMD may run. Default: 300.")
]
Trust = Annotated[
    bool, Option("--trust-settings", help="Let the project's settings widen the sandbox.")
]
TolerateOld = Annotated[
    bool, Option("--tolerate-old", help="Let tests that were failing already go on failing.")
]
RequireTest = Annotated[
    bool, Option("--require-test", help="Ask for a test that fails without the changes.")
]
