"""Finding the code that the failing tests ran."""

from reflexion_graph.components.base import Lead
from reflexion_graph.sandboxes.commands import CommandJob, CommandRunner


async def leads(sandbox: CommandRunner, job: CommandJob) -> list[Lead]:
    return []
