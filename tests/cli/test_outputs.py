"""No command replaces a file that it did not make."""

import json
import os
import shutil
from pathlib import Path

import pytest

from tests.cli.scripts import RIGHT, WRONG, fenced, solving
from tests.support.openai_server import OpenAIServer

SAVED_RUN = Path(__file__).parents[1] / "formats" / "run-1.json"


@pytest.mark.parametrize("out", ["mine", "link", "missing/../mine"])
@pytest.mark.parametrize(
    "content",
    [b"def work():\n    return 42\n", b'{"attempts": [], "task": 1}', b"[]", b"\xff\x00", b"\n"],
)
def test_a_file_of_the_users_is_refused_before_any_call(reflexion, content, out):
    Path("mine").write_bytes(content)
    Path("link").symlink_to("mine")
    for command in (["solve", "Write f.", "-m", "vllm:m"], ["report", SAVED_RUN]):
        ran = reflexion(*command, "--out", out)
        assert (ran.code, ran.out) == (2, "")
        assert f"would overwrite {out}" in ran.err
        assert Path("mine").read_bytes() == content


@pytest.mark.slow
@pytest.mark.parametrize("earlier", [SAVED_RUN, os.devnull], ids=["saved run", "empty"])
def test_an_earlier_run_or_an_empty_file_is_replaced(reflexion, earlier):
    Path("run.json").write_bytes(Path(earlier).read_bytes())
    for code in (WRONG, RIGHT):
        with OpenAIServer([fenced(code)]) as server:
            reflexion(*solving(server, "--attempts", 1, "--out", "run.json"))
        assert json.loads(Path("run.json").read_text())["output"].strip() == code


def test_a_file_that_appears_during_the_run_is_kept(reflexion):
    def reply(prompt):
        Path("run.json").write_text("mine")
        return fenced(RIGHT)

    with OpenAIServer(reply) as server:
        ran = reflexion(*solving(server, "--out", "run.json"))
    assert (ran.code, Path("run.json").read_text()) == (2, "mine")
    assert f"\n{RIGHT}\n" in ran.out


def test_a_report_replaces_a_report_and_no_other_page(reflexion):
    shutil.copy(SAVED_RUN, "run.json")
    assert [reflexion("report", "run.json").code for _ in range(2)] == [0, 0]
    page = "<!doctype html><title>Run: my notes</title>"
    Path("run.html").write_text(page)
    assert reflexion("report", "run.json").code == 2
    assert Path("run.html").read_text() == page
