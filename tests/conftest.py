import asyncio
import os
from pathlib import Path

import pytest
from hypothesis import settings
from langgraph.types import Command

os.environ.update(
    LANGSMITH_TRACING="false",
    LANGCHAIN_TRACING_V2="false",
    LANGGRAPH_CLI_NO_ANALYTICS="1",
    LANGGRAPH_NO_VERSION_CHECK="true",
    HF_HUB_DISABLE_TELEMETRY="1",
)
for name in list(os.environ):
    if name.endswith("_API_KEY") or name in ("REFLEXION_MODEL", "REFLEXION_BASE_URL"):
        del os.environ[name]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def state_folder(tmp_path_factory):
    """Snapshots stay out of the state folder of whoever runs the tests."""
    os.environ["REFLEXION_STATE"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public benchmark files that some tests read."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the benchmark files are not beside this checkout")
    return folder


@pytest.fixture
def no_backoff(monkeypatch):
    """Retries follow each other at once. The list holds the pauses that they asked for."""
    pauses = []

    async def sleep(seconds):
        pauses.append(seconds)

    monkeypatch.setattr("reflexion_graph.dual.sleep", sleep)
    return pauses


@pytest.fixture(params=["invoke", "ainvoke"])
def run(request):
    """Runs a graph on a task, once in each way, and gives its result. `None` resumes."""

    def run(graph, task="Write it.", config=None, **options):
        value = task if task is None or isinstance(task, Command) else {"task": task}
        if request.param == "invoke":
            return graph.invoke(value, config, **options).get("result")
        return asyncio.run(graph.ainvoke(value, config, **options)).get("result")

    return run


@pytest.fixture(params=["create_reflexion", "by_hand"])
def build(request):
    """Builds a graph from the arguments of `create_reflexion`, once in each way."""
    from reflexion_graph import create_reflexion
    from tests.support.drivers import by_hand

    return create_reflexion if request.param == "create_reflexion" else by_hand
