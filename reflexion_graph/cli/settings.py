"""How a project is checked: its settings file, overruled by the command line."""

import json
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pydantic import field_validator

from reflexion_graph._util.records import Record
from reflexion_graph.cli.terminal import agrees
from reflexion_graph.errors import InputError, unknown_name
from reflexion_graph.files.errors import located
from reflexion_graph.files.writing import write_atomic
from reflexion_graph.sandboxes.runner.toolchains import passed_on
from reflexion_graph.workspace import Workspace

if TYPE_CHECKING:
    from reflexion_graph.evaluators.command import Command


class Settings(Record):
    """Each field has the name of its parameter in a subcommand."""

    run: list[str] = []
    setup: str | None = None
    ports: list[int] = []
    env: list[str] = []
    readable: list[Path] = []
    writable: list[Path] = []
    protect: list[str] = []
    editable: list[str] = []
    run_timeout: float | None = None

    @field_validator(
        "run", "ports", "env", "readable", "writable", "protect", "editable", mode="before"
    )
    @classmethod
    def _as_list(cls, value: Any) -> Any:
        if isinstance(value, dict):
            return [f"{name}={text}" for name, text in value.items()]
        return [value] if isinstance(value, str | int) else value

    @classmethod
    def of(cls, folder: Path, options: Mapping[str, Any], *, trust: bool = False) -> Self:
        """The folder's settings. Each one that is among the `options` given is replaced."""
        given = {
            key: options[key] for key in cls.model_fields if options.get(key) not in (None, ())
        }
        workspace = Workspace(folder)
        table = _read(file := workspace.path / "reflexion.toml")
        keys = {key.replace("_", "-"): key for key in cls.model_fields}
        with located(str(file)):
            if unknown := sorted(table.keys() - keys.keys()):
                raise unknown_name("setting", unknown[0], keys)
            own = cls.load({keys[k]: value for k, value in table.items() if keys[k] not in given})
        if not (own.run or given.get("run")):
            raise InputError("Name the command that must pass with --run, or in reflexion.toml.")
        own._approve(file, workspace.store / "trusted.json", trust=trust)
        paths = {
            key: [workspace.path / path.expanduser() for path in getattr(own, key)]
            for key in ("readable", "writable")
        }
        return cls.load(own.dump() | paths | given)

    def command(self, workspace: Workspace, **more: Any) -> "Command":
        """The evaluator. The workspace must have been given `protect`."""
        from reflexion_graph.evaluators.command import Command

        same = self.model_dump(include={"setup", "ports", "readable", "writable", "editable"})
        if self.run_timeout is not None:
            same["timeout"] = self.run_timeout
        return Command(self.run, workspace, env=dict(map(_variable, self.env)), **same, **more)

    def _approve(self, file: Path, approval: Path, *, trust: bool) -> None:
        """Anyone may have written the file, so it widens the sandbox only if the user agrees."""
        wider = self.replace(env=list(filter(_reaches_out, self.env))).compact()
        wider = {
            k: wider[k] for k in ("setup", "ports", "env", "readable", "writable") if k in wider
        }
        if not wider or (approval.exists() and approval.read_text() == json.dumps(wider)):
            return
        lines = "".join(f"\n  {key} = {json.dumps(value)}" for key, value in wider.items())
        asks = f"{file} lets the project's code reach outside the sandbox:{lines}\n"
        if not (trust or agrees(f"{asks}Allow that?")):
            raise InputError(f"{asks}To allow that from now on, pass --trust-settings once.")
        approval.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        write_atomic(approval, json.dumps(wider))


def _read(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig")) if file.is_file() else {}
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {file}: {error}.") from None


def _reaches_out(variable: str) -> bool:
    """Whether it takes the user's own value, or names folders that the command may then read."""
    name, equals, _ = variable.partition("=")
    return not equals or bool(passed_on({name: ""}))


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name or not (equals or name in os.environ):
        raise InputError(f"--env {text!r} should be NAME=VALUE, or a variable that is set.")
    return name, value if equals else os.environ[name]
