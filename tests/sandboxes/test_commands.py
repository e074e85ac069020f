import asyncio
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from reflexion_graph.errors import InputError, SandboxOutage
from reflexion_graph.sandboxes import CommandJob, LocalSandbox
from tests.support.e2b_server import until
from tests.support.kernels import (
    LANDLOCK_VERSION,
    NO_NAMESPACES,
    has_namespaces,
    processes,
    python_on,
)

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not LocalSandbox.can_confine(), reason="this kernel cannot confine"),
]

LINGERS = "setsid sleep 999 & touch begun; sleep 999"
GIT = "git -c user.name=A -c user.email=a@example.com"


@pytest.fixture(autouse=True)
def temp(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("temp")
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


@pytest.fixture
def kernel(tmp_path_factory, monkeypatch):
    def use(code):
        monkeypatch.setattr(sys, "executable", python_on(code, tmp_path_factory.mktemp("python")))

    return use


@pytest.fixture
def namespaces():
    if not has_namespaces():
        pytest.skip("this kernel gives no namespaces")


@pytest.fixture(params=["namespaces", "landlock"])
def each_jail(request, kernel):
    request.getfixturevalue("namespaces")
    if request.param == "landlock":
        kernel(NO_NAMESPACES)


@pytest.fixture
def run(folder):
    with LocalSandbox() as sandbox:
        yield lambda command, **more: sandbox.run_command(
            CommandJob(**{"command": command, "folder": folder, **more})
        )


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)


def test_it_writes_in_its_folder_and_leaves_nothing_else(each_jail, folder, temp):
    with LocalSandbox() as sandbox:
        command = "setsid sleep 999 & echo a > a; mkdir -p $TMPDIR/x/y; chmod 0 $TMPDIR/x"
        assert sandbox.run_command(CommandJob(command=command, folder=folder)).code == 0
        assert (folder / "a").read_text() == "a\n" and not processes(folder)
    assert not list(temp.iterdir())


def test_the_report_says_how_it_was_confined(namespaces, kernel, run, folder):
    assert run(":").isolation == "namespaces+landlock+seccomp"
    kernel(NO_NAMESPACES)
    assert run(":").isolation == "landlock+seccomp"
    kernel(LANDLOCK_VERSION.format(0))
    with pytest.raises(InputError, match=r"Landlock.*allow_unconfined=True"):
        run("touch ran")
    assert not (folder / "ran").exists()
    with LocalSandbox(allow_unconfined=True) as sandbox:
        assert sandbox.run_command(CommandJob(command=":", folder=folder)).isolation == "unconfined"


def test_a_cancelled_call_returns_once_nothing_runs(each_jail, folder):
    async def cancel(sandbox):
        task = asyncio.create_task(sandbox.arun_command(CommandJob(command=LINGERS, folder=folder)))
        await asyncio.to_thread(until, (folder / "begun").exists)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert not processes(folder)

    with LocalSandbox() as sandbox:
        asyncio.run(cancel(sandbox))


def test_close_stops_a_command(folder):
    with ThreadPoolExecutor() as pool, LocalSandbox() as sandbox:
        running = pool.submit(sandbox.run_command, CommandJob(command=LINGERS, folder=folder))
        until((folder / "begun").exists)
        sandbox.close()
        assert not processes(folder)
        with pytest.raises(SandboxOutage, match="stopped"):
            running.result()


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_nothing_outlives_the_host(folder, temp, how):
    script = (
        "import signal; signal.signal(2, signal.default_int_handler)\n"
        "from reflexion_graph.sandboxes import CommandJob, LocalSandbox\n"
        f"LocalSandbox().run_command(CommandJob(command={LINGERS!r}, folder={str(folder)!r}))"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script], env={**os.environ, "TMPDIR": str(temp)}
    ) as host:
        until((folder / "begun").exists)
        host.send_signal(how)
    until(lambda: not processes(folder) and not list(temp.iterdir()))


def test_toolchains_in_the_home_folder_work_and_its_secrets_are_hidden(
    each_jail, run, tmp_path, monkeypatch
):
    home = tmp_path / "home"
    secrets = [".ssh/id", ".aws/credentials", ".cargo/credentials.toml", ".npmrc", "share/notes"]
    secrets += [".m2/settings.xml", ".local/share/keyrings/login", "other/.env", ".cache/token"]
    write(home, dict.fromkeys(secrets, "made-up-secret"))
    tools = {
        ".nvm/versions/node/v1/bin/one": 'cat "$(dirname "$0")/../lib/word"',
        ".nvm/versions/node/v1/lib/word": "one\n",
        ".cargo/bin/two": "cat ~/.rustup/word ~/.cargo/registry/word",
        ".rustup/word": "two\n",
        ".cargo/registry/word": "crate\n",
        ".cargo/config.toml": '[registries.own]\nindex = "mirror"\ntoken = "made-up-secret"\n',
        "other/bin/three": "echo three",
        "bin/four": "echo four",
        ".local/bin/five": "echo five",
    }
    write(home, tools)
    bins = [str((home / name).parent) for name in tools if "bin/" in name]
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("PATH", ":".join([*bins, str(home), os.defpath]))
    for name in ("CARGO_HOME", "RUSTUP_HOME"):
        monkeypatch.delenv(name, raising=False)
    assert run("one; two; three; four; five").output == "one\ntwo\ncrate\nthree\nfour\nfive\n"
    paths = " ".join(f"{home}/{name}" for name in [*secrets, ".cargo/config.toml"])
    printed = run(f"cat {paths} ~/.cargo/config.toml; echo x > ~/.cargo/registry/word").output
    assert "made-up-secret" not in printed and 'index = "mirror"' in printed
    assert (home / ".cargo/registry/word").read_text() == "crate\n"


def test_another_processs_environment_cannot_be_read(each_jail, run):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={"KEY": "made-up-secret"}) as other:
        report = run(f"cat /proc/{other.pid}/environ")
    assert report.code == 1 and "made-up-secret" not in report.output


def test_on_an_old_kernel_it_can_signal_only_its_own_processes(kernel, run):
    kernel(NO_NAMESPACES + LANDLOCK_VERSION.format(1))
    assert run("sleep 999 & kill $! && wait $!").code == 128 + signal.SIGTERM
    assert "not permitted" in run(f"kill -0 {os.getpid()}").output


def test_the_build_cache_lasts_until_close_unless_one_is_given(each_jail, folder, tmp_path):
    job = CommandJob(command="echo a >> ~/.cache/log; cat ~/.cache/log", folder=folder)
    with LocalSandbox() as sandbox:
        assert [sandbox.run_command(job).output for _ in range(2)] == ["a\n", "a\na\n"]
        sandbox.close()
        assert sandbox.run_command(job).output == "a\n"
        sandbox.run_command(job.replace(cache=tmp_path / "kept"))
    assert (tmp_path / "kept/log").read_text() == "a\n"


def test_a_program_that_the_command_starts_by_its_path_is_found(each_jail, run, tmp_path):
    write(tmp_path, {"a b/check": "echo ran", "env/bin/tool": "echo too", "script": "echo secret"})
    command = f"A=1 '{tmp_path}/a b/check' && env {tmp_path}/env/bin/tool; cat {tmp_path}/script"
    printed = run(command).output
    assert printed.startswith("ran\ntoo\n") and "echo secret" not in printed


def test_more_paths_can_be_given(each_jail, run, tmp_path):
    write(tmp_path, {"in/a": "a", "out/b": ""})
    command = f"cd {tmp_path}; cp in/a out/b; echo x > in/a"
    assert run(command, readable=[tmp_path / "in"], writable=[tmp_path / "out"]).code
    assert [(tmp_path / name).read_text() for name in ("in/a", "out/b")] == ["a", "a"]


def test_the_projects_virtual_environment_is_used(each_jail, run, folder, monkeypatch):
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    subprocess.run([sys._base_executable, "-m", "venv", "--without-pip", folder / ".venv"])
    (next(folder.glob(".venv/lib/*/site-packages")) / "only_here.py").write_text("print(4)")
    monkeypatch.setenv("PATH", os.defpath)
    assert run("python -m only_here").output == "4\n"


@pytest.mark.skipif(not (shutil.which("make") and shutil.which("cc")), reason="no compiler")
def test_it_builds_and_runs_a_program(each_jail, run, folder):
    write(folder, {"a.c": "int main(void) { return 7; }\n"})
    assert run("make -s a && ./a").code == 7


@pytest.mark.parametrize(
    "command",
    [
        "touch a; ln -s a b; tar cf c a b; rm a b; tar xpf c; cp -a a d; ls -l > e",
        "cd $TMPDIR; git init -q -b main; git commit -qm first --allow-empty",
    ],
    ids=["files", "git"],
)
def test_everyday_tools_do_not_complain(each_jail, run, command):
    report = run(f"set -e; {command}")
    assert (report.code, report.output) == (0, "")


def test_it_has_pseudo_terminals(namespaces, run):
    source = "import os; a, b = os.openpty(); print(os.isatty(b), os.listdir('/dev/pts'))"
    assert run(f'python3 -S -c "{source}"').output == "True ['0', 'ptmx']\n"


def test_discarded_changes_never_reach_the_folder(namespaces, run, tmp_path):
    folder = tmp_path / "odd: a,b\\c"
    write(folder, {"old.xml": "old", "data/kept": "kept", "target/cached": ""})
    report = run(
        "rm -r data; echo new > new.xml; echo built > target/cached; cat old.xml",
        folder=folder,
        discard=True,
        writable=[folder / "target"],
        collect=["*.xml"],
    )
    assert (report.output, report.files, report.discarded) == ("old", {"new.xml": b"new\n"}, True)
    assert sorted(os.listdir(folder)) == ["data", "old.xml", "target"]
    assert (folder / "target/cached").read_text() == "built\n"


def test_a_report_says_if_changes_could_not_be_discarded(kernel, run, folder):
    kernel(NO_NAMESPACES)
    assert not run("touch a", discard=True).discarded and (folder / "a").exists()


def test_git_reads_a_linked_worktree_whose_link_cannot_be_changed(namespaces, run, tmp_path):
    setup = (
        f"git init -q main; cd main; {GIT} commit -qm first --allow-empty; git worktree add ../w"
    )
    subprocess.run(setup, shell=True, cwd=tmp_path, check=True, capture_output=True)
    link = (tmp_path / "w/.git").read_text()
    report = run("git log --format=%s; echo x > .git || rm .git", folder=tmp_path / "w")
    assert report.output.startswith("first\n") and (tmp_path / "w/.git").read_text() == link


def test_a_submodules_git_is_guarded_too(each_jail, run, folder):
    files = {
        ".gitmodules": '[submodule "a"]\n\tpath = lib/a\n',
        "lib/a/.git": "gitdir: ../../.git/modules/a\n",
        ".git/modules/a/HEAD": "",
        ".git/modules/a/config": "",
    }
    write(folder, files)
    run("echo x > lib/a/.git; echo x > .git/modules/a/config; mv lib b; mkdir -p lib/a/.git/x")
    assert (folder / "lib/a/.git").read_text() == files["lib/a/.git"]
    assert (folder / ".git/modules/a/config").read_text() == ""


def test_a_folder_reached_through_a_link(namespaces, run, folder, tmp_path):
    (tmp_path / "link").symlink_to("project")
    assert run(f"touch a {tmp_path}/link/b", folder=tmp_path / "link").code == 0
    assert sorted(os.listdir(folder)) == ["a", "b"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"second": 1}, "Did you mean 'seconds'"),
        ({"collect": ["../up"]}, "relative path"),
        ({"temp_files": {"/a": ""}}, "relative path"),
        ({"env": {"A=B": ""}}, "variable's name"),
        ({"command": "a\0"}, "NUL"),
        ({"command": "a" * 200_000}, "130,000 bytes"),
        ({"readable": ["/no/such/folder"]}, "does not exist"),
    ],
)
def test_bad_jobs(options, cause):
    with pytest.raises(InputError, match=cause):
        LocalSandbox().run_command(CommandJob.load({"command": ":", "folder": ".", **options}))
