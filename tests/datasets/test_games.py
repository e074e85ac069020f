import json
import shutil
import zipfile
from pathlib import Path

import pytest

from reflexion_graph import create_reflexion
from reflexion_graph.datasets import grade, load_dataset, loop_parts
from reflexion_graph.errors import InputError
from reflexion_graph.testing import ScriptedModel
from reflexion_graph.types import Result

GAME = {"grammar": '"rhs": "Your task is to: cool a mug."', "walkthrough": ["CANARY"]}
GAME |= {"pddl_domain": "(define)", "pddl_problem": "(define)"}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("REFLEXION_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "datasets-v1"


@pytest.mark.parametrize("archive", [None, "zip", "xztar"])
def test_the_solvable_unseen_games(tmp_path, archive):
    source = tmp_path / "games"
    for name in ("train/cool/1", "valid_unseen/cool/2", "valid_unseen/cool/3"):
        (folder := source / "json_2.1.1" / name).mkdir(parents=True)
        (folder / "game.tw-pddl").write_text(json.dumps({**GAME, "solvable": name[-1] != "3"}))
    if archive:
        source = shutil.make_archive(str(source), archive, source)
    [problem] = load_dataset(source)
    assert problem.task.compact() == {"prompt": "Your task is to: cool a mug.", "task_id": "cool/2"}
    assert load_dataset(source) == load_dataset(problem.game) == [problem]
    with pytest.raises(InputError, match="graded as it is played"):
        grade(problem, "I won.")


def test_bad_input(tmp_path, cache):
    with pytest.raises(InputError, match="holds no ALFWorld game"):
        load_dataset(tmp_path)
    with zipfile.ZipFile(archive := tmp_path / "games.zip", "w") as file:
        file.writestr("../../game.tw-pddl", "{}")
    with pytest.raises(InputError, match="leads out of the archive"):
        load_dataset(archive)
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr("cool/1/game.tw-pddl", "{}")
        file.infolist()[0].flag_bits |= 1
    with pytest.raises(InputError, match=r"Cannot unpack.*password"):
        load_dataset(archive)
    archive.write_bytes(b"PK")
    with pytest.raises(InputError, match="Cannot unpack"):
        load_dataset(archive)
    assert list(cache.iterdir()) == []
    (game := tmp_path / "game.tw-pddl").write_text("[]")
    with pytest.raises(InputError, match="not an ALFWorld game"):
        load_dataset(game)


def test_a_published_game_is_won(shared_data):
    pytest.importorskip("alfworld")
    problems = load_dataset(shared_data / "alfworld" / "valid_unseen_134.tar.xz")
    assert len(problems) == 134
    known = json.loads((shared_data / "alfworld" / "walkthroughs.jsonl").read_text().split("\n")[0])
    problem = next(p for p in problems if Path(p.game).match(known["gamefile"]))
    model = ScriptedModel([f"Action: {step['action']}" for step in known["steps"]])
    parts = loop_parts(problem, model)
    state = create_reflexion(parts.actor, parts.evaluator).invoke({"task": problem.task})
    best = Result.load(state["result"]).best
    assert grade(problem, best).passed
    assert grade(problem, best.replace(metadata={"ending": "step_limit"})).status == "step_limit"
