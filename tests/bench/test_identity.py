"""A folder is never resumed with another component, and always with the same one."""

from functools import partial
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool

from reflexion_graph import Budget, InputError, Judge, ReflexionMiddleware, from_agent
from reflexion_graph.bench import bench, load_results
from reflexion_graph.bench.identity import describe
from reflexion_graph.evaluators import SQL, Chain
from reflexion_graph.models.local import local_model
from reflexion_graph.models.served import ServedChatModel
from reflexion_graph.testing import ScriptedModel
from tests.support.bench import Fates, lines


def served(**options):
    return ServedChatModel(**{"model": "m", "base_url": "http://127.0.0.1:1/v1", **options})


def closing(value):
    return lambda brief: value


def adder(step):
    @tool
    def add(number: int) -> int:
        """Add."""
        return number + step

    return add


def agent(model=None, tools=(), **options):
    return from_agent(create_agent(model or served(), tools, **options))


class Greeter:
    def __init__(self, word):
        self.word, self.calls, self.log = word, 0, []

    def __call__(self, brief):
        self.calls += 1
        self.log.append(brief)
        return self.word


MAKERS = {
    "extra_body": lambda n: served(extra_body={"chat_template_kwargs": {"enable_thinking": n > 1}}),
    "penalty": lambda n: served(frequency_penalty=n / 10),
    "stop": lambda n: served(stop=["\n" * n]),
    "reasoning": lambda n: served(reasoning={"effort": str(n)}),
    "bound": lambda n: served().bind(seed=n),
    "code": lambda n: (lambda b: "one") if n == 1 else (lambda b: "two"),
    "closure": closing,
    "config": lambda n: closing({"prompt": "p" * n}),
    "partial": lambda n: partial(closing, value=n),
    "object": Greeter,
    "system prompt": lambda n: agent(system_prompt=f"Be {n}."),
    "agent's model": lambda n: agent(served(temperature=n / 10)),
    "tool": lambda n: agent(tools=[adder(n)]),
    "middleware": lambda n: agent(
        middleware=[ReflexionMiddleware(lambda t, d: True, budget=Budget(attempts=n))]
    ),
    "rubric": lambda n: Chain(Judge(served(), [f"It has {n} parts."])),
}


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_a_description_changes_with_a_setting_and_with_nothing_else(make):
    one, same, other = (describe({"part": make(n)}) for n in (1, 1, 2))
    assert one == same != other


def test_a_local_models_thinking_and_weights_count(tmp_path):
    pytest.importorskip("xllamacpp")
    file, found = tmp_path / "m.gguf", []
    for weights, thinking in ((b"1", False), (None, False), (None, True), (b"22", False)):
        if weights:
            file.write_bytes(b"GGUF" + weights)
        found.append(describe({"model": local_model(str(file), thinking=thinking)}))
    assert found[2] != found[0] == found[1] != found[3]


def test_keys_addresses_and_state_may_change():
    moved = served(base_url="http://127.0.0.1:2/v1", api_key="made-up", timeout=5, max_retries=9)
    assert describe({"m": served()}) == describe({"m": moved})
    sent, greeter = [], Greeter("hi")
    parts = {"grader": lambda: len(sent), "actor": lambda: sent.append(1), "object": greeter}
    before = describe(parts)
    parts["actor"](), greeter("brief")
    assert describe(parts) == before


@pytest.mark.parametrize("kind", ["text", "object"])
def test_a_databases_password_is_no_part_of_its_evaluator(kind):
    sqlalchemy = pytest.importorskip("sqlalchemy")
    as_url = str if kind == "text" else sqlalchemy.make_url
    first, rotated, other = (
        SQL(as_url(f"postgresql://ann:{rest}"))
        for rest in ("hunter22@127.0.0.1/shop", "hunter23@127.0.0.1/shop", "hunter22@127.0.0.1/hr")
    )
    assert describe({"e": first}) == describe({"e": rotated}) != describe({"e": other})
    assert "hunter" not in repr(vars(first))


@pytest.mark.parametrize("part", ["models", "evaluator", "grader", "reflector"])
def test_the_refusal_names_the_part(tmp_path, part):
    def go(changed):
        parts = {"models": lambda brief: "text", "reflector": lambda *_: "text"}
        parts |= {"evaluator": lambda *_: True, "grader": lambda *_: True}
        parts[part] = partial(lambda same, _, *rest: same(*rest), parts[part], changed)
        return bench([{"prompt": "A", "expected": 1}], out=tmp_path, **parts)

    assert go(1) == go(1)
    with pytest.raises(
        InputError, match=f"{part.replace('models', 'actor')} had another (function|arguments)"
    ):
        go(2)


@pytest.mark.parametrize("name", ["format-1", "format-2"])
def test_a_stored_folder_opens(name):
    results = load_results(Path(__file__).with_name(name))
    assert results.row().pass_at_1.value > results.row("once").pass_at_1.value


def test_the_first_releases_reflexion_is_run_again_where_it_differed(go, tmp_path):
    fates, file = ["hopeless", "fixable", "easy"], tmp_path / "out" / "tasks.jsonl"
    go(fates, limit=2, concurrency=1)
    file.write_text(file.read_text().replace(',"format":2', ""))
    go(fates, ScriptedModel([]), limit=2)
    go(fates, ScriptedModel(Fates()), concurrency=1)
    assert [line["task_id"] for line in lines(file)] == ["t0", "t1", "t0", "t2"]
    assert (
        lines(file)[2]["runs"]["resample"]["result"] == lines(file)[0]["runs"]["resample"]["result"]
    )
