import subprocess
import sys

import pytest

from reflexion_graph import InputError, PythonTests, create_reflexion
from reflexion_graph._util.text import MAX_REPLY
from tests.support.parts import Recorder

CAPPED = """
import json, resource
from reflexion_graph import Budget, PythonTests, create_reflexion

resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
huge = lambda *_: "```python\\ndef f(" * 2_000_000
graph = create_reflexion(huge, PythonTests(), huge, budget=Budget(attempts=2))
result = graph.invoke({"task": {"prompt": "Write f.", "checks": "assert f()"}})["result"]
print(result["passed"], result["attempts"][0]["verdict"]["status"], len(json.dumps(result)))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")
def test_an_endless_reply_fails_and_is_not_kept_under_a_cap_on_memory_and_time():
    ran = subprocess.run([sys.executable, "-c", CAPPED], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    passed, status, size = ran.stdout.split()
    assert (passed, status) == ("False", "cut_off")
    assert int(size) < 100_000


def test_a_reply_at_the_limit_is_judged_whole(run):
    graph = create_reflexion(lambda brief: "x" * MAX_REPLY, lambda task, draft: True)
    assert len(run(graph)["output"]) == MAX_REPLY


def test_too_many_checks_are_refused_before_any_call(run):
    actor = Recorder()
    task = {"prompt": "Write f.", "checks": ["assert f()"] * 10_001}
    with pytest.raises(InputError, match="10,001 checks; the limit is 10,000"):
        run(create_reflexion(actor, PythonTests()), task)
    assert actor.briefs == []
