"""What `FileEditor` shows a model, and what it returns."""

import pytest
from langchain_core.messages import AIMessage

from reflexion_graph import Brief, Budget, ContextOverflow, FileEditor, Workspace, create_reflexion
from reflexion_graph.components.base import Evaluator, Lead
from reflexion_graph.testing import ScriptedModel
from reflexion_graph.types import Verdict
from tests.support.editing import CALC, MENDED, TEST, block, edit, pair
from tests.support.folders import fill


@pytest.mark.parametrize("heading", ["", "**Bug Cause:**\n\n", "## Cause\n", "**Cause**:\n"])
def test_the_output_is_the_first_line_of_explanation_and_no_heading(root, heading):
    draft, _ = edit(root, f"{heading}It subtracts.\n\nsrc/calc.py\n{block(MENDED)}")
    assert draft.output == "It subtracts."


class Pointing(Evaluator):
    def __init__(self, *leads):
        self.leads, self.asked = list(leads), 0

    async def locate(self, task):
        self.asked += 1
        return self.leads

    async def evaluate(self, task, draft):
        return Verdict(passed=False, feedback="Not yet.")


def run(root, evaluator, *replies, attempts=1, **settings):
    model = ScriptedModel(replies, **settings)
    editor = FileEditor(model, Workspace(root))
    graph = create_reflexion(
        editor, evaluator, ScriptedModel(lambda _: "Hm."), budget=Budget(attempts=attempts)
    )
    return graph.invoke({"task": "Mend it."})["result"], model


def test_in_a_large_project_the_failure_leads_to_the_files(root):
    fill(root, {f"other/part{n}.py": f"UNRELATED = {n}\n" for n in range(40)})
    draft, model = edit(root, "other/part1.py\n" + block("UNRELATED = 0\n"))
    read_only, editable = model.prompts[0].split("may be changed")
    assert TEST in read_only and CALC in editable
    assert "UNRELATED" not in model.prompts[0] and "hunter2" not in model.prompts[0]
    assert "was not shown" in draft.invalid
    assert "UNRELATED = 7" in edit(root, "", files=["other/part7.py"])[1].prompts[0]


def test_a_long_file_is_shown_around_the_failure_and_less_of_it_after_an_overflow(root):
    fill(root, {"long.py": "".join(f"value{n} = {n}\n" for n in range(1, 1001))})
    brief = Brief(task="Mend it.", guidance='File "/project/long.py", line 700')
    reply = "long.py\n" + block(pair("value700 = 700", "value700 = 0"))
    _, model = edit(root, ContextOverflow("too long"), reply, brief=brief, room=120_000)
    assert ["value1 = 1\n" in prompt for prompt in model.prompts] == [True, False]
    assert "value700 = 700" in model.prompts[1] and "SEARCH" in model.prompts[1]
    assert "value699 = 699\nvalue700 = 0\nvalue701" in (root / "long.py").read_text()


FILLER = "".join(f"def filler{n}(value):\n    return value + {n}\n\n\n" for n in range(300))


def test_a_lead_shows_its_definition_with_its_class_and_its_constants(root):
    cart = "class Cart:\n    def other(self):\n        pass\n\n"
    cart += "    def total(self):\n        return TAX\n"
    fill(root, {"big.py": f"TAX = 7\nUNUSED = 8\n{FILLER}{cart}"})
    _, model = run(root, Pointing(Lead("big.py", 1208), Lead(".env", 1), Lead("../x", 1)), "")
    shown = "TAX = 7\n[...]\n\n\nclass Cart:\n[...]\n\n    def total(self):\n        return TAX\n"
    assert f"big.py\n```\n{shown}```" in model.prompts[0] and "hunter2" not in model.prompts[0]


def test_a_feature_is_shown_the_definitions_that_its_words_point_to(root):
    fill(root, {f"pack/part{n}.py": FILLER for n in range(9)})
    fill(root, {"pack/last.py": f"{FILLER}def drawProgressBar(width):\n    return width\n"})
    _, model = edit(root, "", brief=Brief(task="Let the progress bar take a colour."))
    assert "def drawProgressBar(width):" in model.prompts[0]
    assert "def filler" not in model.prompts[0]


def test_a_state_is_traced_only_once(root):
    evaluator = Pointing(Lead("src/calc.py", 7))
    _, model = run(root, evaluator, "Hm.", "Well.", attempts=2)
    assert (len(model.prompts), evaluator.asked) == (2, 1)


def test_giving_up_counts_only_once_it_is_offered(root):
    result, model = run(root, Pointing(), "GIVE UP: too soon", "GIVE UP: no way", attempts=4)
    assert ["GIVE UP" in prompt for prompt in model.prompts] == [False, True]
    assert result["stop_reason"] == "gave_up"
    assert [attempt.get("gave_up") for attempt in result["attempts"]] == [None, "no way"]


def test_a_reply_that_offers_code_has_not_given_up(root):
    mixed = f"src/calc.py\n{block(CALC)}\nGIVE UP: the test fails"
    result, _ = run(root, Pointing(), "No edit.", mixed, attempts=2)
    assert [attempt.get("gave_up") for attempt in result["attempts"]] == [None, None]


def test_a_reply_that_is_cut_off_changes_nothing(root):
    reply = AIMessage(
        "src/calc.py\n" + block(MENDED), response_metadata={"finish_reason": "length"}
    )
    draft, _ = edit(root, reply)
    assert "cut off" in draft.invalid and (root / "src/calc.py").read_text() == CALC
