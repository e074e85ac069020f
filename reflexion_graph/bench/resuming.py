"""Decide whether a run may reuse the results that its folder holds."""

import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from reflexion_graph.bench.folder import Folder
from reflexion_graph.bench.identity import CONNECTION, MODEL_SETTINGS, is_json
from reflexion_graph.bench.records import FinishedTask, LearnedTask, Settings, digest
from reflexion_graph.bench.schedule import wanted_draws
from reflexion_graph.bench.tally import Tally
from reflexion_graph.datasets import Problem
from reflexion_graph.errors import InputError
from reflexion_graph.prompts import default_prompts

_log = logging.getLogger(__name__)

_RESUME = "add --resume (in Python, resume=True)"
_AFRESH = "add --no-resume (resume=False)"


def resume_or_set_aside(
    folder: Folder,
    settings: Settings,
    problems: Sequence[Problem],
    replacements: Mapping[str, str],
    resume: bool | None,
) -> Settings:
    """Accept a locked folder's results, move them aside, or refuse. Return the settings to use."""
    has_results = any(next(folder.read(kind), None) for kind in (FinishedTask, LearnedTask))
    if not folder.has_settings() or not (has_results or resume is False):
        return settings  # there is nothing to reuse, as after a first run with a mistake in it
    earlier = folder.settings()
    if reason := _reason_to_start_afresh(folder, earlier, settings, resume):
        kept = folder.set_aside()
        _log.warning("%s Every task runs again. The earlier results are now in %s.", reason, kept)
        if earlier.learn:
            _log.warning("A memory keeps what it learned before. For a fair test, give a new one.")
        return settings
    changes = list(_changed_settings(folder, earlier, settings, problems))
    changes += _changed_prompts(folder, earlier, settings, replacements, bool(resume))
    if changes:
        raise InputError(
            f"{folder.path} was made with other settings: {'; '.join(changes)}. "
            f"Resume with those. To start again, name another folder or {_AFRESH}."
        )
    # Results of the user's own code keep the version that they were made under, even if none.
    keeps_version = earlier.version or _own_roles(earlier, settings)
    return settings.replace(version=earlier.version) if keeps_version else settings


def _own_roles(earlier: Settings, settings: Settings) -> list[str]:
    """List the roles whose saved results came from the user's code. An added part has none."""
    in_both = earlier.parts().keys() & settings.parts().keys()
    own = (*earlier.own_parts(), *settings.own_parts())
    return list(dict.fromkeys(role for role, name in own if (role, name) in in_both))


def _reason_to_start_afresh(
    folder: Folder, earlier: Settings, settings: Settings, resume: bool | None
) -> str | None:
    if resume is not None:
        return None if resume else "You asked not to resume."
    if settings.version and earlier.version:
        same = settings.version == earlier.version
        return None if same else f"The version was {earlier.version!r}."
    if not (own := _own_roles(earlier, settings)):
        return None
    doubt = f"{folder.path} holds results of your own {', '.join(own)}, which may have changed."
    tally = Tally.of(folder)
    if tally.finished(earlier.strategies) < earlier.planned or wanted_draws(tally, earlier):
        raise InputError(
            f"{doubt} That run is unfinished. If nothing has changed, {_RESUME} to finish it. "
            f"To start again, {_AFRESH}: the earlier results are kept."
        )
    return f"{doubt} Neither --resume nor the same --version says otherwise."


def _changed_settings(
    folder: Folder, earlier: Settings, settings: Settings, problems: Sequence[Problem]
) -> Iterator[str]:
    old, new = earlier.dump(), settings.dump()
    if old["strategies"].keys() <= new["strategies"].keys() and earlier.learn == 0:
        new["strategies"] = {name: new["strategies"][name] for name in old["strategies"]}
    if not (earlier.version and settings.version):
        new["version"] = old["version"]
    if old["digest"] != new["digest"] and not _same_tasks_in_format_2(folder, problems):
        yield f"its data set, {old['dataset']}, had other contents"
    elif old["tasks"] > new["tasks"]:
        yield f"it has {old['tasks']} tasks, and the limit may only be raised"
    for key in Settings.model_fields:
        if key not in ("format", "dataset", "digest", "tasks", "prompts"):
            yield from _changes(key, old[key], new[key])


def _same_tasks_in_format_2(folder: Folder, problems: Sequence[Problem]) -> bool:
    """Format 2 digested the bytecode of expected objects, so only their prompts can be compared."""
    if folder.settings().format > 2 or all(is_json(each.expected) for each in problems):
        return False
    given = {(each.task_id, each.task.prompt) for each in problems}
    return all((line.task_id, line.prompt) in given for line in folder.tasks())


def _changed_prompts(
    folder: Folder,
    earlier: Settings,
    settings: Settings,
    replacements: Mapping[str, str],
    resume: bool,
) -> list[str]:
    """A user who asks to resume accepts that an upgrade has reworded our own templates."""
    used, templates = folder.used_prompts(), {**default_prompts(), **replacements}
    changed = [name for name, then in used.items() if digest([templates.get(name)]) != then]
    ours = [repr(name) for name in changed if name not in replacements]
    doubt = ours and f"used another text of the prompt {', '.join(ours)}"
    if earlier.format == 1 and not used and earlier.prompts != settings.prompts:
        doubt = "was made by release 0.1.0, whose prompts and methods may differ"
    if doubt and not resume:
        raise InputError(f"{folder.path} {doubt}. To go on with today's anyway, {_RESUME}.")
    if doubt:
        _log.warning("%s %s. The remaining tasks run with today's.", folder.path, doubt)
    return [
        f"it used another text of the prompt {name!r}" for name in changed if name in replacements
    ]


def _changes(name: str, old: Any, new: Any) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        if "type" in old and "digests" in new:
            yield from _part_changes(name, old, new)
            return
        if old.keys() == new.keys():
            for key in old:
                yield from _changes(f"{name}.{key}", old[key], new[key])
            return
        old, new = list(old), list(new)
    if old != new:
        old, new = (each["type"] if isinstance(each, dict) else each for each in (old, new))
        yield f"{name} was {json.dumps(old)}, not {json.dumps(new)}"


def _part_changes(name: str, old: dict[str, Any], new: dict[str, Any]) -> Iterator[str]:
    keys = ["type", "name"]
    if "digests" not in old:  # format 1 has only readable settings
        keys += [key for key in old | new if key in MODEL_SETTINGS or key in old.keys() & new]
    elif "own" in old or not new["own"]:  # format 2 described a user's own part by its bytecode
        then, now = old["digests"], new["digests"]
        for key in then | now:
            if then.get(key, "") == now.get(key, "") or CONNECTION.fullmatch(key):
                continue
            if old.get(key) == new.get(key):
                yield f"{name} had another {key}"
            keys.append(key)
    for key in dict.fromkeys(keys):
        yield from _changes(f"{name}.{key}", old.get(key), new.get(key))
