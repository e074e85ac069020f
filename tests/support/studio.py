"""The real `langgraph dev`, on loopback."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import httpx
from langgraph_sdk import get_sync_client


@contextmanager
def serving(folder, graphs, environment):
    """Serve a folder's langgraph.json, which has so many graphs. Gives a client and the log."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    log = folder / "log.txt"
    command = [sys.executable, "-m", "langgraph_cli", "dev", "--no-browser", "--no-reload"]
    with log.open("w") as file:
        process = subprocess.Popen(
            [*command, "--port", str(port)],
            cwd=folder,
            env=os.environ | environment | {"NO_COLOR": "1"},
            stdout=file,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        client = get_sync_client(url=f"http://127.0.0.1:{port}", api_key=None)
        while process.poll() is None:
            with suppress(httpx.TransportError):
                if len(client.assistants.search(limit=100)) == graphs:
                    break
            time.sleep(0.2)
        assert process.poll() is None, log.read_text()
        yield client, log
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
