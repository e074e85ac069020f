import pydoc

import pytest

import reflexion_graph
from reflexion_graph import Budget, InputError, ReflexionMiddleware, create_reflexion
from reflexion_graph.bench import bench

CALLS = [
    lambda **options: create_reflexion(repr, **options),
    lambda **options: ReflexionMiddleware(lambda task, draft: True, **options),
    lambda **options: bench(["A"], repr, out="unused", **options),
]


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"budget": 3}, "Write Budget(attempts=3)"),
        ({"max_attempts": 3}, "option 'max_attempts'. Choose from: "),
        ({"budget": {"max_attempts": 3}}, "Did you mean 'attempts'?"),
        ({"judge": len}, "option 'judge'."),
        ({"memroy": None}, "Did you mean 'memory'?"),
        ({"colour": 1}, "Choose from: "),
    ],
)
def test_a_near_miss_is_told_the_right_spelling(call, options, advice):
    with pytest.raises(InputError) as raised:
        call(**options)
    assert advice in str(raised.value)


def test_an_unknown_option_is_still_a_type_error():
    with pytest.raises(TypeError):
        CALLS[0](tries=2)
    with pytest.raises(ValueError, match="Did you mean 'attempts'"):
        Budget(max_attempts=3)


@pytest.mark.parametrize(
    "name", ["Task", "Attempt", "Verdict", "Budget", "Result", "Brief", "Draft"]
)
def test_help_opens_with_the_fields(name):
    kind = getattr(reflexion_graph, name)
    top = pydoc.render_doc(kind, renderer=pydoc.plaintext).partition("Method resolution")[0]
    assert all(field in top for field in kind.model_fields)
