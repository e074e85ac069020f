"""Models, prices and sandboxes from the values of the shared options. Slow to import."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from reflexion_graph.cli.terminal import can_ask, note
from reflexion_graph.errors import InputError, unknown_name
from reflexion_graph.models import resolve_model
from reflexion_graph.sandboxes import LocalSandbox, Sandbox
from reflexion_graph.types import Price

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

    from reflexion_graph.components.base import Actor


@dataclass(frozen=True)
class Models:
    actor: "BaseChatModel"
    reflector: "BaseChatModel | None"
    prices: dict[str, Price]
    judge: "BaseChatModel | None" = None

    @classmethod
    def named(
        cls,
        model: str,
        *,
        reflector: str | None = None,
        judge: str | None = None,
        base_url: str | None = None,
        timeout: float | None = None,
        prices: Iterable[str] | None = None,
    ) -> Self:
        """Nothing is downloaded or started yet. The base URL is for the actor's provider alone."""
        quoted = dict(map(_price, prices or ()))
        actor = resolve_model(model, base_url=base_url, timeout=timeout)

        def other(name: str | None) -> "BaseChatModel | None":
            if name is None:
                return None
            same = name.partition(":")[0] == model.partition(":")[0]
            return resolve_model(name, base_url=base_url if same else None, timeout=timeout)

        own_name = getattr(actor, "model_name", None) or model.partition(":")[2]
        named = {name or own_name: price for name, price in quoted.items()}
        return cls(actor, other(reflector), named, other(judge))

    def acting(self, reflexicoder: str | None) -> "BaseChatModel | Actor":
        """The graph's actor: the model itself, or as `--reflexicoder` asks."""
        if reflexicoder is None:
            return self.actor
        if reflexicoder not in (modes := ("multiple", "enforced", "single")):
            raise unknown_name("ReflexiCoder mode", reflexicoder, modes)
        from reflexion_graph.reflexicoder import ReflexiCoder

        if reflexicoder == "single":
            return ReflexiCoder(self.actor, mode="single")
        return ReflexiCoder(self.actor, enforce=reflexicoder == "enforced")

    def start(self) -> None:
        """Download and load local models now, so that this does not count against `--seconds`."""
        for model in (self.actor, self.reflector, self.judge):
            if callable(start := getattr(model, "start", None)):
                start()


def prices_of(quoted: Iterable[str] | None) -> dict[str, Price]:
    """The prices of an agent's models. Each must name its model, since there is no --model."""
    prices = dict(map(_price, quoted or ()))
    if "" in prices:
        raise InputError("Say which of the agent's models the price is for: --price MODEL=IN,OUT.")
    return prices


def _price(text: str) -> tuple[str, Price]:
    name, _, rates = text.rpartition("=")
    try:
        read, written = (float(rate.strip().lstrip("$")) for rate in rates.split(","))
        if read + written < float("inf"):
            return name.strip(), Price(input=read, output=written)
    except ValueError:
        pass
    raise InputError(
        f"--price {text!r} should be the dollars per million input and output tokens, "
        "such as 0.15,0.60 or gpt-4o-mini=0.15,0.60."
    )


def open_sandbox(name: str, *, workers: int | None = None) -> Sandbox:
    """The sandbox that `--sandbox` names. Programs run unconfined only with the user's consent."""
    if name == "e2b":
        from reflexion_graph.sandboxes.e2b import E2BSandbox

        return E2BSandbox() if workers is None else E2BSandbox(workers=workers)
    if name == "process":
        return LocalSandbox(workers=workers, allow_unconfined=True, portable=True)
    if name != "local":
        raise unknown_name("sandbox", name, ("local", "process", "e2b"))
    if LocalSandbox.can_confine():
        return LocalSandbox(workers=workers)
    if not (can_ask() and _consents()):
        raise InputError(
            "Programs cannot be confined on this machine. Run them in the cloud with --sandbox "
            "e2b, or here, with all your rights, with --sandbox process."
        )
    return LocalSandbox(workers=workers, allow_unconfined=True)


def _consents() -> bool:
    note(
        "Programs cannot be confined on this machine. Code that a model wrote could read and "
        "change your files, and use the network."
    )
    print("Run it anyway? [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
