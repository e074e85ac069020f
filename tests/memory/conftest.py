import os
import re
import signal
import subprocess
import time
import uuid
from pathlib import Path

import pytest
from langgraph.store.memory import InMemoryStore

from reflexion_graph.memory import Lessons
from tests.support.minilm import minilm_index


@pytest.fixture(scope="session")
def server():
    """The URL of a PostgreSQL with pgvector, for a role that may make databases and roles."""
    if not (url := os.environ.get("REFLEXION_TEST_POSTGRES")):
        pytest.skip("REFLEXION_TEST_POSTGRES is not set: see .ci/postgres")
    pytest.importorskip("langgraph.store.postgres", reason="needs the 'postgres' extra")
    return url


@pytest.fixture
def postgres(server):
    """The address of an empty database."""
    import psycopg

    name = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(server, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
        yield f"{server}{'&' if '?' in server else '?'}dbname={name}"
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def control(server):
    """Runs `.ci/postgres` for a server of this test's own."""
    pattern = r"/tmp/reflexion-postgres\.\w+"
    if not (folder := re.search(pattern, server)):
        pytest.skip("the server was not started by .ci/postgres")
    environment = {**os.environ, "REFLEXION_POSTGRES_BIN": f"{folder[0]}/bin"}

    def control(command):
        script = Path(__file__).parents[2] / ".ci/postgres"
        return subprocess.check_output([script, command], env=environment, text=True).strip()

    def halt():
        """Shut the server down, and keep its data for a `restart`."""
        pid_file = Path(re.search(pattern, control.url)[0], "data/postmaster.pid")
        os.kill(int(pid_file.read_text().split()[0]), signal.SIGINT)
        while pid_file.exists():
            time.sleep(0.02)

    control.halt = halt
    control.url = environment["REFLEXION_TEST_POSTGRES"] = control("start")
    yield control
    control("stop")


@pytest.fixture(scope="session")
def index():
    for module in ("onnxruntime", "tokenizers", "huggingface_hub"):
        pytest.importorskip(module)
    try:
        return minilm_index()
    except OSError as error:
        if os.environ.get("REFLEXION_TEST_POSTGRES"):  # a full run must not pass without it
            raise
        pytest.skip(f"all-MiniLM-L6-v2 cannot be downloaded: {error}")


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def open_lessons(request, tmp_path):
    """Makes `Lessons` on one empty store of each kind."""
    if request.param == "memory":
        return lambda index=None, **options: Lessons(InMemoryStore(index=index), **options)
    place = tmp_path / "l.db" if request.param == "sqlite" else request.getfixturevalue("postgres")
    return lambda **options: Lessons(place, **options)
