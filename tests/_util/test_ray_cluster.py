import importlib.util
import json
import pickle
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from reflexion_graph._util.ray_cluster import on_ray
from reflexion_graph.errors import InputError, MissingExtra, Outage
from tests.support.bench import lines

# In a namespace of processes too, so that none of Ray's outlives the test.
ALONE = ["unshare", "--user", "--map-root-user", "--net", "--pid", "--kill-child", "--mount-proc"]


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_killed_node_costs_no_result():
    if not importlib.util.find_spec("ray"):
        pytest.skip("needs the ray extra")
    if not all(map(shutil.which, ["unshare", "ip"])) or subprocess.call([*ALONE, "true"]):
        pytest.skip("needs a network namespace, to keep Ray on loopback")
    with tempfile.TemporaryDirectory(dir="/tmp") as place:  # the paths of Ray's sockets are long
        command = [*ALONE, sys.executable, "-m", "tests.support.ray_cluster", place]
        ran = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
        assert ran.returncode == 0, ran.stderr
        saved = [line["task_id"] for line in lines(Path(place, "remote", "tasks.jsonl"))]
    seen = json.loads(ran.stdout.splitlines()[-1])
    assert len(seen["killed"]) == 1
    assert sorted(saved) == ["t0", "t1", "t2", "t3"]
    remote, local = ([row | {"seconds": 0} for row in each["rows"]] for each in seen["bench"])
    assert remote == local
    assert [row["pass_at_1"]["value"] for row in remote] == [0.5, 0.5, 0.75]
    assert seen["score"][0] == seen["score"][1]
    assert sum(grade["passed"] for grade in seen["score"][0]) == 2


def join(address):
    with on_ray(address, abs, cpus=1):
        pass


@pytest.mark.parametrize("address", ["", "local", "127.0.0.1", "127.0.0.1:port"])
def test_only_a_running_cluster_can_be_named(ray, address):
    with pytest.raises(InputError, match="HOST:PORT"):
        join(address)


def test_a_dead_address_is_an_outage(ray):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(Outage, match="No Ray cluster answers"):
            join(f"127.0.0.1:{deaf.getsockname()[1]}")


@pytest.fixture
def ray(monkeypatch):
    """In place of Ray, which is never started outside a namespace."""
    ray = Mock(cloudpickle=pickle, exceptions=SimpleNamespace(RayError=RuntimeError))
    ray.is_initialized.return_value = False
    ray.cluster_resources.return_value = {}
    monkeypatch.setitem(sys.modules, "ray", ray)
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    return ray


def test_joining_leaves_sigterm_as_it_was(ray):
    ray.init = lambda address, **options: signal.signal(signal.SIGTERM, print)
    before = signal.getsignal(signal.SIGTERM)
    join("auto")
    assert signal.signal(signal.SIGTERM, before) is before


def test_an_address_from_the_environment_is_checked_too(ray, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "local")
    with pytest.raises(InputError, match="not 'local'"):
        join("auto")


def test_a_missing_client_is_bad_input(ray):
    def init(address, **options):
        raise ValueError("It needs ray[client].")

    ray.init = init
    with pytest.raises(InputError, match=r"ray\[client\]"):
        join("auto")


def test_without_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(MissingExtra, match=r"reflexion-graph\[ray\]"):
        join("auto")
