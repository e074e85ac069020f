import os

import pytest

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """An empty cache for each test, and no server left behind by it."""
    for package in ("xllamacpp", "gguf", "huggingface_hub", "platformdirs"):
        pytest.importorskip(package, reason="the 'local' extra is not installed")
    from reflexion_graph.models.local import server

    monkeypatch.setenv("REFLEXION_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    yield tmp_path / "cache"
    for (_, settings), running in server._servers.items():
        if str(settings.source) != SMALL:
            running.stop()


@pytest.fixture(scope="session")
def small_weights():
    """SmolLM2-135M's files in huggingface_hub's cache, where they outlast a test run."""
    hf = pytest.importorskip("huggingface_hub", reason="the 'local' extra is not installed")
    try:
        return hf.snapshot_download(SMALL, allow_patterns=["*.json", "model.safetensors"])
    except Exception as error:
        pytest.skip(f"{SMALL} cannot be downloaded here: {type(error).__name__}")


@pytest.fixture
def small(small_weights, tmp_path_factory, cache, monkeypatch):
    """The real model. Test workers share one conversion."""
    from reflexion_graph.models.local import local_model

    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    monkeypatch.setenv("REFLEXION_CACHE", str(shared / "local-models"))
    return local_model(SMALL, temperature=0, max_tokens=12, context_tokens=512, slots=2)


@pytest.fixture
def tiny(tmp_path, cache):
    """A folder with a Llama of random weights, which converts and loads in no time."""
    from tests.support.tiny_model import save_tiny_model

    return save_tiny_model(tmp_path / "tiny")
