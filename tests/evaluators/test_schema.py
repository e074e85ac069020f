import datetime
import json
from typing import Annotated, Any, Literal

import pytest
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FilePath,
    FutureDate,
    computed_field,
    create_model,
    field_serializer,
    model_validator,
)

from reflexion_graph import Draft, EvaluatorError, InputError, create_reflexion
from reflexion_graph.evaluators import Schema
from reflexion_graph.testing import ScriptedModel

GOOD = {"name": "Ada", "age": 36}
TEXT = json.dumps(GOOD)


class Author(BaseModel):
    name: str
    age: int = Field(ge=0)

    @model_validator(mode="after")
    def _named(self):
        if self.name == "Nobody":
            raise ValueError("give a real name")
        if self.name == "crash":
            raise KeyError("oops")
        return self


class Node(BaseModel):
    children: list["Node"] = []


def test_errors_are_fed_back_and_the_output_is_data(run):
    model = ScriptedModel(['{"name": "Ada", "age": -1}', f"Sure:\n```json\n{TEXT}\n```"])
    result = run(create_reflexion(model, Schema(Author), strategy="self-debug"))
    assert (result["output"], result["passed"]) == (GOOD, True)
    assert result["attempts"][1]["reply"].startswith("Sure:")
    assert '"required": ["name", "age"]' in model.prompts[0]
    assert "- age: Input should be greater than or equal to 0 (got -1)" in model.prompts[1]


@pytest.mark.parametrize(
    "output",
    [
        GOOD,
        Author(**GOOD),
        f'As [1] says, {{x}} is {TEXT}. See {{"page": 3}} and [2].',
        f'First {{"name": "Ada", "age": "?"}}, or rather {TEXT}',
        f'```\n{{"name": "Ada",\n```\nAgain:\n```\n{TEXT}\n```',
        f"{TEXT} fits {json.dumps(Author.model_json_schema())}",
    ],
)
def test_the_json_is_found(output):
    assert Schema(Author)("Write.", Draft(output=output)).passed


@pytest.mark.parametrize(
    "text",
    [
        "No.",
        "",
        '{"children": [{"children": []}, {"chi',
        "{'children': [{}]}",
        '{"children": [], "x": NaN}',
        '{"children": [], "x": "\\ud800"}',
        pytest.param("[" * 5000, id="deep"),
    ],
)
def test_broken_json_fails_and_no_part_of_it_passes(text):
    verdict = Schema(Node)("Write.", text)
    assert (verdict.passed, verdict.status) == (False, "no_json")


def test_the_score_rises_as_more_holds():
    drafts = ["[1]", '{"name": "Ada"}', '{"name": "Nobody", "age": 1}', TEXT]
    scores = [Schema(Author)("Write.", draft).score for draft in drafts]
    assert scores == pytest.approx([0, 1 / 3, 2 / 3, 1])


def test_strict_models_and_plain_types():
    class Event(BaseModel):
        model_config = ConfigDict(strict=True)
        day: datetime.date

    assert Schema(Event)("Write.", '{"day": "2020-01-31"}').passed
    assert Schema(list[Author])("Write.", f"Here: [{TEXT}]").passed
    assert Schema(str)("Write.", '"42"').passed
    assert "and 5 more" in Schema(list[int])("Write.", json.dumps(["a"] * 15)).feedback


def test_a_validator_that_crashes_is_not_a_low_score(run):
    with pytest.raises(EvaluatorError, match="KeyError"):
        run(create_reflexion(lambda brief: '{"name": "crash", "age": 1}', Schema(Author)))


@pytest.mark.parametrize("model", [{"type": "object"}, "Author", None, Author(**GOOD), Exception])
def test_what_is_no_model_is_refused(model):
    with pytest.raises(InputError, match="pydantic model"):
        Schema(model)


class Plain(BaseModel):
    type: Literal["a", "b"]
    tags: list[str] = Field(default_factory=list, max_length=3)
    child: "Plain | None" = None


class WithHook(BaseModel):
    def model_post_init(self, context):
        pass


@pytest.mark.parametrize(
    ("model", "deterministic"),
    [
        (Plain, True),
        (dict[str, list[datetime.date]], True),
        (list[WithHook], False),
        (create_model("Checked", metadata=(Annotated[int, AfterValidator(abs)], ...)), False),
        (FilePath, False),
        (FutureDate, False),
    ],
)
def test_it_is_deterministic_only_if_no_validator_could_look_outside(model, deterministic):
    assert Schema(model).deterministic is deterministic


@pytest.mark.parametrize(
    ("reply", "output"),
    [
        ("```json\n[2, 3, 5]\n```\nThese are the primes, as in [1].", [2, 3, 5]),
        ("[2, 3, 5]\n\nThe next ones are [7, 11].", [2, 3, 5]),
        ("The primes are [2, 3, 5] (Euclid [1], and xs[0]).\n[1] Elements", [2, 3, 5]),
        ("```json\n[2]\n```\n```python\nprint(\n[7]\n)\n```", [2]),
        ("The list is [7].", [7]),
        ("I cannot tell, as [1] explains.", None),
        ("No idea. Sources: [1, 2]", None),
        ("- [ ] find them", None),
        ('```json\n["two"]\n```\nOne example is [1].', None),
        ("```json\n[2, 3,\n```\nOne example is [1].", None),
        ('```json\n{"primes": 2}\n```\nOne example is [1].', None),
    ],
)
def test_the_answer_is_judged_and_never_a_citation_beside_it(run, reply, output):
    result = run(create_reflexion(lambda brief: reply, Schema(list[int]), strategy="once"))
    assert (result["output"] if result["passed"] else None) == output


class Aliased(BaseModel):
    grams: int = Field(validation_alias="weight")


class Computed(BaseModel, extra="forbid"):
    weight: int

    @computed_field
    def double(self) -> int:
        return 2 * self.weight


class Excluded(BaseModel):
    weight: int = Field(exclude=True)


class Transformed(BaseModel):
    weight: Annotated[int, Field(lt=10), AfterValidator(lambda kilos: kilos * 1000)]


@pytest.mark.parametrize("model", [Aliased, Computed, Excluded])
def test_an_instance_passes_although_its_dump_is_not_valid_input(run, model):
    instance = model(weight=2)
    assert run(create_reflexion(lambda brief: Draft(output=instance), Schema(model)))["passed"]
    assert Schema(list[model])("Write.", Draft(output=[instance])).passed
    assert not Schema(model)("Write.", Draft(output=instance).replace(output={})).passed
    assert not Schema(Author)("Write.", Draft(output=instance)).passed


def test_a_plain_instance_that_was_changed_is_validated_again():
    instance = Plain(type="a")
    instance.tags += ["too", "many", "tags", "here"]
    assert not Schema(Plain)("Write.", Draft(output=instance)).passed


class Dated(BaseModel):
    day: datetime.date

    @field_serializer("day")
    def _day(self, day):
        return f"{day:%d/%m/%Y}"


class Tagged(BaseModel):
    tags: Annotated[list[str], BeforeValidator(lambda text: text.split(","))]


@pytest.mark.parametrize(
    "instance", [Transformed(weight=2), Dated(day="2020-01-31"), Tagged(tags="a,b")]
)
def test_an_instance_that_cannot_be_validated_again_is_neither_passed_nor_revised(instance):
    verdict = Schema(type(instance))("Write.", Draft(output=instance))
    assert (verdict.passed, verdict.settled) == (None, True)
    assert "could not be validated again" in verdict.feedback


class Shelf(BaseModel):
    authors: list[Author] = Field(alias="writers")


@pytest.mark.filterwarnings("ignore:Pydantic serializer")
@pytest.mark.parametrize(
    "instance",
    [
        Author.model_construct(name="Ada", age=-1),
        Author.model_construct(name="Ada"),
        Author(**GOOD).model_copy(update={"name": "Nobody"}),
        Aliased(weight=2).model_copy(update={"grams": "heavy"}),
        Computed.model_construct(weight="x"),
        Shelf(writers=[GOOD]).model_copy(
            update={"authors": [Author.model_construct(name="A", age=-1)]}
        ),
    ],
)
def test_an_invalid_instance_fails_whatever_validators_and_aliases_its_model_has(instance):
    assert Schema(type(instance))("Write.", Draft(output=instance)).passed is False
    assert Schema(list[type(instance)])("Write.", Draft(output=[instance])).passed is False


class Book(BaseModel):
    title: str | None = None
    type: str | None = None


class Loan(BaseModel):
    book: Book | None = None


class Feature(BaseModel):
    type: str
    properties: dict[str, Any] = {}


BOOK = Book.model_json_schema()


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (Book, BOOK),
        (Book, {"title": "Book", "type": "object", "properties": {"title": "Dune"}}),
        (Book, {"result": {"title": "Dune"}}),
        (list[Book], [BOOK]),
        (list[Book], [{"name": "Dune"}]),
        (Loan, {"book": BOOK}),
        (Node, Node.model_json_schema()),
        (Feature, Feature.model_json_schema()),
        (dict[str, Any], {"additionalProperties": True, "type": "object"}),
    ],
)
def test_the_schema_or_json_with_none_of_its_fields_is_no_answer(model, data):
    for output in (data, f"Here:\n```json\n{json.dumps(data, indent=1)}\n```"):
        verdict = Schema(model)("Write.", Draft(output=output))
        assert verdict.passed is False and "repeats the schema" in verdict.feedback


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (Book, {}),
        (Book, {"title": "Book", "type": "object"}),
        (Book, {"title": "<think>```", "pages": 412}),
        (Feature, {"type": "Feature", "properties": {"type": "park"}}),
        (dict[str, Any], {"type": "object", "properties": {"a": {"type": "string"}}}),
    ],
)
def test_data_that_only_resembles_a_schema_passes(model, data):
    check = Schema(model)
    assert check.extract(None, Draft(output=f"It is {json.dumps(data)}.")).output == data
    assert check("Write.", Draft(output=data)).passed


@pytest.mark.parametrize(
    "reply",
    [
        f'<think>\n```json\n{{"name": "Bo", "age": 1}}\n```\n</think>It is {TEXT}',
        f'```json\n{TEXT}\n```\nThe previous JSON was:\n```json\n{{"name": "Bo", "age": 1}}\n```',
    ],
)
def test_json_that_the_reply_discards_is_not_the_answer(reply):
    assert Schema(Author).extract(None, Draft(output=reply)).output == GOOD
