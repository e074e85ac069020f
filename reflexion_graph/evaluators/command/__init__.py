"""Checking work in any language by running a shell command."""

from reflexion_graph.evaluators.command.evaluator import Command
from reflexion_graph.evaluators.command.tasks import CommandChecks

__all__ = ["Command", "CommandChecks"]
