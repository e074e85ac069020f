"""A script that plays one ALFWorld game, as a `WorkerProcess`. The first request is `None`.

It has a process to itself because the engine replaces `sys.argv` and `sys.stdout` while it loads,
shares one parser among threads, and never unloads its copy of the planner.
"""

import marshal
import os
import sys
from importlib import import_module


def main() -> None:
    game = sys.argv[1]
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever the engine prints stays out of the replies

    # The wrapper gives things the names that ALFWorld's papers use, such as "desk 1".
    wrapper = import_module("alfworld.agents.environment.alfred_tw_env").AlfredDemangler
    engine = wrapper(import_module("textworld.envs.pddl").PddlEnv())
    engine.load(game)

    def ask(reply: str | tuple[str, bool]) -> object:
        replies.write(marshal.dumps(reply))
        replies.flush()
        return marshal.load(sys.stdin.buffer)

    if ask("ready") is not None:  # this replaces a process that died, so the game is lost
        sys.exit("its process was lost in the middle of the game")
    action = ask((engine.reset().feedback, False))
    while True:
        state, _, _ = engine.step(action)
        action = ask((state.feedback, bool(state["won"])))


if __name__ == "__main__":
    main()
