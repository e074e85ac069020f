import inspect
import json
import re
import shlex
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest
from typer.main import get_command

from reflexion_graph import LocalSandbox
from reflexion_graph.cli.app import app
from reflexion_graph.datasets import load_dataset
from reflexion_graph.models import local
from reflexion_graph.models.served import ServedChatModel
from reflexion_graph.report import render_report
from tests.support.e2b_server import serving
from tests.support.openai_server import OpenAIServer

ROOT = Path(__file__).resolve().parents[1]
README, EXAMPLES = ROOT / "README.md", ROOT / "examples"
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md")), EXAMPLES / "README.md"]
TESTED_APART = ("episodes.md", "evaluators.md")
"""Their snippets need scripts of their own, in tests/episodes and tests/evaluators."""


def snippets(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text("utf-8"))


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def prose(page):
    """A page's text without its fenced code, in which `#` and `](` mean something else."""
    return re.sub(r"(?ms)^(`{3,}).*?^\1$", "", page.read_text("utf-8"))


def links(page):
    """The file and the anchor of each link that stays in the repository."""
    found = re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", re.sub(r"`.*?`", "", prose(page)))
    return [((page.parent / file).resolve() if file else page, anchor) for file, anchor in found]


def anchors(page):
    """GitHub's anchors for a page's headings."""
    headings = re.findall(r"(?m)^#+ (.+)", prose(page))
    return {re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings}


def broken_links(page):
    return [
        f"{file.name}#{anchor}" if anchor else file.name
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]


def reply(prompt):
    if "Grade this response" in prompt:
        return '{"1": {"reason": "It does.", "verdict": "pass"}}'
    return "```python\ndef double(x):\n    return 2 * x\n```"


@pytest.fixture
def services(monkeypatch, tmp_path):
    """An empty folder, and stand-ins for the local model and for HumanEval's download."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")  # a client is built, and never called
    shutil.copytree(ROOT / "examples" / "recipes", tmp_path / "examples" / "recipes")
    row = {"task_id": "1", "prompt": "Write double(x).", "checks": "assert double(2) == 4"}
    (tmp_path / "tasks.jsonl").write_text(json.dumps(row))
    problems = load_dataset("tasks.jsonl")
    monkeypatch.setattr("reflexion_graph.bench.benchmark.load_dataset", lambda name: problems)
    with OpenAIServer(reply) as server:

        class Local(ServedChatModel):
            def start(self):
                pass

        def local_model(*arguments, **options):
            inspect.signature(real).bind(*arguments, **options)
            return Local(model="local:stand-in", base_url=server.url, provider="local")

        real = local.local_model
        monkeypatch.setattr(local, "local_model", local_model)
        yield


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The model's server did not enforce")
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if snippets(page, "python") and page.name not in TESTED_APART],
    ids=name_of,
)
def test_the_snippets_run(page, services, monkeypatch):
    if not LocalSandbox.can_confine():
        pytest.skip("this kernel cannot confine programs")
    if page.name == "memory.md":
        pytest.importorskip("orjson")
    with ExitStack() as stack:
        if page.name == "e2b.md":
            pytest.importorskip("e2b_code_interpreter")
            stack.enter_context(serving(monkeypatch))
        for snippet in snippets(page, "python"):
            exec(snippet, {"__name__": "__main__"})


def test_the_commands_take_the_arguments_shown():
    shown = [
        shlex.split(found, comments=True)
        for page in PAGES
        for snippet in snippets(page, "sh")
        for found in re.findall(r"(?m)^reflexion ([^|\n]+)", snippet.replace("\\\n", ""))
    ]
    assert len(shown) > 10
    for name, *arguments in shown:
        get_command(app).commands[name].make_context(name, arguments)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_and_their_anchors_resolve(page):
    assert broken_links(page) == []


def test_broken_links_are_found(tmp_path):
    (tmp_path / "other.md").write_text("# What's `new`?\n\n```sh\n# comment\n```\n")
    page = tmp_path / "page.md"
    page.write_text(
        "# Top\n[a](#top) [`b`](other.md#whats-new) [c](https://example.com/x.md) `f[0](x)`\n"
        "[d](#Top) [e](other.md#comment) [f](gone.md#top) [g](folder/)\n"
    )
    assert broken_links(page) == ["page.md#Top", "other.md#comment", "gone.md#top", "folder"]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_the_scripts_that_a_page_names_exist(page):
    pattern = r"\b(?:examples|benchmarks|scripts|tests)/[\w/-]+\.(?:py|yaml|sh)\b"
    scripts = re.findall(pattern, page.read_text("utf-8"))
    assert [script for script in scripts if not (ROOT / script).exists()] == []


def test_the_readme_lists_every_page():
    listed = {README, *(file for file, _ in links(README))}
    assert [name_of(page) for page in PAGES if page not in listed] == []


def test_the_index_lists_every_example():
    listed = {file for file, _ in links(EXAMPLES / "README.md")}
    examples = [file for kind in ("py", "ipynb", "yaml") for file in EXAMPLES.rglob(f"*.{kind}")]
    examples = [file for file in examples if ".ipynb_checkpoints" not in file.parts]
    assert examples
    assert [name_of(file) for file in examples if listed.isdisjoint([file, *file.parents])] == []


@pytest.mark.parametrize(("name", "shown"), [("agent", "track("), ("fix", "shop/cart.py")])
def test_a_recorded_run_opens_and_is_labelled(name, shown):
    page = render_report(EXAMPLES / "recorded" / f"{name}.json")
    assert shown in page
    assert "A recorded run of" in page
