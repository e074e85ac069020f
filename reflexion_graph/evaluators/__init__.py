"""Evaluators: whatever turns a draft into a verdict."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from reflexion_graph.components import Evaluator
    from reflexion_graph.evaluators.answers import F1, ExactMatch
    from reflexion_graph.evaluators.chain import Chain
    from reflexion_graph.evaluators.command import Command, CommandChecks
    from reflexion_graph.evaluators.grounded import Grounded
    from reflexion_graph.evaluators.judge import Judge
    from reflexion_graph.evaluators.maths import MathAnswer
    from reflexion_graph.evaluators.numeric import NumberAnswer
    from reflexion_graph.evaluators.person import Person
    from reflexion_graph.evaluators.python_tests import PythonTests
    from reflexion_graph.evaluators.schema import Schema
    from reflexion_graph.evaluators.sql import SQL

# Names are imported on first use, so that one evaluator does not load what the others need.
_HOMES = {
    "Chain": "evaluators.chain",
    "Command": "evaluators.command",
    "CommandChecks": "evaluators.command",
    "Evaluator": "components",
    "ExactMatch": "evaluators.answers",
    "F1": "evaluators.answers",
    "Grounded": "evaluators.grounded",
    "Judge": "evaluators.judge",
    "MathAnswer": "evaluators.maths",
    "NumberAnswer": "evaluators.numeric",
    "Person": "evaluators.person",
    "PythonTests": "evaluators.python_tests",
    "SQL": "evaluators.sql",
    "Schema": "evaluators.schema",
}

__all__ = [
    "F1",
    "SQL",
    "Chain",
    "Command",
    "CommandChecks",
    "Evaluator",
    "ExactMatch",
    "Grounded",
    "Judge",
    "MathAnswer",
    "NumberAnswer",
    "Person",
    "PythonTests",
    "Schema",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"reflexion_graph.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
