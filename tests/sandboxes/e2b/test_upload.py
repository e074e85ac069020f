import asyncio
import io
import subprocess
import tarfile

import pytest

from reflexion_graph import InputError
from reflexion_graph.sandboxes import CommandJob
from tests.support.e2b_server import KEY, until
from tests.support.kernels import has_namespaces

pytestmark = pytest.mark.slow


@pytest.fixture
def job(tmp_path):
    if not has_namespaces():
        pytest.skip("the stand-in needs namespaces to confine a command")
    (tmp_path / "a").write_text("a")
    return CommandJob(command="cat a; echo b > a", folder=tmp_path)


def test_a_command_changes_only_a_copy_and_its_machine_is_used_again(make, server, job):
    sandbox = make()
    for report in (sandbox.run_command(job), sandbox.run_command(job)):
        assert (report.output, report.discarded) == ("a", True)
        assert report.isolation == "e2b+namespaces+landlock+seccomp"
    assert len(server.boxes) == 1 and not server.requests["execute"]


def test_keys_history_and_virtual_environments_are_not_sent(make, server, job):
    secrets = (".env", "web/.env.local", ".env.development", "id_rsa", ".npmrc", "credentials.json")
    for name in (*secrets, ".git/config", "env/pyvenv.cfg", "web/.env.example"):
        (job.folder / name).parent.mkdir(exist_ok=True)
        (job.folder / name).write_text("x")
    make().run_command(job)
    archive, script = server.boxes[0].uploads.values()
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        assert sorted(files.getnames()) == ["a", "web", "web/.env.example"]
    assert KEY.encode() not in script


def test_ignored_files_are_sent_only_if_they_are_tracked_installed_or_built(make, server, job):
    private = ["local_settings.py", "dumps/users.sql", "web/app.db", "lib/local_keys.py"]
    needed = ["node_modules/a/index.js", "web/dist/app.js", "web/fast.so", "web/seed.db"]
    needed = sorted([*needed, "lib/app.py"])
    for name in (*private, *needed):
        (job.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (job.folder / name).write_text("x")
    (job.folder / ".gitignore").write_text("local_*\ndumps/\n*.db\nnode_modules/\ndist/\n*.so\n")
    subprocess.run("git init -q && git add -f web/seed.db", shell=True, cwd=job.folder, check=True)
    make().run_command(job)
    archive, _ = server.boxes[0].uploads.values()
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        assert sorted(m.name for m in files if m.isfile()) == [".gitignore", "a", *needed]


@pytest.mark.parametrize(
    ("kind", "fault"), [("upload", 502), ("command", "drop"), ("command", "gap")]
)
def test_a_fault_is_retried_on_another_machine(make, server, job, kind, fault):
    server.faults[kind].append(fault)
    assert make().run_command(job).output == "a"
    assert len(server.boxes) == 2


def test_a_machine_that_cannot_confine_runs_one_command(make, server, job):
    server.confines = False
    assert make().run_command(job).isolation == "e2b"
    until(lambda: not server.alive())


def test_cancelling_kills_the_machine(make, server, job):
    async def cancel(sandbox):
        task = asyncio.create_task(sandbox.arun_command(job.replace(command="sleep 999")))
        await asyncio.to_thread(until, lambda: server.boxes and server.boxes[0].running)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(cancel(make()))
    until(lambda: not server.alive())


def test_what_cannot_be_sent_is_refused_before_a_machine_starts(make, server, job):
    with pytest.raises(InputError, match="only its folder"):
        make().run_command(job.replace(readable=[job.folder]))
    with open(job.folder / "huge", "wb") as file:
        file.truncate(501 << 20)
    with pytest.raises(InputError, match="500 MB"):
        make().run_command(job)
    assert not server.boxes
