import pytest

from reflexion_graph.bench import bench
from reflexion_graph.testing import ScriptedModel
from tests.support.bench import Fates, write_dataset


@pytest.fixture
def go(tmp_path):
    """Runs or resumes a benchmark in `out`, with one task for each fate."""

    def go(fates, model=None, **options):
        data = write_dataset(tmp_path / "data.jsonl", fates)
        options.setdefault("strategies", "reflexion")
        return bench(data, model or ScriptedModel(Fates()), out=tmp_path / "out", **options)

    return go
