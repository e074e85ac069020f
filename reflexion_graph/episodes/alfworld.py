"""ALFWorld's household games, played in the real engine."""

import json
import os
import re
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from reflexion_graph._util.worker import WorkerEnded, WorkerProcess
from reflexion_graph.errors import ComponentError, InputError, missing_extra
from reflexion_graph.prompts import render

GOAL_PREFIX = "Your task is to: "
_ENGINE = Path(__file__).with_name("alfworld_engine.py")
_BANNER = re.compile(r"\A-= .* =-\s*")
_PUT = re.compile(r"(?:put|move|place) (.+?) (?:in/on|in|on|into|onto|to) (.+)")
_COMMANDS = (
    "go to PLACE\nopen PLACE\nclose PLACE\ntake THING from PLACE\n{put}\nclean THING with PLACE\n"
    "heat THING with PLACE\ncool THING with PLACE\nuse THING\nexamine THING\ninventory\nlook"
)


class ALFWorld:
    """One game as an environment. The reward is 1 for a win, and nothing else ends the game.

    Args:
        game: A `game.tw-pddl` file, or the folder that holds it.
    """

    takes_answer = False

    goal: str
    """What the game asks for, such as "put a hot cup in cabinet."."""

    def __init__(self, game: str | os.PathLike[str]) -> None:
        if find_spec("alfworld") is None:
            raise missing_extra("alfworld", "ALFWorld")
        if not isinstance(game, str | os.PathLike):
            raise InputError(f"ALFWorld needs the path of a game, not {type(game).__name__}.")
        path = Path(game).expanduser().absolute()
        self._path = path / "game.tw-pddl" if path.is_dir() else path
        data, self.goal = read_game(self._path)
        is_newer = '"move {o} to {r}"' in data["grammar"]
        self._put = "move {} to {}" if is_newer else "put {} in/on {}"
        self._engine: WorkerProcess | None = None

    @property
    def instructions(self) -> str:
        return render("alfworld", commands=_COMMANDS.format(put=self._put.format("THING", "PLACE")))

    def reset(self) -> str:
        self.close()
        self._engine = WorkerProcess("-P", _ENGINE, self._path)
        return _BANNER.sub("", self._exchange(None)[0])

    def step(self, action: str) -> tuple[str, float, bool]:
        command = " ".join(action.lower().split()).removesuffix(".")
        if put := _PUT.fullmatch(command):  # each version of the games knows only one wording
            command = self._put.format(*put.groups())
        observation, won = self._exchange(command)
        return observation, float(won), won

    def close(self) -> None:
        engine, self._engine = self._engine, None
        if engine:
            engine.close()

    def _exchange(self, command: str | None) -> tuple[str, bool]:
        if self._engine is None:
            raise InputError("The game has not begun: call reset() first.")
        try:
            observation, won = self._engine.ask(command)
        except WorkerEnded as ended:
            raise ComponentError(f"ALFWorld's engine ended on {self._path}: {ended}") from None
        return observation, won


def read_game(path: Path) -> tuple[dict[str, Any], str]:
    """The data in a game's file, and the goal that it sets."""
    try:
        game = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror}. The command `alfworld-download` gets the games."
        ) from None
    except (ValueError, RecursionError):
        game = None
    keys = ("pddl_domain", "pddl_problem", "grammar")
    if not isinstance(game, dict) or not all(isinstance(game.get(key), str) for key in keys):
        raise InputError(f"{path} is not an ALFWorld game. Give a game.tw-pddl file.")
    if not (goal := game["grammar"].partition(GOAL_PREFIX)[2].partition('"')[0]):
        raise InputError(f"{path} is not an ALFWorld game: it sets no task.")
    return game, goal
