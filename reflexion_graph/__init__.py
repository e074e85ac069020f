"""A LangGraph node set for agents that check and correct their own work."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from reflexion_graph.actors.agent import from_agent
    from reflexion_graph.actors.editor import FileEditor
    from reflexion_graph.errors import (
        ComponentError,
        ContextOverflow,
        EvaluatorError,
        InputError,
        ModelOutage,
        ModelRefusal,
        Outage,
        ReflexionError,
        SandboxOutage,
    )
    from reflexion_graph.evaluators.command import Command
    from reflexion_graph.evaluators.judge import Judge
    from reflexion_graph.evaluators.python_tests import PythonTests
    from reflexion_graph.graph import create_reflexion
    from reflexion_graph.memory.lessons import Lessons
    from reflexion_graph.middleware import ReflexionMiddleware
    from reflexion_graph.reflection import Reflection
    from reflexion_graph.sandboxes.e2b import E2BSandbox
    from reflexion_graph.sandboxes.local import LocalSandbox
    from reflexion_graph.types import Attempt, Brief, Budget, Draft, Price, Result, Task, Verdict
    from reflexion_graph.workspace import Workspace

# Names are imported on first use, so that the command starts without loading LangGraph.
_HOMES = {
    "Attempt": "types",
    "Brief": "types",
    "Budget": "types",
    "Command": "evaluators.command",
    "ComponentError": "errors",
    "ContextOverflow": "errors",
    "Draft": "types",
    "E2BSandbox": "sandboxes.e2b",
    "EvaluatorError": "errors",
    "FileEditor": "actors.editor",
    "InputError": "errors",
    "Judge": "evaluators.judge",
    "Lessons": "memory.lessons",
    "LocalSandbox": "sandboxes.local",
    "ModelOutage": "errors",
    "ModelRefusal": "errors",
    "Outage": "errors",
    "Price": "types",
    "PythonTests": "evaluators.python_tests",
    "Reflection": "reflection",
    "ReflexionError": "errors",
    "ReflexionMiddleware": "middleware",
    "Result": "types",
    "SandboxOutage": "errors",
    "Task": "types",
    "Verdict": "types",
    "Workspace": "workspace",
    "create_reflexion": "graph",
    "from_agent": "actors.agent",
}

__all__ = [
    "Attempt",
    "Brief",
    "Budget",
    "Command",
    "ComponentError",
    "ContextOverflow",
    "Draft",
    "E2BSandbox",
    "EvaluatorError",
    "FileEditor",
    "InputError",
    "Judge",
    "Lessons",
    "LocalSandbox",
    "ModelOutage",
    "ModelRefusal",
    "Outage",
    "Price",
    "PythonTests",
    "Reflection",
    "ReflexionError",
    "ReflexionMiddleware",
    "Result",
    "SandboxOutage",
    "Task",
    "Verdict",
    "Workspace",
    "create_reflexion",
    "from_agent",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
