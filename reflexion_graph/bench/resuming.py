"""Whether a folder may be resumed with the settings of this run."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from reflexion_graph.bench.folder import Folder
from reflexion_graph.bench.prompt_use import inferred_use
from reflexion_graph.bench.records import FinishedTask, LearnedTask, Settings, digest
from reflexion_graph.errors import InputError
from reflexion_graph.prompts import default_prompts


def check_resumable(
    folder: Folder, settings: Settings, replacements: Mapping[str, str]
) -> dict[str, str]:
    """Refuse settings that would mix two benchmarks. Returns the prompts that the folder used."""
    earlier = folder.settings()
    if not any(next(folder.read(kind), None) for kind in (FinishedTask, LearnedTask)):
        return {}  # there is nothing to mix with, as after a first run with a mistake in it
    old, new = earlier.dump(), settings.dump()
    if old["strategies"].keys() <= new["strategies"].keys() and earlier.learn == 0:
        new["strategies"] = {name: new["strategies"][name] for name in old["strategies"]}
    changes = []
    if old["digest"] != new["digest"]:
        changes.append(f"its data set, {old['dataset']}, had other contents")
    elif old["tasks"] > new["tasks"]:
        changes.append(f"it has {old['tasks']} tasks, and the limit may only be raised")
    for key in Settings.model_fields:
        if key not in ("format", "dataset", "digest", "tasks", "prompts"):
            changes += _changes(key, old[key], new[key])
    used = folder.used_prompts()
    if used is None:
        kinds = {line.kind for line in folder.read(FinishedTask)}
        used = inferred_use(earlier, kinds, default_prompts(), replacements)
    if used is None:
        changes.append("it replaced some prompts with other text")
    now = {name: digest([text]) for name, text in {**default_prompts(), **replacements}.items()}
    changes += [
        f"it used another text of the prompt {name!r}"
        for name, then in sorted((used or {}).items())
        if now.get(name) != then
    ]
    if changes or used is None:
        raise InputError(
            f"{folder.path} was made with other settings: {'; '.join(changes)}. "
            "Resume with those, or name another folder."
        )
    return used


def _changes(name: str, old: Any, new: Any) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        if "type" in old and "type" in new:
            yield from _component_changes(name, old, new)
            return
        if old.keys() == new.keys():
            for key in old:
                yield from _changes(f"{name}.{key}", old[key], new[key])
            return
        old, new = list(old), list(new)
    if old != new:
        old, new = (each["type"] if isinstance(each, dict) else each for each in (old, new))
        yield f"{name} was {json.dumps(old)}, not {json.dumps(new)}"


def _component_changes(name: str, old: dict[str, Any], new: dict[str, Any]) -> Iterator[str]:
    plain = [key for key in old | new if key != "digests" and old.get(key) != new.get(key)]
    for key in plain:
        yield f"{name}.{key} was {json.dumps(old.get(key))}, not {json.dumps(new.get(key))}"
    then, now = old.get("digests"), new["digests"]
    if then is not None and not plain:  # format 1 has none
        others = [key for key in then | now if then.get(key) != now.get(key)]
        yield from (f"{name} had another {key}" for key in others)
