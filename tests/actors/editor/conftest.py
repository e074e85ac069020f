import pytest

from tests.support.editing import FILES
from tests.support.folders import fill


@pytest.fixture
def root(tmp_path):
    return fill(tmp_path / "project", FILES)
