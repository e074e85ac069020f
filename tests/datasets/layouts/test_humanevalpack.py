import json
import shutil

import pytest

from reflexion_graph import InputError, create_reflexion
from reflexion_graph.datasets import grade, load_dataset, loop_parts, missing_libraries, score
from reflexion_graph.testing import ScriptedModel

# A program, its stub, its tests, and the end of a body. Each stub lacks an import that is used.
LANGUAGES = {
    "Python": ("sh", "def twice(x):\n", "assert twice({}) == {}\n", "    return x {} 2\n"),
    "JavaScript": (
        "node",
        "const twice = (x) => {\n",
        "console.assert(twice({}) === {})\n",
        "  return x {} 2\n}}\n",
    ),
    "CPP": (
        "g++",
        "using namespace std;\nint twice(int x){\n",
        "#include<assert.h>\nint main(){{ assert(twice({}) == {}); }}\n",
        "  return set<int>{{x {} 2}}.count(x * 2) * x * 2;\n}}\nint main(){{}}\n",
    ),
    "Java": (
        "javac",
        "public class Solution {\n  public int twice(int x) {\n",
        "public class Main {{ public static void main(String[] args) {{\n"
        "if (new Solution().twice({}) != {}) throw new AssertionError(); }} }}",
        "    return List.of(x {} 2).get(0);\n  }}\n}}\n",
    ),
    "Go": (
        "go",
        'import (\n    "sort"\n)\n// Twice x.\nfunc Twice(x int) int {\n',
        "func TestTwice(t *testing.T) {{ assert := assert.New(t); assert.Equal(Twice({}), {}) }}",
        "    return int(math.Abs(float64(x {} 2)))\n}}\n",
    ),
    "Rust": (
        "rustc",
        "fn main(){}\nuse rand::Rng;\nuse md5;\nfn twice(x: i32) -> i32 {\n",
        "mod tests {{ use super::*; #[test] fn t() {{ assert_eq!(twice({}), {}); }} }}",
        "    max(x {} 2, 0)\n}}\n",
    ),
}


def pack(tmp_path, language, **changes):
    program, stub, test, body = LANGUAGES[language]
    if not shutil.which(program):
        pytest.skip(f"needs {program}")
    row = {
        "task_id": f"{language}/0",
        "prompt": stub,
        "declaration": stub,
        "entry_point": "twice",
        "example_test": test.format(2, 4),
        "test": test.format(31337, 62674),
        "buggy_solution": body.format("+"),
    }
    (path := tmp_path / "pack.jsonl").write_text(json.dumps(row | changes))
    return path, stub, body.format("*"), body.format("+")


@pytest.mark.slow
@pytest.mark.parametrize("language", LANGUAGES)
def test_each_language_in_both_modes(tmp_path, language):
    path, stub, right, wrong = pack(tmp_path, language)
    (write,), (fix,) = load_dataset(path), load_dataset(f"{path}:fix")
    assert write.held_out and "31337" not in write.task.model_dump_json()
    assert not fix.held_out and "31337" in fix.task.prompt and wrong in fix.task.prompt
    assert grade(fix, f"Fixed:\n```\n{stub}{right}```").passed
    sample = {"task_id": write.task_id, "completion": wrong}
    (failed,) = score([write], [sample]).grades
    assert failed.passed is False and "compil" not in failed.feedback


@pytest.mark.slow
@pytest.mark.parametrize("oracle", [False, True])
def test_the_loop_runs_the_examples_and_never_sees_the_tests(tmp_path, oracle):
    path, stub, right, wrong = pack(tmp_path, "JavaScript")
    (problem,) = load_dataset(path)
    model = ScriptedModel([f"{stub}return 0 }}", stub + wrong, stub + right])
    parts = loop_parts(problem, model, oracle=oracle)
    graph = create_reflexion(parts.actor, parts.evaluator, strategy="self-debug")
    result = graph.invoke({"task": problem.task})["result"]
    assert "console.assert(twice(2) === 4)" in model.prompts[1]
    assert "31337" not in repr([model.prompts, result])
    assert result["passed"] and grade(problem, result["output"]).passed is oracle


@pytest.mark.slow
def test_only_the_published_tests_grade_and_they_must_finish(tmp_path):
    path, stub, right, wrong = pack(tmp_path, "JavaScript", example_test="console.assert(false)")
    (problem,) = load_dataset(path)
    assert grade(problem, stub + right).passed
    assert grade(problem, f"{stub}{wrong}process['ex' + 'it']()").passed is False
    assert grade(problem, "require('no-such-package')").status == "missing_library"


@pytest.mark.slow
def test_a_missing_library_is_known_before_any_attempt(tmp_path):
    path, stub, right, _ = pack(tmp_path, "JavaScript")
    problem = load_dataset(path)[0].replace(probes={"here": "true", "gone": "false"})
    assert missing_libraries(problem) == ["gone"]
    assert grade(problem, stub + right).passed is None


def test_a_declaration_that_runs_on_into_its_body_is_cut(tmp_path):
    stub = LANGUAGES["CPP"][1]
    path, *_ = pack(tmp_path, "CPP", declaration=f"{stub}  for (;;)\n  {{\n")
    assert load_dataset(f"{path}:fix")[0].stub == stub


def test_fix_is_refused_for_another_data_set(tmp_path):
    (path := tmp_path / "own.jsonl").write_text('{"prompt": "Write it."}')
    with pytest.raises(InputError, match=":fix is for HumanEvalPack"):
        load_dataset(f"{path}:fix")


@pytest.mark.slow
@pytest.mark.parametrize(("name", "needing"), [("python", 0), ("js", 0), ("cpp", 3)])
def test_the_published_files_load_in_both_modes(shared_data, name, needing):
    for mode in ("", ":fix"):
        problems = load_dataset(f"{shared_data}/tasks/humanevalpack/{name}.jsonl.gz{mode}")
        assert len(problems) == 164
        assert sum(bool(problem.probes) for problem in problems) == needing
        assert all(bool(problem.commands) == (name != "python") for problem in problems)
