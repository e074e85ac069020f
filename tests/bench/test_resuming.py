"""Results of a user's own code are reused only when the user says so, and are never lost."""

import random
import shutil
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langchain_core.rate_limiters import InMemoryRateLimiter
from langgraph.store.memory import InMemoryStore

from reflexion_graph import Budget, Command, InputError, Judge, Lessons, from_agent
from reflexion_graph.bench import bench, compare, load_results
from reflexion_graph.bench.resuming import describe
from reflexion_graph.evaluators import SQL, Chain
from reflexion_graph.models import resolve_model
from reflexion_graph.models.local import local_model
from reflexion_graph.models.served import ServedChatModel
from reflexion_graph.reflexicoder import ReflexiCoder
from reflexion_graph.strategies import STRATEGIES, Move, TreeSearch
from reflexion_graph.testing import ScriptedModel
from tests.support.bench import TASKS, Fates, exact, polite, says

HERE = Path(__file__).parent
TWO = Budget(attempts=2)


def interrupt(now):
    if now.finished:
        raise KeyboardInterrupt


def contents(folder):
    files = (path for path in folder.rglob("*.json*") if "earlier" not in path.parts[-4:-1])
    return {path.relative_to(folder): path.read_bytes() for path in files}


@pytest.fixture
def own(tmp_path):
    def own(agent=says, tasks=TASKS, **options):
        options = {"evaluator": polite, "grader": exact, "budget": TWO, **options}
        return bench(tasks, agent, out=tmp_path / "out", concurrency=1, **options)

    return own


@pytest.fixture
def ask(tmp_path):
    """Runs a plain model on questions, and returns the number of its calls."""

    def ask(**options):
        model = ScriptedModel(lambda prompt: "Answer: 1")
        tasks = [{"question": f"Is it {n}?", "answer": n} for n in range(2)]
        bench(tasks, model, out=tmp_path / "out", budget=TWO, **options)
        return len(model.prompts)

    return ask


class Notes:
    def recall(self, task):
        return []

    def remember(self, task, result):
        pass


def one_draft(tree):
    return [] if tree else [Move()]


PARTS = {
    "evaluator": lambda: {"evaluator": lambda task, draft: True},
    "grader": lambda: {"grader": lambda task, draft, expected: True},
    "reflector": lambda: {"reflector": lambda task, attempt: "Think."},
    "strategy": lambda: {"strategies": {"mine": one_draft}},
    "memory": lambda: {"memory": Notes()},
    "memory's writer": lambda: {"memory": Lessons(InMemoryStore(), writer=lambda t, f, p: "Do.")},
}


@pytest.mark.parametrize("part", PARTS)
def test_each_kind_of_own_code_runs_again_unless_the_user_resumes(ask, part, caplog):
    calls = ask(**PARTS[part]())
    assert ask(**PARTS[part](), resume=True) == 0
    assert ask(**PARTS[part]()) == calls > 0
    assert f"your own {part.split(chr(39))[0]}, which may have changed" in caplog.text


@pytest.mark.parametrize("memory", [False, True])
def test_a_plain_model_resumes_unasked(ask, memory, tmp_path):
    options = {"memory": Lessons(InMemoryStore())} if memory else {}
    assert (ask(**options) > 0, ask(**options)) == (True, 0)
    assert not (tmp_path / "out" / "earlier").exists()
    assert ask(**options, resume=False) > 0


def test_adding_a_strategy_of_ones_own_keeps_a_plain_models_results(ask):
    ask(strategies="once")
    assert ask(strategies={"mine": one_draft}) == 2  # one draft for each task


def test_the_earlier_results_are_kept_whole_and_can_be_compared(own, tmp_path):
    out, first = tmp_path / "out", own()
    saved = contents(out)
    (out / "notes.md").write_text("mine")
    assert own(grader=lambda *_: False).row().pass_at_1.value == 0
    own(tasks=TASKS[:1])
    assert load_results(out / "earlier" / "1") == first
    assert {name: (out / "earlier" / "1" / name).read_bytes() for name in saved} == saved
    assert len(compare(out / "earlier" / "1", out / "earlier" / "2").broken) == 4
    assert (load_results(out).finished, (out / "notes.md").read_text()) == (1, "mine")


@pytest.mark.parametrize("deleted", range(5))
def test_a_kill_while_results_are_set_aside_loses_none(own, tmp_path, monkeypatch, deleted):
    first, unlink, left = own(), Path.unlink, iter(range(deleted))

    def dying(path, **options):
        if next(left, None) is None:
            raise KeyboardInterrupt
        unlink(path, **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "unlink", dying)
        own()
    assert load_results(tmp_path / "out" / "earlier" / "1") == first
    assert own().finished == 4


def test_an_unfinished_run_is_neither_reused_nor_paid_for_again_unasked(own, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        own(progress=interrupt)
    before, seen = contents(tmp_path / "out"), []
    for options in ({}, {"version": "new"}):
        with pytest.raises(InputError, match=r"unfinished.*--resume.*--no-resume"):
            own(**options)
    assert contents(tmp_path / "out") == before
    assert own(resume=True, progress=lambda now: seen.append(now.finished)).finished == 4
    assert seen[0] == 1


def test_resuming_gives_no_version_to_results_that_were_made_without_one(own, tmp_path):
    own()
    assert own(resume=True, version="new").settings.version is None
    assert own(version="new").settings.version == "new"
    assert (tmp_path / "out" / "earlier" / "1").exists()


def test_resuming_still_refuses_what_is_known_to_differ(own):
    def judge(rubric):
        reply = '{"1": {"reason": "It does.", "verdict": "pass"}}'
        return Judge(ScriptedModel(lambda prompt: reply), rubric)

    own(evaluator=judge("Is polite."), version="a")
    for options, message in (
        ({"evaluator": judge("Is short.")}, "evaluator had another rubric"),
        ({"grader": lambda *_: True}, 'grader.type was "exact"'),
        ({"version": "b"}, 'version was "a", not "b"'),
        ({"tasks": TASKS[::-1]}, "other contents"),
    ):
        with pytest.raises(InputError, match=message):
            own(**{"evaluator": judge("Is polite."), **options}, resume=True)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_over_any_history_no_result_is_lost_or_reused_without_the_users_word(own, tmp_path, seed):
    rng, out, logs, label = random.Random(seed), tmp_path / "out", set(), None
    for step in range(12):
        resume, version = rng.choice([None, None, True, False]), rng.choice([None, "a", "b"])
        stop = interrupt if rng.random() < 0.3 else None
        try:
            marker = f"run-{step}."
            own(lambda _, m=marker: m, TASKS[:2], resume=resume, version=version, progress=stop)
        except InputError:
            continue
        except KeyboardInterrupt:
            pass
        now = (out / "tasks.jsonl").read_text().splitlines()
        if any(marker not in line for line in now):
            assert resume or (resume is None and version is not None and version == label)
        label = load_results(out).settings.version
        logs |= set(now)
        assert logs == {x for log in out.rglob("tasks.jsonl") for x in log.read_text().splitlines()}


@pytest.mark.parametrize("name", ["format-1", "format-2", "format-3"])
def test_a_stored_folder_opens(name):
    results = load_results(HERE / name)
    assert results.row().pass_at_1.value > results.row("once").pass_at_1.value


def test_a_folder_of_format_1_finishes_when_the_user_resumes(go, tmp_path):
    shutil.copytree(HERE / "half-finished-0.1.0", tmp_path / "out")
    fates, model = ["fixable", "easy", "fixable"], ScriptedModel(Fates())
    with pytest.raises(InputError, match=r"release 0\.1\.0.*--resume"):
        go(fates, model, budget=TWO)
    with pytest.raises(InputError, match=r"strategies\.reflexion\.type"):
        go(fates, model, budget=TWO, strategies={"reflexion": "tree"}, resume=True)
    assert go(fates, model, budget=TWO, resume=True).finished == 3
    assert not any("number 0" in prompt and "Why:" in prompt for prompt in model.prompts)


FUNCTIONS = [{"prompt": f"Say {n}.", "expected": lambda text: "please" in text} for n in range(2)]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("half-finished-2-own", {"tasks": TASKS}),
        ("half-finished-2-function", {"tasks": FUNCTIONS, "grader": lambda t, d, e: e(d.text)}),
    ],
)
def test_an_agents_folder_of_format_2_finishes_when_the_user_resumes(own, tmp_path, name, options):
    log = Path(shutil.copytree(HERE / name, tmp_path / "out"), "tasks.jsonl")
    paid = log.read_text()
    with pytest.raises(InputError, match="--resume"):
        own(**options)
    with pytest.raises(InputError, match="other contents"):
        own(**options | {"tasks": options["tasks"][::-1]}, resume=True)
    results = own(**options, resume=True)
    assert (results.finished, results.row().pass_at_1.value) == (len(options["tasks"]), 1)
    assert log.read_text().startswith(paid) and log.read_text().count("\n") == results.finished


def test_a_memorys_folder_of_format_2_resumes(own, tmp_path):
    log = Path(shutil.copytree(HERE / "format-2", tmp_path / "out"), "tasks.jsonl")
    paid = log.read_text()
    tasks = [{"prompt": f"Say word {n}.", "expected": f"word {n}"} for n in range(2)]
    assert own(tasks=tasks, memory=Lessons(InMemoryStore()), resume=True).finished == 1
    assert log.read_text() == paid


# A model is known by its settings, and everything else is marked as the user's own.


def served(**options):
    return ServedChatModel(**{"model": "m", "base_url": "http://127.0.0.1:1/v1", **options})


MAKERS = {
    "extra_body": lambda n: served(extra_body={"chat_template_kwargs": {"enable_thinking": n > 1}}),
    "penalty": lambda n: served(frequency_penalty=n / 10),
    "stop": lambda n: served(stop=["\n" * n]),
    "reasoning": lambda n: served(reasoning={"effort": str(n)}),
    "reflexicoder": lambda n: ReflexiCoder(served(seed=n)),
    "strategy": lambda n: TreeSearch(width=n),
    "rubric": lambda n: Chain(Judge(served(), [f"It has {n} parts."])),
}


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_a_description_changes_with_a_setting_and_with_nothing_else(make):
    one, same, other = (describe(make(n)) for n in (1, 1, 2))
    assert one == same != other


def test_a_local_models_thinking_and_weights_count(tmp_path):
    pytest.importorskip("xllamacpp")
    file, found = tmp_path / "m.gguf", []
    for weights, thinking in ((b"1", False), (None, False), (None, True), (b"22", False)):
        if weights:
            file.write_bytes(b"GGUF" + weights)
        found.append(describe(local_model(str(file), thinking=thinking)))
    assert found[2] != found[0] == found[1] != found[3]
    assert not found[0]["own"]


def test_keys_and_addresses_may_change():
    moved = served(base_url="http://127.0.0.1:2/v1", api_key="made-up", timeout=5, max_retries=9)
    assert describe(served()) == describe(moved)
    assert describe(served()) == describe(served(rate_limiter=InMemoryRateLimiter()))


@pytest.mark.parametrize("name", ["x-api-key", "Authorization", "auth"])
def test_a_key_in_a_request_leaves_no_digest(name):
    one, other = (
        describe(served(extra_body={name: key}, default_headers={name: key})) for key in "ab"
    )
    assert one == other


def test_a_key_from_the_environment_leaves_no_digest_under_any_name(monkeypatch):
    found = []
    for key in ("made-up-31415", "made-up-27182"):
        monkeypatch.setenv("GATEWAY_API_KEY", key)
        found.append(describe(served(extra_body={"pass": key})))
    assert found[0] == found[1]


def test_a_models_digests_are_those_that_format_2_stored():
    options = {"extra_body": {"chat_template_kwargs": {"enable_thinking": False}}, "stop": ["x"]}
    assert describe(served(temperature=0.3, **options))["digests"] == {
        "extra_body": "0616963ee472",
        "model": "3a0d83ffcb61",
        "model_name": "3a0d83ffcb61",
        "stop": "34e8f7b22b02",
        "temperature": "59d720a1ab8d",
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("provider", "package"),
    [(name, name) for name in ("openai", "anthropic", "deepseek", "google_genai", "ollama")]
    + [("openrouter", "openrouter"), ("vllm", "openai"), ("bedrock_converse", "aws")],
)
def test_a_providers_model_is_not_the_users_own(provider, package, monkeypatch):
    pytest.importorskip(f"langchain_{package}")
    for name in ("OPENAI", "ANTHROPIC", "DEEPSEEK", "GOOGLE", "OPENROUTER"):
        monkeypatch.setenv(f"{name}_API_KEY", "made-up")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "made-up")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    about = describe(resolve_model(f"{provider}:anthropic.m"))  # It is built, and never called.
    assert (about["own"], None in about["digests"].values()) == (False, False)


def test_our_strategies_are_not_the_users_own():
    parts = [*STRATEGIES.values(), TreeSearch(width=2), ReflexiCoder(served())]
    assert not any(describe(part)["own"] for part in parts)


class Wrapped(ServedChatModel):
    pass


class LooksInstalled(ServedChatModel):
    __module__ = "langchain_helpers_of_mine"


class Provided(ServedChatModel):
    __module__ = "langchain_openai.chat_models"

    eos_token: str | None = None
    knowledge_base: str | None = None
    routing_key: str | None = None


@pytest.mark.parametrize("name", ["eos_token", "knowledge_base", "routing_key"])
def test_an_option_that_is_named_like_a_key_is_neither_stored_nor_trusted(name):
    assert not describe(Provided(model="m"))["own"]
    one, other = (describe(Provided(model="m", **{name: value})) for value in "ab")
    assert one == other and one["own"]


class Wider(TreeSearch):
    pass


OWN = {
    "agent": lambda: from_agent(create_agent(served())),
    "model": lambda: Wrapped(model="m"),
    "model in a module named like a provider": lambda: LooksInstalled(model="m"),
    "model inside our actor": lambda: ReflexiCoder(Wrapped(model="m")),
    "option that may be a key": lambda: served(extra_body={"stop_token": "x"}),
    "header": lambda: served(default_headers={"anthropic-beta": "thinking"}),
    "strategy": Wider,
}


@pytest.mark.parametrize("make", OWN.values(), ids=OWN)
def test_what_settings_do_not_describe_is_the_users_own(make):
    assert describe(make())["own"]


def test_a_command_runs_the_users_code(tmp_path):
    assert describe(Command("sh check.sh", tmp_path))["own"]


@pytest.mark.parametrize("kind", ["text", "object"])
def test_a_databases_password_is_no_part_of_its_evaluator(kind):
    sqlalchemy = pytest.importorskip("sqlalchemy")
    as_url = str if kind == "text" else sqlalchemy.make_url
    first, rotated, other = (
        SQL(as_url(f"postgresql://ann:{rest}"))
        for rest in ("hunter22@127.0.0.1/shop", "hunter23@127.0.0.1/shop", "hunter22@127.0.0.1/hr")
    )
    assert describe(first) == describe(rotated)
    assert kind == "object" or describe(first) != describe(other)
    assert "hunter" not in repr([vars(first), describe(first)])
