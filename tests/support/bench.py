"""Small data sets, with a scripted model and an agent whose fate on each task is known."""

import json
import re

from reflexion_graph import Verdict

RIGHT = "def f(x):\n    return x * 2"
WRONG = "def f(x):\n    return x + {n}00"
OVERFIT = "def f(x):\n    return 2"
CANARY = "canary_5f1d"
TASKS = [{"prompt": f"Say {n}.", "expected": n} for n in range(4)]


def write_dataset(path, fates):
    rows = [
        {
            "task_id": f"t{n}",
            "prompt": f"Write f(x), which doubles. Fate {fate} number {n}.",
            "checks": ["assert f(1) == 2"],
            "hidden_checks": [f"assert f(4) == 8, '{CANARY}'"],
        }
        for n, fate in enumerate(fates)
    ]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


class Fates:
    """easy: right at once. fixable: right after a reflection. overfit: passes only the visible
    check. hopeless: never right. lucky6: right at the sixth draft without a reflection, counted
    over all strategies."""

    def __init__(self):
        self.drafts = {}

    def __call__(self, prompt):
        fate, task = re.search(r"Fate (\w+) number (\d+)", prompt).groups()
        if "Why:" in prompt and "INSIGHT" not in prompt:
            return "What failed: f(1).\nWhy: INSIGHT.\nNext: multiply."
        reflected = "INSIGHT" in prompt
        count = self.drafts[task, reflected] = self.drafts.get((task, reflected), 0) + 1
        right = {"easy": True, "fixable": reflected, f"lucky{count}": not reflected}.get(fate)
        code = OVERFIT if fate == "overfit" else RIGHT if right else WRONG
        return f"```python\n{code.format(n=count + 100 * reflected)}\n```"


def says(brief):
    """It is polite only once it has been told to be."""
    told = "please" in " ".join([brief.feedback, *brief.lessons])
    return f"{'please' if told else brief.seed} {brief.task.prompt[4:-1]}"


def polite(task, draft):
    return Verdict(passed="please" in draft, feedback="Always say please.")


def exact(task, draft, expected):
    return draft.text == f"please {expected}"


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]
