"""What `FileEditor` makes of a reply."""

import pytest

from reflexion_graph import FileEditor, Workspace
from reflexion_graph.testing import ScriptedModel
from tests.support.editing import ADD, BRIEF, CALC, MENDED, TEST, block, edit, pair
from tests.support.folders import contents, fill

PAIR = pair("    return a - b", "    return a + b")
HUNK = "@@ -60,9 +60,9 @@\n def add(a, b):\n-    return a - b\n+    return a + b\n\n"
DIFF = f"--- a/src/calc.py\n+++ b/src/calc.py\n{HUNK}"


@pytest.mark.parametrize(
    "reply",
    [
        "src/calc.py\n" + block(MENDED),
        "It subtracts.\n\n### **`./src/calc.py`:**\n\n" + block(MENDED),
        "File: calc.py\n" + block(MENDED) + "Run:\n" + block("pytest -q\n", "sh"),
        "**File:** `src/calc.py` (updated)\n" + block(MENDED) + "Output:\n" + block("ok\n", ""),
        "Update `src/calc.py` like this:\n" + block(ADD),
        "## src/calc.py\n\nFix the sign.\n\n" + block(ADD),
        block(MENDED, "python:src/calc.py"),
        block(MENDED, 'python title="src/calc.py"'),
        block("src/calc.py\n", "") + block(MENDED),
        block(f"# src/calc.py\n{MENDED}"),
        block(f"src/calc.py\n{MENDED}", ""),
        "Here is the corrected code:\n" + block(MENDED),
        "tests/test_it.py\n" + block(TEST) + "src/calc.py\n" + block(MENDED),
        "It was:\n" + block(CALC) + "It should be:\n" + block(ADD),
        "The bug is in `src/calc.py`:\n" + block("return a - b\n") + "Fix:\n" + block(PAIR),
        "`tests/test_it.py` fails with:\n" + block("AssertionError\n", "") + block(PAIR),
        "**`self.assertEqual`**:\n" + block("cache[1] = 1\n") + "src/calc.py\n" + block(PAIR),
        "src/calc.py\n" + block(PAIR) + "Now it reads:\n" + block(ADD),
        "src/calc.py\n" + block(PAIR) + "src/calc.py\n" + block(PAIR),
        "src/calc.py\n" + pair("return a - b", "return a + b"),
        block("src/calc.py\n" + PAIR, ""),
        f"src/calc.py\n`````\n{PAIR}`````",
        "1. In `src/calc.py`:\n\n   ```python\n   def add(a, b):\n       return a + b\n   ```",
        ("src/calc.py\n" + block(PAIR)).replace("\n", "\r\n"),
        "src/calc.py\n"
        + block(pair("    return a - b", "    return 0"))
        + "Then:\n"
        + block(pair("    return 0", "    return a + b")),
        DIFF,
        block(DIFF, "diff"),
        block(f"diff --git a/src/calc.py b/src/calc.py\nindex 1..2 100644\n{DIFF}", "diff"),
        block(DIFF.replace("a/src", "src").replace("b/src", "src"), ""),
        "src/calc.py\n" + block(HUNK.replace(" -60,9 +60,9 @@", ""), "diff"),
    ],
)
def test_the_usual_forms_of_reply_make_the_same_edit(root, reply):
    expected = contents(root) | {"src/calc.py": (0o100644, MENDED.encode())}
    draft, _ = edit(root, reply)
    assert (draft.invalid, draft.reply, contents(root)) == (None, reply, expected)


@pytest.mark.parametrize(
    ("given", "old", "new"),
    [
        ("def area(self):\n    return 0\n", "math.pi", "0"),
        ("    def area(self):\n        return 0\n", "math.pi", "0"),
        ("class Circle:\n    def area(self):\n        return 0\n", "math.pi", "0"),
        ("RATE = 3\n", "RATE = 2", "RATE = 3"),
        (
            "def b():\n    pass\n\ndef add(a, b):\n    return a - b\n",
            "def add",
            "def b():\n    pass\n\ndef add",
        ),
        ("def name():\n    pass\n", '"circle"\n', '"circle"\n\n\ndef name():\n    pass\n'),
        (pair("        return math.pi", "        return 0\n\nX = 1"), "math.pi", "0\n\nX = 1"),
    ],
)
def test_part_of_a_file_replaces_only_that_part(root, given, old, new):
    edit(root, "src/calc.py\n" + block(given))
    assert (root / "src/calc.py").read_text() == CALC.replace(old, new)


@pytest.mark.parametrize(
    ("path", "above", "definition", "below"),
    [
        (
            "f.js",
            "import a from 'a';\n// Doc.\n",
            "export function f(x) {\n  return 1;\n}\n",
            "f();\n",
        ),
        ("f.js", "class A {\n  g() {}\n", "  f(x) {\n    return 1;\n  }\n", "}\n"),
        ("f.ts", "type A = string;\n", "export const f = (x: A) => 1;\n", "f('');\n"),
        ("f.tsx", "let a;\n", "function F() {\n  return <b>1</b>;\n}\n", "F();\n"),
        (
            "f.go",
            "package f\n\nfunc (a A) F() int { return 0 }\n",
            "func (b B) F() int {\n return 1 }\n",
            "",
        ),
        (
            "f.rs",
            "struct A;\nimpl A {\n    fn g() {}\n",
            "    #[inline]\n    fn f() -> u8 { 1 }\n",
            "}\n",
        ),
        (
            "F.java",
            "class F {\n  int f() { return 0; }\n",
            "  int f(int x) {\n return 1; }\n",
            "}\n",
        ),
    ],
)
def test_a_definition_is_put_in_place_in_each_language(root, path, above, definition, below):
    fill(root, {path: above + definition + below})
    draft, _ = edit(root, f"{path}\n" + block(definition.replace("1", "2"), ""), files=[path])
    expected = above + definition.replace("1", "2") + below
    assert (draft.invalid, (root / path).read_text()) == (None, expected)


@pytest.mark.parametrize("path", ["app/[slug]/page.js", "docs/my notes.md", "Makefile", "a.proto"])
@pytest.mark.parametrize("text", ["", "a\n```sh\nx\n```\nb\n"])
def test_a_new_file_may_have_an_odd_path_and_fences(root, path, text):
    edit(root, f"{path}\n" + block(text, ""))
    assert (root / path).read_text() == text


@pytest.mark.parametrize("path", [".ci/run", "my notes/bin/go", "Procfile", "gradlew", "Main.kt"])
@pytest.mark.parametrize("label", ["{}", "**{}**", "### `{}`", "1. **`{}`**:", "File: {}"])
@pytest.mark.parametrize("info", ["", "bash"])
@pytest.mark.parametrize("text", ["set -e\n", "def add(a, b):\n    return 0\n"])
def test_a_new_file_with_an_unusual_name_is_made_or_asked_about(root, path, label, info, text):
    before, other = contents(root), "src/calc.py\n" + block(PAIR)
    draft, _ = edit(root, f"{label.format(path)}\n{block(text, info)}{other}")
    if draft.invalid:
        assert "File: " in draft.invalid and "File: " not in label and contents(root) == before
    else:
        assert [(root / name).read_text() for name in (path, "src/calc.py")] == [text, MENDED]


@pytest.mark.parametrize(
    ("above", "info"), [("New file `NOTICE`:", "text"), ("I also added a Procfile:", "")]
)
def test_a_new_file_that_a_sentence_names_is_asked_about(root, above, info):
    draft, _ = edit(root, "src/calc.py\n" + block(PAIR) + f"{above}\n" + block("web: x\n", info))
    assert "names no file" in draft.invalid


def test_a_method_without_its_class_replaces_only_one_with_the_same_first_line(root):
    text = "class A:\n    def f(self, x):\n        return 1\n\n\nclass B:\n    size = 2\n"
    fill(root, {"m.py": text})
    draft, _ = edit(root, "m.py\n" + block("    def f(self):\n        return 2\n"), files=["m.py"])
    assert draft.invalid and (root / "m.py").read_text() == text
    edit(root, "m.py\n" + block("    def f(self, x):\n        return 2\n"), files=["m.py"])
    assert (root / "m.py").read_text() == text.replace("1", "2")


@pytest.mark.parametrize("above", ["### Usage", "**Output**", "Traceback:", "**Check:**", "`add`"])
def test_a_heading_is_not_taken_for_a_path(root, above):
    draft, _ = edit(root, "src/calc.py\n" + block(PAIR) + f"{above}\n" + block("add(1, 2)\n", ""))
    assert (draft.invalid, (root / "src/calc.py").read_text()) == (None, MENDED)


def test_a_test_can_be_added_where_read_only_allows_it(root):
    added = "def test_zero():\n    assert add(0, 0) == 0\n"
    reply = "tests/test_it.py\n" + block(added) + "Create `tests/test_new.py`:\n" + block(added)
    FileEditor(ScriptedModel([reply]), Workspace(root))(BRIEF)
    assert (root / "tests/test_it.py").read_text() == f"{TEST}\n\n{added}"
    assert (root / "tests/test_new.py").read_text() == added


@pytest.mark.parametrize(
    "reply",
    [
        "DELETE old.py\nRENAME `src/calc.py` -> `lib/sums.py`\n\nlib/sums.py\n" + block(PAIR),
        block(
            "diff --git a/old.py b/old.py\ndeleted file mode 100644\n--- a/old.py\n+++ /dev/null\n"
            "@@ -1 +0,0 @@\n-x\ndiff --git a/src/calc.py b/lib/sums.py\nrename from src/calc.py\n"
            f"rename to lib/sums.py\n--- a/src/calc.py\n+++ b/lib/sums.py\n{HUNK}",
            "diff",
        ),
    ],
)
def test_files_are_deleted_and_renamed_with_their_mode(root, reply):
    fill(root, {"old.py": "x\n"})
    (root / "src/calc.py").chmod(0o755)
    edit(root, reply)
    assert contents(root)["lib/sums.py"] == (0o100755, MENDED.encode())
    assert not (root / "old.py").exists() and not (root / "src/calc.py").exists()


@pytest.mark.parametrize(
    ("reply", "why"),
    [
        ("The tests pass now.", "changed no file"),
        (f"src/calc.py\n```python\n{MENDED}", "not closed"),
        ("src/calc.py\n" + block("# your code here\n"), "neither the whole"),
        ("src/calc.py\n" + block(""), "neither the whole"),
        ("src/calc.py\n" + block(f"import os\n{ADD}"), "neither the whole"),
        ("src/calc.py\n" + block(f"{ADD}\n# ... the rest is unchanged\n"), "neither the whole"),
        ("src/calc.py\n" + block(MENDED.replace('"circle"', "(")), "neither the whole"),
        (
            "src/calc.py\n"
            + block(CALC.replace(CALC[CALC.index("def add") :].split("\n\n")[0], "")),
            "neither the whole",
        ),
        ("conf.yaml\n" + block("port: 8080\n"), "neither the whole"),
        ("src/calc.py\n" + block("def add(a, b):\n    ...\n"), "would be lost"),
        (block(pair("    return a - b", "    # as before\n    a = 1\n    b = 2")), "would be lost"),
        (block(DIFF.replace("return a + b", "# ..."), "diff"), "would be lost"),
        ("src/calc.py\n" + block(pair("return a * b", "")), "occur 0 times"),
        ("conf.yaml\n" + block(pair("on: 1", "on: 2")), "occur 2 times"),
        ("conf.yaml\n" + block("@@ -9 +9 @@\n-on: 1\n+on: 2\n", "diff"), "does not apply"),
        ("conf.yaml\n" + block("+user: me\n", "diff"), "does not apply"),
        ("src/calc.py\n" + block(PAIR.replace("<<<<<<<", "-------")), "malformed"),
        ("src/calc.py\n" + block(PAIR.replace("=======\n", "")), "malformed"),
        ("src/calc.py\n" + block(PAIR.replace(">>>>>>>", "=======\n>>>>>>>")), "malformed"),
        ("new.md\n```\nRun:\n```\nx\n```\nEnd.\n```", "longer fence"),
        ("You could use it in `main.py`:\n" + block("print(1)\n"), "names no file"),
        ("tests/test_it.py\n" + block(TEST.replace("3", "-1")), "may not be changed"),
        ("DELETE tests/test_it.py", "may not be changed"),
        ("DELETE src", "no file src"),
        ("RENAME src/calc.py -> conf.yaml", "already exists"),
        ("src/calc.py\n" + block(MENDED) + "db.local\n" + block("x\n"), "off limits"),
        ("../outside.py\n" + block("x\n"), "off limits"),
        (block("--- /dev/null\n+++ b/../outside.py\n@@ -0,0 +1 @@\n+x\n", "diff"), "off limits"),
        (".git/hooks/post.sh\n" + block("x\n"), "off limits"),
        (".env\n" + block("x\n"), "off limits"),
    ],
)
def test_a_reply_that_cannot_be_applied_changes_nothing_and_is_told_why(root, reply, why):
    fill(root, {"conf.yaml": "on: 1\nhost: here\non: 1\nport: 80\n"})
    before = contents(root.parent)
    draft, _ = edit(root, reply)
    assert why in draft.invalid and contents(root.parent) == before


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [
        ("m.js", "const a = 1, b = 2;\n", "const b = 3;\n"),
        ("m.go", "const (\n\tA = 1\n\tB = 2\n)\n", "const (\n\tB = 3\n)\n"),
        ("m.go", "func (a A) Len() int { return 1 }\n", "func (b B) Len() int { return 2 }\n"),
        ("M.java", "class M {\n  int a, b;\n}\n", "class M {\n  int b = 3;\n}\n"),
        ("M.java", "class M {\n  int n;\n  void f(int x) {}\n}\n", "  void f(char x) {}\n"),
        ("m.rs", "impl X for A {\n  fn f() {}\n}\n", "impl Y for A {\n  fn f() {}\n}\n"),
        ("m.py", "A = B = 1\n", "A = 2\n"),
        ("m.py", "A = 1; B = 1\n", "A = 2\n"),
        ("m.py", "@property\ndef x(self): return 1\n", "@x.setter\ndef x(self, v): self.v = v\n"),
    ],
)
def test_a_definition_does_not_replace_another_that_shares_its_name_or_line(root, path, old, new):
    others = {
        "js": "function z() {}\n",
        "go": "func Z() {}\n",
        "java": "class Z {}\n",
        "rs": "fn z() {}\n",
        "py": "def z(): return 0\n",
    }
    text = old + others[path.partition(".")[2]]
    fill(root, {path: text})
    draft, _ = edit(root, f"{path}\n" + block(new, ""), files=[path])
    assert "one clear place" in draft.invalid and (root / path).read_text() == text


@pytest.mark.parametrize(
    ("lost", "comment"),
    [
        ("    log(x)\n", "    # same as above\n"),
        ("    log(x)\n    save(x)\n", "    # keep the other lines\n"),
        ("# Copyright\n# Licence\n", "# ... header unchanged ...\n"),
    ],
)
def test_a_comment_does_not_stand_for_a_few_lines(root, lost, comment):
    text = "# Copyright\n# Licence\ndef f(x):\n    log(x)\n    save(x)\n    return x\n"
    fill(root, {"m.py": text})
    draft, _ = edit(root, "m.py\n" + block(text.replace(lost, comment)), files=["m.py"])
    assert "would be lost" in draft.invalid and (root / "m.py").read_text() == text


@pytest.mark.parametrize("after", ["", "class Z {}\n"])
def test_an_overload_that_a_block_leaves_out_is_kept(root, after):
    other = "  int f(char c) {\n    return 0;\n  }\n"
    text = f"class M {{\n  int f(int x) {{\n    return 1;\n  }}\n{other}}}\n"
    fill(root, {"M.java": text + after})
    reply = text.replace(other, "").replace("1", "2")
    edit(root, "M.java\n" + block(reply, ""), files=["M.java"])
    assert (root / "M.java").read_text() == text.replace("1", "2") + after
