"""IFEval's prompts as tasks, and its published checkers as an evaluator that a user might write.

    python benchmarks/ifeval.py ifeval.jsonl.gz tasks.jsonl    # the prompts kept for confirming
    reflexion bench tasks.jsonl --evaluator benchmarks/ifeval.py:follows_rules --attempts 3 \\
        --model vllm:SmolLM3-3B --out runs/ifeval              # on a server started with -n 400

It needs `pip install lm-eval langdetect immutabledict nltk`. The prompts are those with two or
three rules, in a fixed random order. The first `RECORDED` are for `record_retries.py`, and the next
`CONFIRMING` are for one run of the command above, whose figure is `auto` against `resample`.
"""

import gzip
import json
import os
import random
import re
import sys
from pathlib import Path

import langdetect

from reflexion_graph import Draft, Task, Verdict

os.environ["LOCAL_RANK"] = "1"  # Otherwise importing the checkers starts a download.
from lm_eval.tasks.ifeval.instructions_registry import INSTRUCTION_DICT

langdetect.DetectorFactory.seed = 0
langdetect.detector_factory.init_factory()  # Threads would race to do this.

RECORDED = 60
CONFIRMING = 30
MAX_TOKENS = 400
"""The longest reply. Prompts that ask for more than `_MOST_WORDS` are left out."""
_MOST_WORDS = 200
_NEED_A_DOWNLOAD = {"length_constraints:number_sentences", "change_case:capital_word_frequency"}


def tasks(file: Path) -> list[Task]:
    with gzip.open(file, "rt") as lines:
        rows = [row for row in map(json.loads, lines) if _is_used(row)]
    random.Random(0).shuffle(rows)
    return [
        Task(
            prompt=row["prompt"],
            task_id=row["key"],
            metadata={"rules": row["instruction_id_list"], "arguments": row["kwargs"]},
        )
        for row in rows
    ]


def _is_used(row: dict) -> bool:
    rules = row["instruction_id_list"]
    least = [k.get("num_words") or 0 for k in row["kwargs"] if k.get("relation") == "at least"]
    fits = max(least, default=0) <= _MOST_WORDS
    return len(rules) > 1 and fits and not _NEED_A_DOWNLOAD.intersection(rules)


def follows_rules(task: Task, draft: Draft) -> Verdict:
    """The score is the share of rules that are kept. The feedback has any count that is off."""
    broken = []
    for name, arguments in zip(task.metadata["rules"], task.metadata["arguments"], strict=True):
        given = {key: value for key, value in arguments.items() if value}
        rule = INSTRUCTION_DICT[name](name)
        description = rule.build_description(**given)
        if not (draft.text.strip() and rule.check_following(draft.text)):
            broken.append(f"Rule not followed: {description} {_found(name, given, draft.text)}")
    kept = 1 - len(broken) / len(task.metadata["rules"])
    return Verdict(score=kept, feedback="\n".join(line.strip() for line in broken))


def _found(rule: str, given: dict, text: str) -> str:
    def count(pattern: str, what: str) -> str:
        return f"The reply has {len(re.findall(pattern, text, re.I | re.M))} {what}."

    match rule.partition(":")[2]:
        case "number_words":
            return count(r"\w+", "words")
        case "no_comma":
            return count(",", "commas")
        case "number_bullet_lists":
            return count(r"^\s*(?:\*[^*]|-)", "bullet points")
        case "number_placeholders":
            return count(r"\[.*?\]", "placeholders")
        case "frequency":
            return count(given["keyword"], "of them")
        case "letter_frequency":
            return count(re.escape(given["letter"]), "of them")
        case "forbidden_words":
            used = [w for w in given["forbidden_words"] if re.search(rf"\b{w}\b", text, re.I)]
            return f"The reply uses {', '.join(used)}."
        case "existence":
            lacking = [word for word in given["keywords"] if not re.search(word, text, re.I)]
            return f"The reply lacks {', '.join(lacking)}."
    return ""


if __name__ == "__main__":
    kept_back = tasks(Path(sys.argv[1]))[RECORDED : RECORDED + CONFIRMING]
    Path(sys.argv[2]).write_text("".join(json.dumps(task.compact()) + "\n" for task in kept_back))
