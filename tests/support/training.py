"""Problems, settings and saved runs for tests of training."""

from reflexion_graph import PythonTests, create_reflexion
from reflexion_graph.testing import ScriptedModel

CPU = {"use_cpu": True, "bf16": False, "gradient_checkpointing": False, "disable_tqdm": True}
PROBLEMS = [
    {
        "task_id": f"t{k}",
        "prompt": f"f(x) is x+{k}.",
        "hidden_checks": [f"assert f(70) == {70 + k}"],
    }
    for k in range(1, 7)
]


def saved_run(task, *replies):
    """What `solve --out` saves of a run in which the model gave these replies."""
    graph = create_reflexion(ScriptedModel(replies), PythonTests(), strategy="reflexion")
    result = graph.invoke({"task": task})["result"]
    return {**result, "task": task, "model": "scripted", "strategy": "reflexion"}
