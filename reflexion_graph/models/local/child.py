"""The server's process. It runs as a script, and imports nothing of this package.

Its settings are the first line of stdin, and its address is the only line of stdout. It ends when
stdin has anything more, and lives no longer than its parent.
"""

import ctypes
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any, NoReturn

import xllamacpp  # type: ignore[import-untyped]

_CACHE_MIB = 1024
"""The room for prompts that have left their slot."""
_LIBRARIES = {"LLAMAFILE", "OPENMP", "REPACK", "ACCELERATE", "KLEIDIAI"}
"""A build lists these among the processor's features, but they are not instructions."""
_programs: list[subprocess.Popen[bytes]] = []


def main() -> None:
    settings = json.loads(sys.stdin.readline())
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    threading.Thread(target=_exit_with_stdin, daemon=True).start()
    if command := _better_program(settings):
        print(_run(command, settings["key"]), file=answer, flush=True)
    else:
        server = _serve(settings)
        print(server.listening_address, file=answer, flush=True)
    # A fork of the parent can hold stdin open after the parent is gone.
    while os.name == "nt" or os.getppid() == settings["parent"]:
        time.sleep(0.5)
    _exit(0)


def _exit_with_stdin() -> None:
    os.read(0, 1)
    _exit(0)


def _exit(code: int) -> NoReturn:
    for program in _programs:
        program.kill()
    os._exit(code)


def _serve(settings: dict[str, Any]) -> Any:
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
    params.cache_ram_mib = _CACHE_MIB
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = settings["threads"]
    params.warmup = False
    return xllamacpp.Server(params)


def _better_program(settings: dict[str, Any]) -> list[str] | None:
    """The command for the machine's own llama-server, if it is built for more of the hardware.

    Some builds have no vector instructions. Given no model, one reports what it has and exits, but
    only if it knows all of our options.
    """
    named = os.environ.get("REFLEXION_LLAMA_SERVER")
    if named == "" or not (program := named or shutil.which("llama-server")):
        return None
    options = {
        "alias": settings["name"],
        "reasoning": "on" if settings["thinking"] else "off",
        "host": "127.0.0.1",
        "port": 0,
        "parallel": settings["slots"],
        "ctx-size": settings["slots"] * settings["context_tokens"],
        "cache-ram": _CACHE_MIB,
        "threads": settings["threads"],
        # Speculation needs fast batches. The bundled server gains nothing by it.
        "spec-type": "ngram-simple",
        "spec-ngram-simple-size-n": 4,
        "spec-ngram-simple-size-m": 15,
    } | ({"chat-template": settings["template"]} if settings["template"] else {})
    command = [program, "--jinja", "--no-webui", "--no-slots", "--no-warmup"]
    command += [word for name, value in options.items() for word in (f"--{name}", str(value))]
    if not named:
        trial = [*command, "--verbose", "--model", os.devnull]
        try:
            log = subprocess.run(trial, capture_output=True, timeout=60).stderr
        except (OSError, subprocess.TimeoutExpired):
            return None
        if not _features(log.decode(errors="replace")) > _features(xllamacpp.get_system_info()):
            return None
    return [*command, "--model", settings["path"]]


def _features(log: str) -> set[str]:
    """The backends, such as CUDA, and the processor's features in llama.cpp's line about itself."""
    lines = "\n".join(line for line in log.splitlines() if "CPU : " in line)
    return set(re.findall(r"\b([A-Z]\w*)(?: :| = 1 \|)", lines)) - _LIBRARIES


def _run(command: list[str], key: str) -> str:
    """Start the program, and return its address. This process ends when it does."""
    # Linux can end the program even if this process is killed. The call is PR_SET_PDEATHSIG.
    tie = (lambda: ctypes.CDLL(None).prctl(1, 9)) if sys.platform == "linux" else None
    with tempfile.TemporaryDirectory() as folder:
        (keys := Path(folder, "keys")).write_text(key)
        command = [*command, "--api-key-file", str(keys)]
        pipes: Any = {"stdin": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        _programs.append(program := subprocess.Popen(command, preexec_fn=tie, **pipes))
        assert program.stderr
        for line in program.stderr:
            os.write(2, line)
            if found := re.search(rb"listening on (http://[\d.:]+)", line):
                threading.Thread(target=_follow, args=[program], daemon=True).start()
                return found[1].decode()
    raise RuntimeError(f"{command[0]} ended with status {program.wait()}")


def _follow(program: subprocess.Popen[bytes]) -> None:
    while program.stderr and program.stderr.readline():
        pass  # A log that nobody reads would fill its pipe and stop the server.
    _exit(1)


if __name__ == "__main__":
    try:
        main()
    except Exception as error:
        print(f"{type(error).__name__}: {error}", file=sys.stderr, flush=True)
        _exit(1)
