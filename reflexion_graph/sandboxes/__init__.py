"""Places where programs and commands run."""

from reflexion_graph.sandboxes.base import Limits, Sandbox, runner_script
from reflexion_graph.sandboxes.commands import CommandJob, CommandReport, CommandRunner
from reflexion_graph.sandboxes.local import LocalSandbox
from reflexion_graph.sandboxes.runner.protocol import Job, Report

__all__ = [
    "CommandJob",
    "CommandReport",
    "CommandRunner",
    "Job",
    "Limits",
    "LocalSandbox",
    "Report",
    "Sandbox",
    "runner_script",
]
