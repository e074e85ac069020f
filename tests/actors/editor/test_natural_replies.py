"""Model-written replies in the forms that a strong model uses: each is exact or refused whole."""

import pytest

from tests.support.editing import block, edit, pair
from tests.support.folders import contents, fill

PY, TS = "shop/prices.py", "web/tags.ts"
TOTAL = '''\
def total(prices):
    """Add up prices.

    Each is rounded first.
    """
    from math import fsum

    if not prices:
        return 0
    return fsum(round(price) for price in prices)
'''
FILES = {
    PY: f'''\
"""Prices."""

RATE = 2


{TOTAL}

def cheapest(prices):
    if not prices:
        return 0
    return min(prices)


class Cart:
    def clear(self):
        self.items = []


class Shelf:
    def clear(self):
        self.items = []
''',
    TS: """\
export function parse(text: string): string[] {
  const tags = [];
  for (const tag of text.split(",")) {
    if (tag) {
      tags.push(tag);
    }
  }
  return tags;
}

export function join(tags: string[]): string {
  return tags.join(",");
}
""",
    "pyproject.toml": '[project]\nname = "shop"\nversion = "1"\n',
}
MIN = ("    return min(prices)", "    return min(prices, key=abs)")
RATE = ("RATE = 2", "RATE = 3")
JOIN = ('  return tags.join(",");', '  return tags.join(", ");')
NOTE = ("RATE = 2", "RATE = 2  # This must stay unchanged.")
DOCTEST = ("    Each is rounded first.", "    >>> for n in []:\n    ...     total(n)\n    ...")
NEW = "def test_cheapest():\n    assert cheapest([-2, 1]) == 1\n"
GUIDE = "# Tags\n\n```bash\nnpm install\n```\n\nThen:\n\n```ts\nparse('a');\n```\n"
GOOD = f"{PY}\n{block(pair(*MIN))}\n"


def hunk(header, change):
    return f"{header}\n-{change[0]}\n+{change[1]}\n"


def diff(path, *hunks):
    return f"--- a/{path}\n+++ b/{path}\n{''.join(hunks)}"


def changed(path, *changes):
    text = FILES[path]
    for old, new in changes:
        text = text.replace(old, new)
    return {path: text}


EXACT = {
    "pairs for two files": (
        f"Two things are wrong.\n\n{GOOD}{block(pair(*RATE))}\n{TS}\n{block(pair(*JOIN), 'ts')}\n"
        "You can verify with:\n\n" + block("pytest -q\n", "bash"),
        changed(PY, MIN, RATE) | changed(TS, JOIN),
    ),
    "a diff of two files with wrong counts": (
        "Here's the patch:\n\n"
        + block(
            diff(PY, hunk("@@ -1,7 +1,7 @@", RATE), hunk("@@ -40,4 +40,9 @@ def cheapest", MIN))
            + f"\n{diff(TS, hunk('@@ -9,6 +9,6 @@', JOIN))}",
            "diff",
        ),
        changed(PY, MIN, RATE) | changed(TS, JOIN),
    ),
    "bare hunks out of order": (
        block(diff(PY, hunk("@@", MIN), hunk("@@ ... @@", RATE)), "diff"),
        changed(PY, MIN, RATE),
    ),
    "a hunk that only its function places": (
        block(diff(PY, hunk("@@ def cheapest(prices):", ("        return 0", "        return 1")))),
        changed(PY, ("0\n    return min", "1\n    return min")),
    ),
    "a diff with no header at all": (
        f"In `{TS}`, add a space:\n\n" + block(hunk("", JOIN).lstrip("\n") + " }\n", "diff"),
        changed(TS, JOIN),
    ),
    "paths inside the fences": (
        block(f"# {PY}\n{pair(*RATE)}\n{pair(*MIN)}") + block(f"{TS}\n{pair(*JOIN)}", "ts"),
        changed(PY, MIN, RATE) | changed(TS, JOIN),
    ),
    "headings, a quotation, a new file and an example": (
        "## Root cause\n\nThe sign counts:\n\n"
        + block("return min(prices)\n")
        + f"\n### 1. `{PY}` — ignore the sign\n\n{block(pair(*MIN))}\n"
        + f"### 2. `test_prices.py` (new file)\n\n{block(NEW)}\n## Result\n\n"
        + block(">>> cheapest([-2, 1])\n1\n"),
        changed(PY, MIN) | {"test_prices.py": NEW},
    ),
    "a line that the real edit repeats": (
        "Replace the last line with:\n" + block(f"{MIN[1].strip()}\n") + GOOD,
        changed(PY, MIN),
    ),
    "one function and its use": (
        f"Replace `join` in `{TS}` with:\n\n"
        + block(f"export function join(tags: string[]): string {{\n{JOIN[1]}\n}}\n", "typescript")
        + "\nNow:\n\n"
        + block('join(["a", "b"]); // "a, b"\n', "ts"),
        changed(TS, JOIN),
    ),
    "before and after": (
        f"**File: `{PY}`**\n\nBefore:\n{block(TOTAL)}\nAfter:\n"
        + block(TOTAL.replace("round(price)", "int(price)")),
        changed(PY, ("round(price)", "int(price)")),
    ),
    "a guide with fences of its own": (
        f"I added a guide.\n\n**docs/tags.md**\n{block(GUIDE, 'markdown')}\nTell me if it helps.",
        {"docs/tags.md": GUIDE},
    ),
    "a second block that only indents": (
        GOOD + block(TOTAL.replace("    Each", "        Each")),
        changed(PY, MIN, ("    Each", "        Each")),
    ),
    "a second block that only drops a blank line": (
        GOOD + block(TOTAL.replace("fsum\n\n", "fsum\n")),
        changed(PY, MIN, ("fsum\n\n", "fsum\n")),
    ),
    "a doctest with its dots": (
        f"{PY}\n{block(pair(*DOCTEST))}",
        changed(PY, DOCTEST),
    ),
    "a comment that only sounds like a placeholder": (
        f"{PY}\n{block(pair(*NOTE))}",
        changed(PY, NOTE),
    ),
}
REFUSED = {
    "an elided class": (
        f"{PY}\n" + block("class Cart:\n    # ... existing methods ...\n\n    size = 0\n"),
        "Use SEARCH and REPLACE",
    ),
    "an elided end": (
        f"{PY}\n" + block("def cheapest(prices):\n    assert prices\n    # ... rest unchanged\n"),
        "would be lost",
    ),
    "an elided docstring": (
        f"{PY}\n" + block(TOTAL.replace("\n\n    Each is rounded first.\n    ", " (unchanged)")),
        "would be lost",
    ),
    "an elision in other words": (
        block(
            f"// {TS}\nexport function parse(text: string): string[] {{\n  const tags = [];\n"
            "  // (loop stays as it is)\n  return tags;\n}\n",
            "ts",
        ),
        "would be lost",
    ),
    "a method that two classes have": (
        f"In `{PY}`, update `Cart.clear`:\n\n" + block("    def clear(self):\n        pass\n"),
        "one clear place",
    ),
    "a helper with no path": (
        f"{GOOD}The same file needs a helper:\n\n" + block("def size(x):\n    return abs(x)\n"),
        "names no file",
    ),
    "an import with no path": (
        f"{PY}\n{block(pair('    from math import fsum', ''))}\nAnd add it at the top:\n\n"
        + block("from math import fsum\n"),
        "names no file",
    ),
    "a loose line for a file that is edited later": (
        f"In `{PY}`, add an import:\n\n" + block("import math\n") + GOOD,
        "Use SEARCH and REPLACE",
    ),
    "a new file beside another name": (
        f"{GOOD}And a test for `prices.py`, in `test_prices.py`:\n\n{block(NEW)}",
        "names no file",
    ),
    "part of a line": (f"{PY}\n" + block(pair("min(prices)", "max(prices)")), "whole, unique"),
    "a second thought": (
        f"{GOOD}Wait, use this instead:\n\n{PY}\n{block(pair(MIN[0], '    return 1'))}",
        "occur 0 times",
    ),
    "another tool's patch": (
        f"*** Begin Patch\n*** Update File: {PY}\n{hunk('@@', MIN)}*** End Patch\n",
        "<<<<<<< SEARCH",
    ),
    "part of a settings file": (
        "Add this to `pyproject.toml`:\n\n" + block("[tool.ruff]\nfix = true\n", "toml"),
        "Use SEARCH and REPLACE",
    ),
}


@pytest.fixture
def root(tmp_path):
    return fill(tmp_path / "project", FILES)


@pytest.mark.parametrize(("reply", "expected"), EXACT.values(), ids=EXACT)
def test_a_clear_reply_is_applied_exactly(root, reply, expected):
    draft, _ = edit(root, reply, files=list(FILES))
    found = {path: data.decode() for path, (_, data) in contents(root).items() if data}
    assert (draft.invalid, found) == (None, FILES | expected)


@pytest.mark.parametrize(("reply", "why"), REFUSED.values(), ids=REFUSED)
def test_a_doubtful_reply_is_refused_whole(root, reply, why):
    before = contents(root)
    draft, _ = edit(root, reply, files=list(FILES))
    assert why in draft.invalid and contents(root) == before
