import asyncio

import pytest

from reflexion_graph.dual import run_sync


@pytest.fixture(params=["sync", "async"])
def run(request):
    """Runs a step without an event loop, and with one."""
    return run_sync if request.param == "sync" else asyncio.run
