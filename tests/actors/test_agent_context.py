"""A wrapped agent gets its own part of a run's context."""

from dataclasses import dataclass

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import dynamic_prompt
from langchain_core.runnables import RunnableLambda
from pydantic import BaseModel
from typing_extensions import TypedDict

from reflexion_graph import InputError, create_reflexion, from_agent
from reflexion_graph.testing import ScriptedModel
from tests.support.drivers import by_hand


@dataclass
class Fields:
    customer: str
    user_id: int


class Model(BaseModel, extra="forbid", strict=True):
    customer: str
    user_id: int


class Keys(TypedDict):
    customer: str
    user_id: int


def agent_for(schema, seen):
    @dynamic_prompt
    def note(request):
        seen.append(request.runtime.context)
        return "Be kind."

    model = ScriptedModel(lambda prompt: "Hello.")
    return create_agent(model, middleware=[note], context_schema=schema)


def never(task, draft):
    return False


@pytest.mark.parametrize("schema", [Fields, Model, Keys])
def test_the_agent_and_the_loop_each_take_their_own_keys(run, schema):
    seen, own = [], {"customer": "Ada", "user_id": 7}
    run(create_reflexion(agent_for(schema, seen), never), context={**own, "attempts": 2})
    assert seen == [schema(**own)] * 2


def by_hand_with_no_context_schema(agent):
    return by_hand(agent).copy({"context_schema": None})


@pytest.mark.parametrize("build", [create_reflexion, by_hand_with_no_context_schema])
@pytest.mark.parametrize("context", [Fields("Ada", 7), {"customer": "Ada", "user_id": 7}])
def test_the_context_that_the_agent_took_alone_works_unchanged(run, build, context):
    seen = []
    run(build(agent_for(Fields, seen)), context=context)
    assert seen == [Fields("Ada", 7)]


def test_a_key_that_nothing_would_read_is_refused(run):
    with pytest.raises(ValueError, match="customer"):
        run(create_reflexion(agent_for(Fields, [])), context={"costumer": "Ada"})
    fixed = from_agent(agent_for(Fields, []), context=Fields("Ada", 7))
    with pytest.raises(ValueError, match="customer"):
        run(create_reflexion(fixed), context={"customer": "Bo"})
    with pytest.raises(InputError, match="context"):
        from_agent(RunnableLambda(str), context=Fields("Ada", 7))
