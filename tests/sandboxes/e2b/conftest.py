import contextlib
import importlib.util

import pytest

from reflexion_graph import E2BSandbox
from reflexion_graph.sandboxes import LocalSandbox
from tests.support.e2b_server import serving


@pytest.fixture(scope="module", autouse=True)
def _requirements():
    if importlib.util.find_spec("e2b_code_interpreter") is None:
        pytest.skip("the e2b extra is not installed")
    if not LocalSandbox.can_confine():
        pytest.skip("the stand-in needs a kernel that can confine")


@pytest.fixture
def server(monkeypatch, no_backoff):
    """The stand-in. The SDK is pointed at it, and pauses between tries are short."""
    monkeypatch.setattr("reflexion_graph.sandboxes.e2b.pool._PAUSE", 0.01)
    with serving(monkeypatch) as server:
        yield server


@pytest.fixture
def make(server):
    """Makes sandboxes, and closes them."""
    with contextlib.ExitStack() as stack:
        yield lambda **settings: stack.enter_context(
            E2BSandbox(**{"starts_per_second": 1000, **settings})
        )
