"""What `bench` and `batch` share: the parts that their options name, and their progress."""

import os
import pkgutil
import sys
from typing import TYPE_CHECKING, Any, NamedTuple

from reflexion_graph._util.redaction import redact
from reflexion_graph.errors import InputError

if TYPE_CHECKING:
    from reflexion_graph.bench.schedule import Progress
    from reflexion_graph.bench.subject import BenchSubject


class Parts(NamedTuple):
    """Every part by its name, so that each worker on Ray can build its own."""

    models: list[str]
    reflector: str | None
    reflexicoder: str | None
    base_url: str | None
    timeout: float | None
    price: list[str] | None
    evaluator: str | None
    grader: str | None = None
    memory: str | None = None

    def factory(self, name: str) -> Any:
        """`name` is one of the models, or else an agent's."""
        from reflexion_graph.bench.subject import SubjectFactory

        return SubjectFactory(self._subject, name)

    def _subject(self, name: str) -> "BenchSubject":
        from reflexion_graph.bench.subject import BenchSubject
        from reflexion_graph.cli.factories import Models
        from reflexion_graph.memory import Lessons

        reflector, is_model = self.reflector, name in self.models
        models = Models(next(iter(self.models), reflector or ""), self.base_url, self.timeout)
        return BenchSubject(
            models.actor(name, self.reflexicoder) if is_model else imported(name),
            reflector=models.named(reflector) if reflector else None,
            prices=models.prices(self.price, name if is_model else reflector),
            evaluator=imported(self.evaluator) if self.evaluator else None,
            grader=imported(self.grader) if self.grader else None,
            memory=Lessons(self.memory) if self.memory else None,
        )


def imported(reference: str) -> Any:
    """Import `module:name`, from the current folder too. `path/file.py:name` also works."""
    module, _, name = reference.rpartition(":")
    folder = os.getcwd()
    if module.endswith(".py"):
        folder, module = os.path.split(os.path.abspath(module.removesuffix(".py")))
    if not all(part.isidentifier() for part in f"{module}.{name}".split(".")):
        raise InputError(f"Name your object as MODULE:NAME, such as app:agent, not {reference!r}.")
    if folder not in sys.path:
        sys.path.insert(0, folder)
    try:
        return pkgutil.resolve_name(f"{module}:{name}")
    except Exception as error:
        cause = redact(f"{type(error).__name__}: {error}")
        raise InputError(f"Cannot import {reference}. {cause}") from None


def status(now: "Progress") -> str:
    from reflexion_graph.bench.wording import amount, dollars

    parts = [f"{now.finished:,} of {now.planned:,} tasks", f"{amount(now.paid_tokens)} tokens"]
    parts += [dollars(now.paid_cost)] if now.paid_cost else []
    parts += [f"{now.draws:,} further draws"] if now.draws else []
    parts += [f"{now.outages:,} outages"] if now.outages else []
    return ", ".join(parts)
