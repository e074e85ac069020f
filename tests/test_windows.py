"""What needs no local sandbox imports where Python lacks the names that only Unix has."""

import subprocess
import sys

WITHOUT_UNIX = """
import importlib, os, pkgutil, signal, sys

# Other libraries choose a branch of their own by the platform's name, so they load first.
import filelock, langgraph.graph, numpy, platformdirs, pooch, typer

for name in "fcntl resource pwd grp termios pty".split():
    sys.modules[name] = None
for name in "O_DIRECTORY O_NOFOLLOW O_NONBLOCK O_PATH uname geteuid killpg fork".split():
    vars(os).pop(name, None)
for name in "SIGKILL SIGHUP SIGALRM SIGXCPU SIGCHLD SIGSYS SIGXFSZ SIGQUIT SIGPIPE".split():
    delattr(signal, name)

import reflexion_graph

# The runner is sent to a Linux machine as text, and the others here load an extra.
skipped = ("sandboxes.runner.", "training.configs", "training.stages", "local.convert", "__main__")
for module in pkgutil.walk_packages(reflexion_graph.__path__, "reflexion_graph."):
    if not any(part in module.name for part in skipped):
        importlib.import_module(module.name)
try:
    reflexion_graph.Workspace(".")
except reflexion_graph.InputError as error:
    print(error, flush=True)
os._exit(0)
"""


def test_every_module_imports_and_a_workspace_says_what_it_needs():
    ran = subprocess.run([sys.executable, "-c", WITHOUT_UNIX], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    assert "On Windows, run it under WSL" in ran.stdout
