from dataclasses import dataclass

import pytest

from reflexion_graph.cli import main


@dataclass
class Ran:
    code: int
    out: str
    err: str


@pytest.fixture
def reflexion(capsys, monkeypatch, tmp_path, no_backoff):
    """Runs the real command in this process, in an empty folder, with instant back-off."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        return Ran(ended.value.code, *capsys.readouterr())

    return run
