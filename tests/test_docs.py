import re
import shlex
from pathlib import Path

import pytest
from typer.main import get_command

from reflexion_graph import LocalSandbox
from reflexion_graph.cli.app import app
from reflexion_graph.report import render_report
from tests.support.snippets import (
    REPLIES,
    faults,
    read_replies,
    read_snippets,
    replies_file,
    with_output,
)

ROOT = Path(__file__).resolve().parents[1]
README, MANUAL, EXAMPLES = ROOT / "README.md", ROOT / "docs" / "README.md", ROOT / "examples"
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md")), EXAMPLES / "README.md"]
EXTRAS = {"E2BSandbox(": "e2b_code_interpreter", "MathAnswer(": "math_verify"}
"""The package that a snippet needs if it has this text."""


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


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if snippets(page, "python")], ids=name_of)
def test_the_snippets_print_what_the_page_shows(page):
    if not LocalSandbox.can_confine():
        pytest.skip("this kernel cannot confine programs")
    code = "".join(snippets(page, "python"))
    for package in ["xllamacpp", *(EXTRAS[text] for text in EXTRAS if text in code)]:
        pytest.importorskip(package)
    if found := faults(page.read_text("utf-8"), read_replies(page)):
        remedy = f"Run `python -m tests.support.snippets {name_of(page)}`, and read the diff."
        pytest.fail("\n\n".join([*found, remedy]), pytrace=False)


def test_every_recording_has_its_page():
    assert set(REPLIES.iterdir()) <= {replies_file(page) for page in PAGES}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rest", "true"),
    [
        ("```text\n4\n```", True),
        ("It prints:\n\n```text\n4\n```", True),
        ("```text\n5\n```", False),
        ("## Another topic\n\n```text\n4\n```", False),
        ("No output is shown.", False),
    ],
)
def test_wrong_or_missing_output_is_found_and_mended(rest, true):
    pytest.importorskip("xllamacpp")
    page = f"```python\nprint(2 + 2)\n```\n\n{rest}\n"
    assert (faults(page, {}) == []) == true
    assert faults(with_output(page, {"print(2 + 2)\n": "4"}), {}) == []


@pytest.mark.slow
@pytest.mark.parametrize("model", ["local", "openai:any"])
@pytest.mark.parametrize(
    ("prompts", "fault"),
    [
        (["Name the capital city of France."], None),
        (["Give the capital city of France."], None),
        (["Write a poem."], "no recorded reply"),
        (["Name the capital city of France."] * 2, "fewer calls"),
    ],
)
def test_a_reply_is_replayed_for_a_reworded_prompt_but_not_for_another(model, prompts, fault):
    pytest.importorskip("xllamacpp")
    page = (
        "```python\nfrom reflexion_graph.models import resolve_model\n"
        f"print(resolve_model({model!r}).invoke('Name the capital city of France.').text)\n```\n\n"
        "```text\nParis.\n```\n"
    )
    message = {"role": "assistant", "content": "Paris."}
    reply = {"seed": None, "message": message, "finish_reason": "stop", "tokens": [7, 2]}
    found = faults(page, {read_snippets(page)[0].key: [reply | {"prompt": p} for p in prompts]})
    assert [fault in text for text in found] == ([True] if fault else [])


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
    tops = (ROOT, ROOT / "examples/shop")  # The manual quotes runs in that project.
    assert [script for script in scripts if not any((top / script).exists() for top in tops)] == []


def test_the_manual_lists_every_page():
    listed = {README, *(file for page in (README, MANUAL) for file, _ in links(page))}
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
