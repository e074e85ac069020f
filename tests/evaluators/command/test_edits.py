from reflexion_graph import Workspace
from reflexion_graph.evaluators.command.edits import ignored_edits
from tests.support.folders import fill


def test_a_cache_that_ignores_itself_is_not_watched(tmp_path, monkeypatch):
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    cache = {"cache/.gitignore": "*\n", "cache/CACHEDIR.TAG": "", "cache/v/names": ""}
    workspace = Workspace(fill(tmp_path, cache | {".gitignore": "*.dat\n", "a.dat": ""}))
    workspace.snapshot()
    assert ignored_edits(workspace, 0, []) == ["a.dat"]
