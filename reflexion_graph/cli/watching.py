"""Run the graph and display it. Whatever ends the run, the work so far is shown and saved."""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from langgraph.pregel import Pregel
from langgraph.types import StreamMode

from reflexion_graph.cli.outputs import save_run
from reflexion_graph.cli.terminal import note
from reflexion_graph.cli.view import RunDisplay
from reflexion_graph.engine.budget import stored_spends
from reflexion_graph.engine.state import (
    ReflexionState,
    StepUsage,
    load_attempts,
    result_of,
    spends_of,
    updated,
)
from reflexion_graph.errors import InputError, ReflexionError
from reflexion_graph.models.meter import metered
from reflexion_graph.types import Price, Result, Spend, StopReason, Task

if TYPE_CHECKING:
    from reflexion_graph.cli.fixing import Fixing

_ROLES = {"drafting": "actor", "drafted": "evaluator", "reflecting": "reflector"}


def watch(
    graph: Pregel[Any, Any, Any, Any],
    task: Task,
    prices: Mapping[str, Price],
    display: RunDisplay,
    *,
    out: Path | None,
    about: Mapping[str, Any],
    files: "Fixing | None" = None,
) -> Result:
    """Run, save and show the result. An error or Ctrl-C is raised again afterwards."""
    progress = _Progress(display, files)
    failure: BaseException | None = None
    # Run in an event loop, since only there can a request be cancelled half-way.
    with metered("actor", prices) as meter, asyncio.Runner() as runner:
        try:
            with display.animated():
                runner.run(progress.follow(graph, task))
        except (Exception, KeyboardInterrupt) as error:
            failure = error
        result = progress.result(failure, meter.spends)
        if files is not None:
            runner.close()  # wait until the cancelled steps have stopped changing files
            result = files.restore_best(result)
        if isinstance(failure, ReflexionError):
            about = {**about, "note": f"The run ended on an error. {failure}"}
        try:
            if out is not None:
                change = {} if files is None else {"diff": files.whole_change(result)}
                save_run(out, result, {**about, **change})
        except InputError as error:
            if failure is not None:
                note(f"Error: {error}")
            failure = failure or error
        display.json(result)
        if files is not None:
            files.show(result)
        display.finish(result, meter.spends)
    if failure is not None:
        raise failure
    return result


class _Progress:
    """The state of a run, including the finished steps of an unfinished round."""

    def __init__(self, display: RunDisplay, files: "Fixing | None") -> None:
        self._display, self._files = display, files
        self._state = ReflexionState(attempts=[], ledger=[])
        self._role = "actor"
        self._since = time.monotonic()

    async def follow(self, graph: Pregel[Any, Any, Any, Any], task: Task) -> None:
        modes: list[StreamMode] = ["custom", "values", "updates"]
        if self._display.live:
            modes.append("messages")
        data: Any
        async for mode, data in graph.astream({"task": task}, stream_mode=modes):
            if mode == "custom":
                self._role = _ROLES.get(data.get("type"), self._role)
                self._display.show(data)
            elif mode == "messages":
                self._display.stream(data[1]["langgraph_checkpoint_ns"], data[0])
            elif mode == "values":
                self._state |= data
                self._since = time.monotonic()
            elif update := data.get("act") or data.get("evaluate"):
                self._state = updated(self._state, update)
                if self._files is not None:
                    self._files.mark_best(load_attempts(self._state))

    def result(self, failure: BaseException | None, spends: list[Spend]) -> Result:
        known = failure.result if isinstance(failure, ReflexionError) else None
        if finished := known or self._state.get("result"):
            return Result.load(finished)
        stopped = isinstance(failure, KeyboardInterrupt | BrokenPipeError)
        reason: StopReason = "interrupted" if stopped else "error"
        # The ledger lacks the calls of the steps that were cut short.
        ledger, left = self._state["ledger"], [replace(spend, role=self._role) for spend in spends]
        for booked in spends_of(*ledger):
            if (spend := replace(booked, role=self._role)) in left:
                left.remove(spend)
        cut = StepUsage(role=self._role, wave=len(ledger), seconds=time.monotonic() - self._since)
        cut["spends"] = stored_spends(left)
        return result_of(updated(self._state, {"ledger": [cut]}), reason)
