import json
import os
import runpy
import sys
import tarfile
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest

from reflexion_graph import ComponentError, InputError
from reflexion_graph.episodes import ALFWorld
from reflexion_graph.errors import MissingExtra
from reflexion_graph.testing import ScriptedModel
from tests.support.episodes import acts

needs_alfworld = pytest.mark.skipif(not find_spec("alfworld"), reason="needs the alfworld extra")
EXAMPLE = Path(__file__).parents[2] / "examples" / "alfworld_game.py"
# The engine takes seconds to load each game.
WALKTHROUGHS = range(12) if os.environ.get("REFLEXION_ALL_WALKTHROUGHS") else (0, 8)


@pytest.fixture
def walkthrough(shared_data, tmp_path, monkeypatch):
    monkeypatch.setenv("ALFWORLD_DATA", str(tmp_path))  # or its import makes a folder at home

    def load(number):
        lines = (shared_data / "alfworld/walkthroughs.jsonl").read_text().splitlines()
        row = json.loads(lines[number])
        with tarfile.open(shared_data / "alfworld/valid_unseen_134.tar.xz") as games:
            (tmp_path / "game.tw-pddl").write_bytes(games.extractfile(row["gamefile"]).read())
        return row

    return load


@needs_alfworld
@pytest.mark.parametrize("number", WALKTHROUGHS)
@pytest.mark.slow
def test_a_walkthrough_wins_through_the_example(walkthrough, tmp_path, number):
    row = walkthrough(number)
    model = ScriptedModel(acts(*(step["action"] for step in row["steps"])))
    result = runpy.run_path(EXAMPLE)["main"](model, game=tmp_path)

    assert (result.passed, len(result.attempts)) == (True, 1)
    opening, *steps = result.best.steps
    assert row["intro"].endswith(opening.observation)
    assert opening.observation in model.prompts[0]
    assert [step.observation for step in steps] == [step["observation"] for step in row["steps"]]


@needs_alfworld
@pytest.mark.slow
def test_a_newer_game_takes_either_wording(walkthrough, tmp_path):
    walkthrough(0)
    path = tmp_path / "game.tw-pddl"
    assert "put THING in/on PLACE" in ALFWorld(path).instructions
    path.write_text(path.read_text().replace("put {o} in/on {r}", "move {o} to {r}"))
    game = ALFWorld(path)
    assert "move THING to PLACE" in game.instructions
    assert game.goal == "examine the alarmclock with the desklamp."
    try:
        game.reset()
        assert game.step("fly\nhome") == ("Nothing happens.", 0, False)
        game.step("Go to desk 2.")
        game.step("take alarmclock 1 from desk 2")
        assert game.step("put alarmclock 1 on desk 2")[0].startswith("You put the alarmclock 1")
    finally:
        game.close()
    with pytest.raises(InputError, match="reset"):
        game.step("look")


@needs_alfworld
@pytest.mark.slow
def test_a_game_that_the_engine_cannot_load_is_a_crash(tmp_path, monkeypatch):
    monkeypatch.setenv("ALFWORLD_DATA", str(tmp_path))
    parts = {"pddl_domain": "(", "pddl_problem": "(", "grammar": '"Your task is to: rest."'}
    (tmp_path / "game.tw-pddl").write_text(json.dumps(parts))
    game = ALFWorld(tmp_path)
    with pytest.raises(ComponentError, match=r"engine ended on .*game\.tw-pddl: \S"):
        game.reset()
    game.close()


@needs_alfworld
@pytest.mark.slow
def test_a_game_does_not_begin_again_when_its_engine_is_lost(walkthrough, tmp_path):
    walkthrough(0)
    before = set(psutil.Process().children())
    game = ALFWorld(tmp_path)
    game.reset()
    [engine] = set(psutil.Process().children()) - before
    engine.kill()
    engine.wait()
    with pytest.raises(ComponentError, match="lost in the middle of the game"):
        game.step("look")
    game.close()


@needs_alfworld
@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "alfworld-download"), (b"\xff\x00", "not an ALFWorld"), (b"[]", "not an ALFWorld")],
)
def test_a_bad_file_is_refused(tmp_path, content, message):
    if content:
        (tmp_path / "game.tw-pddl").write_bytes(content)
    with pytest.raises(InputError, match=message):
        ALFWorld(tmp_path)


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "alfworld", None)
    with pytest.raises(MissingExtra, match=r"reflexion-graph\[alfworld\]"):
        ALFWorld("game.tw-pddl")
