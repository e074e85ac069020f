"""Build models, prices and sandboxes from the shared options."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from reflexion_graph.cli.terminal import agrees
from reflexion_graph.errors import InputError, unknown_name
from reflexion_graph.sandboxes import LocalSandbox, Sandbox
from reflexion_graph.types import Price

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

    from reflexion_graph.components.base import Actor


class Models:
    """The models that the options name. Nothing is downloaded or loaded before `start`."""

    def __init__(self, main: str, base_url: str | None, timeout: float | None) -> None:
        """`base_url` is the server of the main model, and of other models of its provider."""
        self._provider, self._base_url, self._timeout = main.partition(":")[0], base_url, timeout
        self._named: dict[str, BaseChatModel] = {}

    def named(self, name: str) -> "BaseChatModel":
        from reflexion_graph.models import resolve_model  # This takes seconds.

        if name not in self._named:
            base_url = self._base_url if name.partition(":")[0] == self._provider else None
            self._named[name] = resolve_model(name, base_url=base_url, timeout=self._timeout)
        return self._named[name]

    def actor(self, name: str, reflexicoder: str | None) -> "BaseChatModel | Actor":
        """Return the model itself, or wrap it as `--reflexicoder` asks."""
        if reflexicoder is None:
            return self.named(name)
        if reflexicoder not in (modes := ("multiple", "enforced", "single")):
            raise unknown_name("ReflexiCoder mode", reflexicoder, modes)
        from reflexion_graph.reflexicoder import ReflexiCoder

        if reflexicoder == "single":
            return ReflexiCoder(self.named(name), mode="single")
        return ReflexiCoder(self.named(name), enforce=reflexicoder == "enforced")

    def prices(self, quoted: Iterable[str] | None, owner: str | None) -> dict[str, Price]:
        """Read the `--price` options. A price that names no model is the price of `owner`."""
        prices = dict(map(_price, quoted or ()))
        if "" in prices:
            if owner is None:
                raise InputError("Say which model the price is for: --price MODEL=IN,OUT.")
            name = getattr(self.named(owner), "model_name", None) or owner.partition(":")[2]
            prices[name] = prices.pop("")
        return prices

    def start(self) -> None:
        """Download and load local models now, so that this does not count against `--seconds`."""
        for model in self._named.values():
            if callable(start := getattr(model, "start", None)):
                start()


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


def open_sandbox(name: str, *, workers: int | None = None, ask: bool = True) -> Sandbox:
    """Open the sandbox that `--sandbox` names. Running unconfined takes the user's consent.

    Without `ask` it opens sooner, and a machine that cannot confine is refused at the first run.
    """
    if name == "e2b":
        from reflexion_graph.sandboxes.e2b import E2BSandbox

        return E2BSandbox() if workers is None else E2BSandbox(workers=workers)
    if name == "process":
        return LocalSandbox(workers=workers, allow_unconfined=True, portable=True)
    if name != "local":
        raise unknown_name("sandbox", name, ("local", "process", "e2b"))
    if not ask or LocalSandbox.can_confine():
        return LocalSandbox(workers=workers)
    if not agrees(
        "Programs cannot be confined on this machine. Code that a model wrote could read and "
        "change your files, and use the network.\nRun it anyway?"
    ):
        raise InputError(
            "Programs cannot be confined on this machine. Run them in the cloud with --sandbox "
            "e2b, or here, with all your rights, with --sandbox process."
        )
    return LocalSandbox(workers=workers, allow_unconfined=True)
