"""The public surface, which every later release has to keep.

`surface.txt` may gain lines and arguments, and lose none. This rewrites it, and the signatures in
docs/reference.md:

    python -m tests.test_surface

A module is public once the reference has a heading for it, and its names are its `__all__`.
"""

import ast
import dataclasses
import importlib
import inspect
import re
import textwrap
from functools import cached_property
from pathlib import Path

from pydantic import BaseModel
from typer.main import get_command

from reflexion_graph.cli.app import app
from reflexion_graph.prompts import default_prompts
from reflexion_graph.strategies import STRATEGIES

PINNED = Path(__file__).with_name("surface.txt")
PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
REFERENCE = PAGE.read_text("utf-8")
MODULES = re.findall(r"(?m)^### `(reflexion_graph[\w.]*)`$", REFERENCE)
REGENERATE = "Run `python -m tests.test_surface`, and read the diff."

MEMBERS = {
    "Actor": "act",
    "Draft": "text",
    "Environment": "reset step",
    "Evaluator": "shares_state prepare guidance extract evaluate review snapshot apply diff "
    "improves release restore __call__ acall",
    "Lessons": "recall remember list delete clear reindex find_store close",
    "LocalSandbox": "can_confine",
    "Memory": "recall remember",
    "Problem": "kind held_out",
    "ReflexionError": "attempts",
    "Result": "best",
    "Comparison": "answer",
    "Results": "answer row",
    "RewardFunction": "__call__",
    "Sandbox": "run arun close aclose",
    "CommandRunner": "run_command arun_command",
    "SandboxConformance": "make_sandbox",
    "Scores": "pass_at_1",
    "TestFile": "read",
    "Trajectory": "well_formed",
    "Tree": "roots ranked best latest parent children in_rut",
}
"""The methods and properties that the reference shows. Showing one makes it public."""

WITHOUT_FIELDS = ("ReflexionState", "ServedChatModel")
"""Most of their fields belong to the nodes or to LangChain, so the page describes them in words."""


def ours(value):
    return getattr(value, "__module__", "").startswith("reflexion_graph")


def arguments(function):
    """Without annotations, whose spelling differs between Pythons."""

    def bare(parameter):
        default = parameter.default
        if not (default is parameter.empty or isinstance(default, str | int | float | None)):
            default = ...
        return parameter.replace(annotation=parameter.empty, default=default)

    parameters = inspect.signature(function).parameters.values()
    kept = [bare(each) for each in parameters if each.name not in ("self", "cls")]
    return str(inspect.Signature(kept)).replace("Ellipsis", "...")


def describe(name, value):
    if not inspect.isclass(value):
        yield name + (arguments(value) if inspect.isfunction(value) else "")
    elif issubclass(value, BaseModel):
        fields = [f for base in value.__mro__[::-1] if ours(base) for f in own_fields(base)]
        yield f"{name}: {', '.join(dict.fromkeys(fields))}"
    elif issubclass(value, dict):
        yield f"{name}: {', '.join(inspect.get_annotations(value))}"
    elif issubclass(value, Exception):
        yield f"{name} < {', '.join(base.__name__ for base in value.__bases__)}"
    elif ours(value.__init__) or dataclasses.is_dataclass(value):
        yield name + arguments(value.__init__)
    else:
        yield name


def own_fields(model):
    return [name for name in inspect.get_annotations(model) if name in model.model_fields]


def surface():
    for path in MODULES:
        module = importlib.import_module(path)
        for name in sorted(module.__all__):
            yield from describe(f"{path}.{name}", getattr(module, name))
    for name, command in get_command(app).commands.items():
        for parameter in command.params:
            yield f"reflexion {name} {' '.join([*parameter.opts, *parameter.secondary_opts])}"
    yield from (f"strategy {name}" for name in STRATEGIES)
    for name, template in sorted(default_prompts().items()):
        fields = sorted(set(re.findall(r"(?<!\{)\{[a-z_]+\}(?!\})", template)))
        yield " ".join(["prompt", name, *fields])


def source_of(value):
    """The definition as it is written, so that its annotations read the same on every Python."""
    return ast.parse(textwrap.dedent(inspect.getsource(value))).body[0]


def type_text(node):
    """An annotation without quotes, module prefixes, or the extras of `Annotated`."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return type_text(ast.parse(node.value, mode="eval").body)
    if isinstance(node, ast.Subscript) and ast.unparse(node.value) == "Annotated":
        return type_text(node.slice.elts[0])
    text = re.sub(r"\b[a-z_]+\.|\b_(?=[A-Z])", "", ast.unparse(node))
    return text.replace("'", '"' if "Literal[" in text else "")


def declaration(name, annotation, default):
    text = f"{name}: {type_text(annotation)}" if annotation else name
    if default is inspect.Parameter.empty:
        return text
    plain = isinstance(default, str | int | float | None) or default in ((), [], {})
    return f"{text} = " + (repr(default).replace("'", '"') if plain else "...")


def function_stub(function, indent=""):
    node = source_of(function)
    annotations = {a.arg: a.annotation for a in ast.walk(node.args) if isinstance(a, ast.arg)}
    parameters = inspect.signature(function).parameters

    def declared(part):
        if not (parameter := parameters.get(name := part.lstrip("*"))):
            return part  # a bare * or /
        return declaration(part, annotations[name], parameter.default)

    names = inspect.Signature([inspect.Parameter(p.name, p.kind) for p in parameters.values()])
    parts = [declared(part) for part in re.findall(r"[\w*/]+", str(names))]
    start = f"{'async ' * isinstance(node, ast.AsyncFunctionDef)}def {node.name}("
    end = "): ..." if node.name == "__init__" else f") -> {type_text(node.returns)}: ..."
    line = start + ", ".join(parts) + end
    fits = len(indent + line) <= 100
    lines = [line] if fits else [start, *(f"    {part}," for part in parts), end]
    return [indent + line for line in lines]


def field_lines(cls):
    defaults, first_keyword = vars(cls), None
    if issubclass(cls, BaseModel):
        defaults = {
            name: field.get_default(call_default_factory=True)
            for name, field in cls.model_fields.items()
            if not field.is_required()
        }
    elif dataclasses.is_dataclass(cls):
        defaults = {name: p.default for name, p in inspect.signature(cls).parameters.items()}
        first_keyword = next((f.name for f in dataclasses.fields(cls) if f.kw_only), None)
    for node in source_of(cls).body:
        if not isinstance(node, ast.AnnAssign) or (name := node.target.id).startswith("_"):
            continue
        if name == first_keyword:
            yield "_: KW_ONLY"
        if not ast.unparse(node.annotation).startswith("ClassVar"):
            yield declaration(name, node.annotation, defaults.get(name, inspect.Parameter.empty))


def base_names(cls, public):
    """The bases of a class, with each internal one replaced by its own."""
    if issubclass(cls, dict):
        return ["TypedDict"]
    names = []
    for base in cls.__bases__:
        names += base_names(base, public) if ours(base) and base not in public else [base.__name__]
    return [name for name in dict.fromkeys(names) if name not in ("object", "Generic")]


def class_stub(cls, public):
    """A class with its constructor or its own fields, and its `MEMBERS`."""
    body = []
    if ours(cls.__init__) and not dataclasses.is_dataclass(cls):
        body += function_stub(cls.__init__, "    ")
    elif cls.__name__ not in WITHOUT_FIELDS:
        body += [f"    {line}" for line in field_lines(cls)]
    for name in MEMBERS.get(cls.__name__, "").split():
        member = inspect.getattr_static(cls, name)
        if isinstance(member, property | cached_property):
            getter = member.fget if isinstance(member, property) else member.func
            body += ["    @property", *function_stub(getter, "    ")]
        elif isinstance(member, classmethod | staticmethod):
            body += [f"    @{type(member).__name__}", *function_stub(member.__func__, "    ")]
        else:
            body += function_stub(member, "    ")

    bases = base_names(cls, public)
    head = f"class {cls.__name__}" + (f"({', '.join(bases)}):" if bases else ":")
    marks = ["@dataclass"] * dataclasses.is_dataclass(cls)
    return [*marks, head, *body] if body else [f"{head} ..."]


def exports(path):
    module = importlib.import_module(path)
    return [getattr(module, name) for name in sorted(module.__all__)]


def signatures(path):
    """A module's functions, then its classes, then its errors. Type aliases are left out."""
    public = [value for each in MODULES for value in exports(each) if inspect.isclass(value)]
    values = [inspect.unwrap(value) for value in exports(path)]
    classes = [value for value in values if inspect.isclass(value) and ours(value)]
    stubs = [function_stub(value) for value in values if inspect.isfunction(value)]
    for cls in sorted(classes, key=lambda cls: issubclass(cls, Exception)):
        stubs.append(class_stub(cls, public))
    return "\n\n".join("\n".join(lines) for lines in stubs)


def without_signatures(page):
    return re.sub(r"(?ms)^```pyi\n.*?^```\n\n", "", page)


def with_signatures(page):
    """The page, with a new block of signatures at the end of each module's section."""
    return re.sub(
        r"(?ms)^### `(reflexion_graph[\w.]*)`$.*?(?=^##)",
        lambda section: f"{section[0]}```pyi\n{signatures(section[1])}\n```\n\n",
        without_signatures(page),
    )


def test_the_surface_is_as_pinned():
    assert list(surface()) == PINNED.read_text("utf-8").splitlines(), REGENERATE


def test_the_reference_has_the_current_signatures():
    assert with_signatures(REFERENCE).splitlines() == REFERENCE.splitlines(), REGENERATE


def test_a_signature_shows_types_defaults_and_kinds_of_argument():
    assert signatures("reflexion_graph.extraction").splitlines() == [
        "def extract_code(",
        "    reply: str,",
        "    *,",
        '    prompt: str = "",',
        "    entry_point: str | None = None,",
        "    script: bool = False,",
        "    keep: Collection[str] = (),",
        ") -> str: ...",
    ]


def test_the_reference_has_every_public_name():
    missing = [
        f"{path}.{name}"
        for path in MODULES
        for name in importlib.import_module(path).__all__
        if not re.search(rf"`{name}\b", REFERENCE.split(f"### `{path}`")[1].split("\n##")[0])
    ]
    assert missing == []


def test_docs_and_examples_import_only_public_names():
    root = Path(__file__).parents[1]
    files = [root / "README.md", *root.glob("docs/**/*.md"), *root.glob("examples/**/*.py")]
    private = [
        f"{file.name}: {path}.{name}"
        for file in files
        for path, names in re.findall(
            r"(?m)^from (reflexion_graph\S*) import (\([^)]*|.*)", file.read_text("utf-8")
        )
        for name in re.findall(r"\w+", names)
        if f"{path}.{name}" not in MODULES
        and (path not in MODULES or name not in importlib.import_module(path).__all__)
    ]
    assert private == []


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in surface()), "utf-8")
    PAGE.write_text(with_signatures(REFERENCE), "utf-8")
