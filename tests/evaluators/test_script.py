import base64
import runpy
from pathlib import Path

import pytest

from reflexion_graph import E2BSandbox, InputError, LocalSandbox, create_reflexion
from reflexion_graph.evaluators import Chain, Judge, Script
from reflexion_graph.testing import ScriptedModel
from tests.support.e2b_server import serving

pytestmark = pytest.mark.skipif(not LocalSandbox.can_confine(), reason="it needs Landlock")

FILES = {"sales.csv": "region,units\nNorth,2\nSouth,3\n", "raw/old.bin": b"\0\1"}
PNG = b"\x89PNG\r\n\x1a\n\0"
DRAWS = f"open('plot.png', 'wb').write({PNG!r})\nprint('drawn')"
PASS = '{"1": {"reason": "It is.", "verdict": "pass"}}'


@pytest.fixture(params=["local", pytest.param("e2b", marks=pytest.mark.slow)])
def sandbox(request, monkeypatch):
    if request.param == "local":
        yield None
        return
    with serving(monkeypatch), E2BSandbox() as sandbox:
        yield sandbox


def test_the_output_and_the_files_that_were_made_come_back(sandbox):
    code = f"""Here it is:
```python
import shutil, sys
print(len(open('sales.csv').readlines())); print('a warning', file=sys.stderr)
shutil.copy2('sales.csv', 'copy.csv')
{DRAWS}
```"""
    verdict = Script(FILES, sandbox=sandbox)("Count.", code)
    assert (verdict.passed, verdict.settled, verdict.data["stdout"]) == (None, True, "3\ndrawn\n")
    assert verdict.data["files"] == {
        "copy.csv": {"mime_type": "text/csv", "text": FILES["sales.csv"]},
        "plot.png": {"mime_type": "image/png", "base64": base64.b64encode(PNG).decode()},
    }


def test_a_given_file_comes_back_if_changed_and_the_users_own_is_untouched(sandbox, tmp_path):
    (own := tmp_path / "sales.csv").write_text("old")
    script = Script(lambda task: {"sales.csv": own}, sandbox=sandbox)
    verdict = script("Clean it.", "open('sales.csv', 'w').write('new')")
    assert (verdict.data["files"]["sales.csv"]["text"], own.read_text()) == ("new", "old")


@pytest.mark.parametrize(
    ("code", "status", "said"),
    [
        ("print(1)\n{}['revenue']", "error", "KeyError: 'revenue'"),
        pytest.param("while True: pass", "timeout", "timeout", marks=pytest.mark.slow),
        ("x = 1", "no_output", "printed nothing"),
        ("I cannot.", "no_code", "code"),
        ("for n in range(21): open(str(n), 'w')", "file_limit", "at most 20 files"),
        ("open('big', 'wb').write(bytes(11 << 20))", "error", "too large"),
    ],
)
def test_a_script_that_does_not_run_well_fails_with_the_cause(code, status, said):
    verdict = Script(timeout=1 if status == "timeout" else 60)("Count.", code)
    assert (verdict.passed, verdict.status) == (False, status) and said in verdict.feedback


def test_the_actor_is_shown_the_start_of_each_file(run):
    model = ScriptedModel(["print(1)"])
    run(create_reflexion(model, Script(FILES)))
    assert "region,units" in model.prompts[0] and "raw/old.bin\n(2 bytes" in model.prompts[0]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"../a": "x"}, "within"),
        ({"a": Path("missing.csv")}, "Cannot read"),
        ({"a": 3}, "text, bytes or a Path"),
        ({"a": __file__}, "Give Path"),
        (["a.csv"], "a dict by name"),
    ],
)
def test_bad_files_are_refused_before_any_model_is_asked(files, cause):
    with pytest.raises(InputError, match=cause):
        create_reflexion(ScriptedModel([]), Script(files)).invoke({"task": "Count."})


def test_a_judge_sees_the_output_and_the_pictures():
    model = ScriptedModel([PASS])
    assert Chain(Script(), Judge(model, "It is a chart."))("Draw.", DRAWS).passed
    picture, text = model.requests[0][-1].content
    assert base64.b64decode(picture["base64"]) == PNG
    assert "drawn\\n" in text["text"] and picture["base64"] not in text["text"]


def test_a_judge_that_cannot_see_a_picture_does_not_certify_it():
    model = ScriptedModel([PASS], profile={"image_inputs": False})
    graph = create_reflexion(lambda brief: DRAWS, Chain(Script(), Judge(model, "It is a chart.")))
    result = graph.invoke({"task": "Draw."})["result"]
    assert (result["passed"], len(result["attempts"])) == (None, 1)


@pytest.mark.slow
def test_a_blank_figure_is_no_plot():
    pytest.importorskip("matplotlib")
    code = "import matplotlib.pyplot as plt\nplt.bar(1, 2)\nplt.show()\nplt.savefig('a.png')"
    assert "before plt.show()" in Script()("Draw.", code).feedback


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ending", "name"),
    [("plt.show()", "figure-1.png"), ("plt.savefig('a.png'); plt.show()", "a.png")],
)
def test_the_example_puts_a_plot_in_its_report(tmp_path, ending, name):
    pytest.importorskip("matplotlib")
    code = f"import matplotlib.pyplot as plt\nprint('North South West')\nplt.bar(1, 2)\n{ending}"
    main = runpy.run_path(str(Path(__file__).parents[2] / "examples/data_analysis.py"))["main"]
    result = main(ScriptedModel(["print(sales)", code]), tmp_path)
    [(made, file)] = result.best.verdict.stages[0].data["files"].items()
    assert result.passed and made == name
    assert f"data:image/png;base64,{file['base64']}" in (tmp_path / "analysis.html").read_text()
