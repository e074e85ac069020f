"""Write real commits as replies in each format, and see what `FileEditor` makes of them.

    python benchmarks/commit_replies.py REPOSITORY... [--commits 100] [--seed 0]

A commit counts if it changes up to four text files of up to 60 KB. Its files get, at random, CRLF
or mixed line ends, a byte order mark and an odd path, and its replies get various labels. A reply
of definitions is written only where the commit changes nothing but Python functions.

An outcome is exact if every file has the commit's text, its byte order mark and, on each line that
is unique and unchanged, its old line end. It is refused if no file changed. All else is wrong.
"""

import argparse
import ast
import difflib
import random
import re
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from reflexion_graph import Brief, FileEditor, Workspace
from reflexion_graph.testing import ScriptedModel
from reflexion_graph.workspace import SECRETS

Change = tuple[str, str | None, str | None]
"""A path, with the file's text before and after."""
FOLDERS = ["", "", "app/[slug]/", "src/my notes/", "données/", "a/", "(group)/@scope/"]
LABELS = ["{}", "`{}`", "**{}**", "### `{}`", "File: {}", "1. **`{}`**:"]
BOM = "\ufeff"


def commits(
    repository: Path, chance: random.Random, head: str = "HEAD"
) -> Iterator[tuple[str, list[Change]]]:
    def git(*arguments: str) -> bytes:
        return subprocess.run(["git", "-C", repository, *arguments], capture_output=True).stdout

    names = git("rev-list", "--no-merges", "--min-parents=1", head).decode().split()
    for name in chance.sample(names, len(names)):
        fields = git("diff-tree", "-r", "-z", "--no-commit-id", name).decode().split("\0")[:-1]
        if not 0 < len(fields) <= 8:
            continue
        changes = []
        for about, path in zip(fields[::2], fields[1::2], strict=True):
            blobs = [git("cat-file", "blob", blob) for blob in about.split()[2:4]]
            old, new = (blob.decode(errors="replace").replace("\r\n", "\n") for blob in blobs)
            odd = re.search("[\0\r\ufffd\ufeff]", old + new) or re.search("1[26]0000", about[:14])
            if odd or old == new or max(map(len, blobs)) > 60_000 or path in SECRETS:
                break
            if about[-1] != "D" and new.endswith("\n") != (old or "\n").endswith("\n"):
                break  # Only a diff can ask for a change of the final newline.
            changes.append(
                (path, None if about[-1] == "A" else old, None if about[-1] == "D" else new)
            )
        else:
            yield name, changes


def lines_of(text: str) -> list[str]:
    return [f"{line}\n" for line in text.removesuffix("\n").split("\n")] if text else []


def fence(text: str, info: str = "") -> str:
    marks = "`" * max([3, *(len(run) + 1 for run in re.findall("`{3,}", text))])
    return f"{marks}{info}\n{''.join(lines_of(text))}{marks}\n"


def as_whole(path: str, old: str, new: str) -> str | None:
    return fence(new, path.rpartition(".")[2] if "." in path[-5:] else "")


def as_pairs(path: str, old: str, new: str) -> str | None:
    """Each pair has the least context with which it is unique when its turn comes."""
    had, has = lines_of(old), lines_of(new)
    for context in range(1, len(had) + 2):
        text, pairs = "\n" + "".join(had), []
        for group in difflib.SequenceMatcher(None, had, has).get_grouped_opcodes(context):
            search = "".join(had[group[0][1] : group[-1][2]])
            replacement = "".join(has[group[0][3] : group[-1][4]])
            if len(re.findall(f"(?={re.escape(chr(10) + search)})", text)) != 1:
                break
            text = text.replace(f"\n{search}", f"\n{replacement}")
            pairs.append(
                f"```\n<<<<<<< SEARCH\n{search}=======\n{replacement}>>>>>>> REPLACE\n```\n"
            )
        else:
            return "\n".join(pairs)
    return None


def as_definitions(path: str, old: str, new: str) -> str | None:
    def functions(text: str) -> dict[tuple[str, str], str]:
        found, lines = {}, lines_of(text)
        for top in ast.parse(text).body:
            owner = lines[top.lineno - 1] if isinstance(top, ast.ClassDef) else ""
            for node in top.body if owner else [top]:
                if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                    start = min(each.lineno for each in [node, *node.decorator_list])
                    found[owner, node.name] = "".join(lines[start - 1 : node.end_lineno])
        return found

    try:
        had, has = functions(old), functions(new)
    except SyntaxError:
        return None
    blocks = []
    for key in had:
        if has.get(key, had[key]) != had[key]:
            old = old.replace(had[key], has[key])
            blocks.append(fence(key[0] + has[key], "python"))
    return "\n".join(blocks) if path.endswith(".py") and old == new else None


def as_diff(path: str, old: str | None, new: str | None) -> str:
    names = (
        "/dev/null" if old is None else f"a/{path}",
        "/dev/null" if new is None else f"b/{path}",
    )
    sides = (re.findall(r"[^\n]*\n|[^\n]+", text or "") for text in (old, new))
    lines = difflib.unified_diff(*sides, *names)
    return "".join(n if n[-1] == "\n" else f"{n}\n\\ No newline at end of file\n" for n in lines)


WRITERS = {"pairs": as_pairs, "whole": as_whole, "definitions": as_definitions}
FORMATS = [*WRITERS, "diff"]


def reply_for(form: str, changes: list[Change], chance: random.Random) -> str | None:
    if form == "diff":
        return "Here is the change.\n\n" + fence("".join(as_diff(*c) for c in changes), "diff")
    parts = ["Here is the change.\n"]
    for path, old, new in changes:
        if form == "definitions" and not (old and new):
            return None
        if new is None:
            parts.append(f"DELETE {path}\n")
        elif block := (WRITERS[form] if old else as_whole)(path, old or "", new):
            parts.append(f"{chance.choice(LABELS).format(path)}\n{block}")
        else:
            return None
    return "\n".join(parts)


def disguised(text: str, chance: random.Random) -> str:
    endings = chance.choice([["\n"], ["\r\n"], ["\n", "\r\n"]])
    return chance.choice(["", "", BOM]) + re.sub("\n", lambda _: chance.choice(endings), text)


def is_exact(before: str, after: str | None, new: str | None) -> bool:
    if after is None or new is None:
        return after == new
    plain = after.removeprefix(BOM).replace("\r\n", "\n")
    if plain != new or before.startswith(BOM) != after.startswith(BOM):
        return False
    had, has = (re.findall(r"([^\n]*?)(\r?\n)", text.removeprefix(BOM)) for text in (before, after))
    texts = [[line for line, _ in side] for side in (had, has)]
    counts = Counter(texts[0] + texts[1])
    runs = difflib.SequenceMatcher(None, *texts, autojunk=False).get_matching_blocks()
    kept = [(had[i + n], has[j + n]) for i, j, size in runs for n in range(size)]
    no_new_kind = not had or {end for _, end in has} <= {end for _, end in had}
    return no_new_kind and all(was == now for was, now in kept if counts[was[0]] == 2)


def outcome(form: str, changes: list[Change], chance: random.Random) -> tuple[str, str] | None:
    """Exact, refused or wrong, with the editor's reason. `None` if the format cannot say it."""
    changes = [(chance.choice(FOLDERS) + path, old, new) for path, old, new in changes]
    if (reply := reply_for(form, changes, chance)) is None:
        return None
    before = {path: disguised(old, chance) for path, old, _ in changes if old is not None}
    with tempfile.TemporaryDirectory() as place:
        (root := Path(place, "project")).mkdir()
        for path, text in before.items():
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).write_bytes(text.encode())
        workspace = Workspace(root, store=Path(place, "store"))
        editor = FileEditor(ScriptedModel([reply]), workspace, files=list(before), room=10**6)
        [draft] = editor(Brief(task="Do it."))
        files = (file for file in root.rglob("*") if file.is_file())
        after = {file.relative_to(root).as_posix(): file.read_bytes().decode() for file in files}
    if draft.invalid:
        return "refused" if after == before else "wrong", draft.invalid
    exact = all(
        is_exact(before.get(path, ""), after.pop(path, None), new) for path, _, new in changes
    )
    return "exact" if exact and not after else "wrong", ""


def outcomes(
    repository: Path, count: int, seed: int, head: str = "HEAD"
) -> Iterator[tuple[str, str, str, str]]:
    """The commit, the format, the outcome and its reason."""
    found = commits(repository, random.Random(seed), head)
    for _, (name, changes) in zip(range(count), found, strict=False):
        for form in FORMATS:
            if result := outcome(form, changes, random.Random(f"{seed} {name} {form}")):
                yield name, form, *result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repositories", type=Path, nargs="+")
    parser.add_argument("--commits", type=int, default=100, help="of each repository")
    parser.add_argument("--seed", type=int, default=0)
    given, counts = parser.parse_args(), Counter[tuple[str, str]]()
    for repository in given.repositories:
        for name, form, result, reason in outcomes(repository, given.commits, given.seed):
            counts.update([(form, result), ("all", result)])
            if result != "exact":
                print(repository.name, name[:10], form, result, reason[:110], flush=True)
    for form in [*FORMATS, "all"]:
        figures = (f"{counts[form, result]} {result}" for result in ("exact", "refused", "wrong"))
        print(f"{form:<13}{', '.join(figures)}")


if __name__ == "__main__":
    main()
