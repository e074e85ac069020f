"""The server's process. It runs as a script, and imports nothing of this package.

Its settings are the first line of stdin, and its address is the only line of stdout. It lives no
longer than its parent.
"""

import json
import os
import sys
import threading
import time
from typing import Any


def main() -> None:
    settings = json.loads(sys.stdin.readline())
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    threading.Thread(target=_exit_with_stdin, daemon=True).start()
    server = _serve(settings)
    print(server.listening_address, file=answer, flush=True)
    # A fork of the parent can hold stdin open after the parent is gone.
    while os.name == "nt" or os.getppid() == settings["parent"]:
        time.sleep(0.5)
    os._exit(0)


def _exit_with_stdin() -> None:
    os.read(0, 1)
    os._exit(0)


def _serve(settings: dict[str, Any]) -> Any:
    import xllamacpp  # type: ignore[import-untyped]

    params = xllamacpp.CommonParams()
    params.model.path = settings["path"]
    params.model_alias = {settings["name"]}
    params.chat_template = settings["template"]
    params.enable_reasoning = int(settings["thinking"])
    params.default_template_kwargs = {"enable_thinking": json.dumps(settings["thinking"])}
    params.hostnames = ["127.0.0.1"]
    params.port = 0
    params.api_keys = [settings["key"]]
    params.ui = False
    params.endpoint_slots = False
    params.verbosity = 2  # warnings and errors; the next level logs the end of the key
    params.n_parallel = settings["slots"]
    params.n_ctx = settings["slots"] * settings["context_tokens"]
    params.cache_ram_mib = 1024  # for prompts that have left their slot
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = settings["threads"]
    params.warmup = False
    return xllamacpp.Server(params)


if __name__ == "__main__":
    try:
        main()
    except Exception as error:
        print(f"{type(error).__name__}: {error}", file=sys.stderr, flush=True)
        os._exit(1)
