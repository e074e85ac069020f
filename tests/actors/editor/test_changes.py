"""Bytes that an edit did not ask to change stay, and all files are written or none."""

import random
from pathlib import Path

import pytest

from benchmarks.commit_replies import FORMATS, outcome, outcomes
from tests.support.editing import ADD, CALC, MENDED, block, edit, pair
from tests.support.folders import contents, fill

EDITS = [
    "src/calc.py\n" + block(MENDED),
    "src/calc.py\n" + block(ADD),
    "src/calc.py\n" + block(pair("    return a - b", "    return a + b")),
    "src/calc.py\n" + block("@@ -7 +7 @@\n-    return a - b\n+    return a + b\n", "diff"),
]


@pytest.mark.parametrize("reply", EDITS)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "latin-1"])
def test_every_format_keeps_the_other_bytes_and_the_mode(root, reply, encoding):
    data = CALC.replace("circle", "café").replace("\n", "\r\n", 7).rstrip().encode(encoding)
    (root / "src/calc.py").write_bytes(data)
    (root / "src/calc.py").chmod(0o755)
    edit(root, reply.replace("circle", "café"))
    assert contents(root)["src/calc.py"] == (0o100755, data.replace(b"a - b", b"a + b"))


def test_a_character_that_the_encoding_lacks_is_refused(root):
    (root / "src/calc.py").write_bytes(b"# caf\xe9\n" + CALC.encode())
    draft, _ = edit(root, "src/calc.py\n" + block(pair("RATE = 2", "RATE = '€'")))
    assert "encoding, latin-1" in draft.invalid


def test_if_one_file_cannot_be_written_the_others_are_put_back(root):
    before = contents(root)
    draft, _ = edit(root, EDITS[0] + "src/calc.py/inside.py\n" + block("x = 1\n"))
    assert "could not be written" in draft.invalid and contents(root) == before


def test_no_link_is_followed(root):
    (root / "out").symlink_to(fill(root.parent / "outside", {"a.py": "x = 1\n"}))
    draft, _ = edit(root, "DELETE out/a.py")
    assert "off limits" in draft.invalid and (root.parent / "outside/a.py").exists()


def generated(chance):
    """A change to a Python file, and at times to a guide that has fences and underlines."""
    bodies = [[f"    x{n}{k} = {chance.randrange(9)}\n" for k in range(3)] for n in range(4)]
    guide = ["Changes\n=======\n\n", "One.\n\n", "```sh\nrun\n```\n\n", "```\nx\n```\n\n", "End.\n"]

    def code():
        return "import os\n" + "".join(
            f"\n\ndef f{n}():\n{''.join(b)}" for n, b in enumerate(bodies)
        )

    old, old_guide, end = code(), "".join(guide), chance.choice([None, -1])
    for body in chance.sample(bodies, 2):
        at = chance.randrange(3)
        body[at : at + chance.randrange(2)] = [f"    new = {chance.random()}\n"]
    guide.insert(chance.randrange(1, 5), "~~~\nnew\n~~~\n\n")
    others = [
        ("GUIDE.md", old_guide, "".join(guide)),
        ("new.md", None, old_guide),
        ("old.c", "x\n", None),
    ]
    return [("m.py", old[:end], code()[:end]), *chance.sample(others, chance.randrange(3))]


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMATS)
def test_generated_changes_come_out_exact_in_each_format(form):
    chance = random.Random(form)
    results = {outcome(form, generated(chance), chance) for _ in range(25)}
    assert results - {None} == {("exact", "")}


@pytest.mark.slow
def test_real_commits_come_out_exact_or_refused():
    """The commits come from before the release, so that every run draws the same ones."""
    repository = Path(__file__).parents[3]
    results = [result for _, _, result, _ in outcomes(repository, 8, seed=0, head="dc011af")]
    if not results:
        pytest.skip("This copy has no history.")
    assert "exact" in results and "wrong" not in results


def test_a_line_that_moves_keeps_its_ending(root):
    (root / "list.txt").write_bytes(b"a\nb\r\nc\nd\ne\n")
    edit(root, "list.txt\n" + block(pair("b\nc", "c") + pair("e", "b\ne")))
    assert (root / "list.txt").read_bytes() == b"a\nc\nd\nb\r\ne\n"
