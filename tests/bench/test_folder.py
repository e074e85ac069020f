"""A benchmark alters no file that it did not make."""

import pytest

from reflexion_graph import InputError
from reflexion_graph.bench import bench
from reflexion_graph.testing import ScriptedModel
from tests.support.bench import Fates, write_dataset


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("out", ["mine", "mine/new/.."])
@pytest.mark.parametrize("name", ["settings.json", "tasks.jsonl", ".lock"])
def test_a_folder_of_the_users_is_left_exactly_as_it_was(tmp_path, name, out):
    data = write_dataset(tmp_path / "data.jsonl", ["easy"])
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / name).write_text('{"theme": "dark"}')
    with pytest.raises(InputError):
        bench(data, ScriptedModel([]), out=tmp_path / out)
    assert contents(tmp_path / "mine") == {tmp_path / "mine" / name: b'{"theme": "dark"}'}


@pytest.mark.slow
@pytest.mark.parametrize("linked", [False, True], ids=["file", "link"])
@pytest.mark.parametrize("text", ['{"task_id": "t0"}', '{"task_id": "t0"}\nnotes'])
@pytest.mark.parametrize(
    "name",
    ["results.json", "draws.jsonl", "prompts-used.json", "samples/scripted_once.jsonl"],
)
def test_a_file_of_the_users_in_our_folder_is_refused_unpaid(go, tmp_path, name, text, linked):
    go(["easy"] * 2, limit=1)
    path = tmp_path / "out" / name
    if linked:
        path.unlink(missing_ok=True)
        path.symlink_to(tmp_path / "mine")
    path.write_text(text)
    before, model = contents(tmp_path), ScriptedModel(Fates())
    with pytest.raises(InputError, match=name):
        go(["easy"] * 2, model)
    assert (model.prompts, contents(tmp_path)) == ([], before)


def test_other_files_in_our_folder_stay_and_stop_nothing(go, tmp_path):
    go(["easy"] * 2, limit=1)
    names = ("notes.md", "samples/mine.jsonl", "samples/.scripted_once.tmp")
    mine = [tmp_path / "out" / name for name in names]
    for path in mine:
        path.write_text("mine")
    assert go(["easy"] * 2).finished == 2
    assert [path.read_text() for path in mine] == ["mine"] * 3


def test_a_file_that_appears_during_the_run_is_kept_and_so_is_the_work(go, tmp_path):
    file = tmp_path / "out" / "results.json"
    with pytest.raises(InputError, match="would overwrite"):
        go(["easy"], progress=lambda now: file.write_text("mine"))
    assert file.read_text() == "mine"
    file.unlink()
    assert go(["easy"], ScriptedModel([])).finished == 1
