"""What a command can reach outside its folder: source code, caches and chosen ports."""

import json
import socketserver
import subprocess
import sys
import threading

import pytest

from reflexion_graph.sandboxes import LocalSandbox
from tests.sandboxes.test_commands import GIT, each_jail, folder, kernel, namespaces, run
from tests.support.folders import fill

__all__ = ["each_jail", "folder", "kernel", "namespaces", "run"]
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not LocalSandbox.can_confine(), reason="this kernel cannot confine"),
]


def visible(run, root, *names):
    """Those of the files that a command can read."""
    script = "; ".join(f"cat {root / name} >/dev/null 2>&1 && echo {name}" for name in names)
    return run(script).output.split()


def test_the_repository_above_is_readable_without_its_secrets(each_jail, run, tmp_path):
    shown = ["core/core.py", "core/new.py", "core/dist/core.js", "top.toml"]
    secret = [".env", "core/.env", "core/local.yml", "clone/.git/config", ".git/config"]
    fill(tmp_path, {"project/a": "", ".gitignore": "local.yml\ndist\n", "core/core.py": ""})
    steps = f"git init -q && git add -A && {GIT} commit -qm one && git tag v1"
    subprocess.run(
        f"{steps} && git remote add o https://me:pw@x/y", shell=True, cwd=tmp_path, check=True
    )
    fill(tmp_path, dict.fromkeys([*shown, *secret[:-1]], ""))
    (tmp_path / "link").symlink_to(fill(tmp_path.with_name(f"{tmp_path.name}_out"), {"key": ""}))
    assert visible(run, tmp_path, *shown, *secret, "link/key") == shown
    run("echo changed > ../core/core.py; git tag v2")
    assert (tmp_path / "core/core.py").read_text() == ""
    assert not (tmp_path / ".git/refs/tags/v2").exists()


def test_git_works_in_a_subfolder(each_jail, run, tmp_path):
    fill(tmp_path, {"project/a": "", "other/b": ""})
    steps = f"git init -q && git add -A && {GIT} commit -qm one && git tag v1"
    subprocess.run(steps, shell=True, cwd=tmp_path, check=True)
    assert run("git describe --tags --dirty").output == "v1\n"


def test_a_repository_in_the_home_folder_stays_hidden(each_jail, run, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    subprocess.run(["git", "init", "-q", fill(tmp_path, {"diary.txt": ""})], check=True)
    assert visible(run, tmp_path, "diary.txt", ".git/HEAD") == []


@pytest.mark.parametrize(("place", "trusted"), [("env", True), ("project/.venv", False)])
def test_editable_installs_are_readable_unless_the_folder_names_them(
    each_jail, run, tmp_path, monkeypatch, place, trusted
):
    origin = {"url": (tmp_path / "hooked").as_uri(), "dir_info": {"editable": True}}
    site = {
        "a.pth": f"import os\n{tmp_path}/plain\n/\n",
        "b.dist-info/direct_url.json": json.dumps(origin),
    }
    fill(tmp_path / place / "lib/python3.12/site-packages", site)
    names = ["plain/a.py", "hooked/src/b.py", "hooked/.env", "other/c.py"]
    fill(tmp_path, dict.fromkeys(names, ""))
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path / place))
    assert visible(run, tmp_path, *names) == names[:2] * trusted


@pytest.mark.parametrize(("place", "trusted"), [(".", True), ("project", False)])
def test_linked_node_packages_are_readable_unless_the_folder_names_them(
    each_jail, run, tmp_path, place, trusted
):
    fill(tmp_path, {"ui/package.json": "{}", "keys/id": ""})
    (scope := tmp_path / place / "node_modules/@acme").mkdir(parents=True)
    for name in ("ui", "keys"):
        (scope / name).symlink_to(tmp_path / name)
    assert visible(run, scope, "ui/package.json", "keys/id") == ["ui/package.json"] * trusted


@pytest.mark.parametrize("installs", [False, True])
def test_tool_caches_are_seen_and_only_an_install_changes_them(
    namespaces, run, tmp_path, monkeypatch, installs
):
    cache = fill(tmp_path / "cache", {"uv/a": "uv ", "pre-commit/b": "hooks", "other/token": "!"})
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache))
    script = "cd ~/.cache; cat uv/a pre-commit/b other/token 2>/dev/null; touch uv/new"
    assert run(script, installs=installs).output == "uv hooks"
    assert (cache / "uv/new").exists() == installs


def test_a_program_is_found_by_its_path_within_a_nested_shell(each_jail, run, tmp_path):
    (fill(tmp_path, {"env/bin/tool": "#!/bin/sh\necho ran"}) / "env/bin/tool").chmod(0o755)
    assert run(f"sh -c '{tmp_path}/env/bin/tool --flag'").output == "ran\n"


class Shout(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(self.rfile.read().upper())


@pytest.fixture
def service():
    servers = []

    def start():
        servers.append(server := socketserver.ThreadingTCPServer(("127.0.0.1", 0), Shout))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server.server_address[1]

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def test_only_the_ports_that_are_given_can_be_reached(namespaces, run, folder, service):
    client = """
import socket, sys
for port in sys.argv[1:]:
    try:
        with socket.create_connection(("localhost", int(port))) as line:
            line.sendall(b"a" * 1_000_000)
            line.shutdown(socket.SHUT_WR)
            print(line.makefile().read().count("A"))
    except ConnectionRefusedError:
        print("refused")
"""
    fill(folder, {"client.py": client})
    allowed, other = service(), service()
    command = f"{sys.executable} client.py {allowed} {other} {allowed}"
    assert run(command, ports=[allowed]).output.split() == ["1000000", "refused", "1000000"]
    assert run(command).output.split() == ["refused"] * 3
    assert run(command, installs=True).output.split() == ["1000000"] * 3
