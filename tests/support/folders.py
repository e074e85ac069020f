"""Making folders, and reading all that is in them without the code under test."""

import os
import stat
import subprocess


def fill(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def contents(root):
    """Each path under a folder, with its mode and its bytes or target."""
    found = {}
    for entry in os.scandir(root):
        mode = entry.stat(follow_symlinks=False).st_mode
        if stat.S_ISDIR(mode):
            found[entry.name] = (mode, None)
            found |= {f"{entry.name}/{name}": what for name, what in contents(entry.path).items()}
        elif stat.S_ISLNK(mode):
            found[entry.name] = (mode, os.readlink(entry.path))
        else:
            with open(entry.path, "rb") as file:
                found[entry.name] = (mode, file.read())
    return found


def git(root, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    done = subprocess.run(["git", *identity, *arguments], cwd=root, capture_output=True, check=True)
    return done.stdout.decode()


def commit(root):
    git(root, "init", "-q")
    git(root, "add", "-A")
    git(root, "commit", "-qm", "Start")
