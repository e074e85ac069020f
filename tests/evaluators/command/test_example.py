import runpy
import shutil
from pathlib import Path

import pytest

from reflexion_graph.testing import ScriptedModel

EXAMPLE = Path(__file__).parents[3] / "examples" / "any_language.py"
DRAFT = "```c\nint digit_sum(int n) { return n > 0 ? n %% 10 + digit_sum(n / 10) : %s; }\n```"


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
def test_the_example_corrects_a_draft(confined):
    drafts = iter([DRAFT % "0", DRAFT % "n ? digit_sum(-n) : 0"])
    model = ScriptedModel(
        lambda prompt: "Why." if "Find the cause" in str(prompt) else next(drafts)
    )
    result = runpy.run_path(str(EXAMPLE))["main"](model)
    assert [attempt["verdict"]["score"] for attempt in result["attempts"]] == [2 / 3, 1]
    assert "FAILED digit_sum(-12)\n# got 0, expected 3" in model.prompts[-1]
