import pytest

from reflexion_graph import Workspace


@pytest.fixture
def root(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


@pytest.fixture
def workspace(root):
    return Workspace(root)
