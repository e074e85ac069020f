"""Reading from the user's git repository."""

import os
import subprocess
from pathlib import Path


def git_environment() -> dict[str, str]:
    """The environment without git's variables, which in a hook point at the user's repository."""
    return {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}


def ask_git(place: Path, *arguments: str) -> str:
    """Read from a repository, whoever owns it. Outside one, the answer is empty."""
    options = ["--no-optional-locks", "-c", "core.fsmonitor=false", "-c", "safe.directory=*"]
    command = ["git", "-C", str(place), *options, *arguments]
    done = subprocess.run(command, input=b"", capture_output=True, env=git_environment())
    return os.fsdecode(done.stdout) if done.returncode == 0 else ""
