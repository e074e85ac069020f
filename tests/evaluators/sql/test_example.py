import runpy
from pathlib import Path

from reflexion_graph.testing import ScriptedModel

ROOT = Path(__file__).parents[3]


def test_the_example(capsys):
    query = "SELECT sum(total) FROM orders JOIN customers c ON c.id = customer_id WHERE country = "
    model = ScriptedModel([f"{query}'france'", f"{query}'FRANCE'"])
    runpy.run_path(str(ROOT / "examples/text_to_sql.py"))["main"](model)
    assert "The nearest stored values are: 'FRANCE'" in model.prompts[1]
    assert "Rows: [[15.0]]" in capsys.readouterr().out
