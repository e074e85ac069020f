"""`bench` and `score` on two Ray nodes, of which one is killed. Prints what it saw, as JSON.

Ray may ask cloud metadata services about its machine, so this runs only where loopback is the sole
network: `unshare --user --map-root-user --net python -m tests.support.ray_cluster FOLDER`.
"""

import contextlib
import json
import os
import re
import socket
import subprocess
import sys
import threading
from pathlib import Path

import psutil

from tests.support.bench import Fates, write_dataset
from tests.support.openai_server import OpenAIServer

PATIENCE = 600


def main(place):
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    os.environ.update(
        RAY_USAGE_STATS_ENABLED="0",
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # every node's address is 127.0.0.1
        RAY_TMPDIR=str(place),
        HOME=str(place),  # Ray keeps its token there
        RAY_gcs_server_port_wait_time_s=str(PATIENCE),
        RAY_raylet_start_wait_time_s=str(PATIENCE),
        RAY_worker_register_timeout_seconds=str(PATIENCE),
        RAY_agent_register_timeout_ms=str(PATIENCE * 1000),
        RAY_health_check_timeout_ms="60000",
        RAY_enable_worker_prestart="0",
        RAY_prestart_worker_first_driver="0",
        RAY_memory_monitor_refresh_ms="0",
    )
    from ray.cluster_utils import Cluster

    tell_raylets_their_ports()
    cluster = Cluster()
    try:
        cluster.add_node(include_dashboard=False, no_monitor=True, **node(7100))
        worker = cluster.add_node(**node(7200))
        cluster.wait_for_nodes(PATIENCE)
        print(json.dumps(scenario(place, cluster, worker)), flush=True)
    finally:
        cluster.shutdown()


def node(first_port):
    """A node waits only briefly for agents that choose their own ports, so these are given."""
    ports = ("metrics_agent", "metrics_export", "dashboard_agent_listen", "runtime_env_agent")
    return {f"{name}_port": first_port + n for n, name in enumerate(ports)} | {
        "node_ip_address": "127.0.0.1",
        "num_cpus": 1,
        "object_store_memory": 80 << 20,
        "include_log_monitor": False,
        "wait": False,
    }


def tell_raylets_their_ports():
    """Ray leaves one port out of a raylet's command, which then dies on a busy machine."""
    from ray._private import services

    start = services.start_ray_process

    def with_port(command, kind, *args, **options):
        if kind == "raylet":
            port = re.search(r"--listen-port=(\d+)", " ".join(command))[1]
            command = [*command, f"--dashboard_agent_listen_port={port}"]
        return start(command, kind, *args, **options)

    services.start_ray_process = with_port


def scenario(place, cluster, worker):
    import ray

    from reflexion_graph.cli import main as reflexion

    raylet = psutil.Process(worker.all_processes["raylet"][0].process.pid)
    fates, lock, killed = Fates(), threading.Lock(), []
    worker_called = threading.Event()

    def reply(prompt):
        """The worker node dies in the middle of its first request."""
        with lock:
            if not killed and calls_us(raylet, server):
                killed.append(prompt)
                for process in [raylet, *raylet.children(recursive=True)]:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        process.kill()
                cluster.remove_node(worker, allow_graceful=False)
                worker_called.set()
        worker_called.wait(PATIENCE)
        return fates(prompt)

    def command(*arguments):
        with (place / "stdout").open("w") as out, contextlib.redirect_stdout(out):
            try:
                reflexion([*map(str, arguments), "--json"])
            except SystemExit as ended:
                assert ended.code == 0
        return [json.loads(line) for line in (place / "stdout").read_text().splitlines()]

    data = write_dataset(place / "data.jsonl", ["easy", "overfit", "fixable", "easy"])
    bench = ["bench", data, "--model", "vllm:m", "--attempts", 2, "--concurrency", 2]
    bench += ["--strategy", "reflexion"]
    there = ["--ray", cluster.address]
    with OpenAIServer(reply) as server:
        (remote,) = command(*bench, "--base-url", server.url, "--out", place / "remote", *there)
        (local,) = command(*bench, "--base-url", server.url, "--out", place / "local")
    samples = place / "remote" / "samples" / "vllm-m_once.jsonl"
    scores = [command("score", data, samples, *more) for more in (there, [])]
    assert not ray.is_initialized()
    return {"killed": killed, "bench": [remote, local], "score": scores}


def calls_us(raylet, server):
    """One of the node's processes has a request open to the model's server."""
    for process in raylet.children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            ports = [each.raddr.port for each in process.net_connections("tcp") if each.raddr]
            if any(f":{port}/" in server.url for port in ports):
                return True
    return False


if __name__ == "__main__":
    main(Path(sys.argv[1]))
