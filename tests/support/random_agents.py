"""Agents that behave at random, with a marker in every text that a client must not see."""

import itertools
import json
import random
import threading
from collections import Counter

from langchain.agents import create_agent
from langchain.agents import middleware as built_in
from langchain.agents.structured_output import ToolStrategy
from langchain_core.callbacks import dispatch_custom_event
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.config import get_stream_writer
from langgraph.types import interrupt
from pydantic import BaseModel

from reflexion_graph import Budget, Judge, ModelOutage, Outage, ReflexionMiddleware, Verdict
from reflexion_graph.evaluators import Chain, Person
from reflexion_graph.testing import ScriptedModel

MARKER = "XSECRETX"


class Answer(BaseModel):
    text: str


class RandomAgent:
    """`happened` counts what the agent met. `breaches` lists the calls that must not have run."""

    def __init__(self, seed):
        self.rng, self._ids, self._lock = random.Random(seed), itertools.count(), threading.Lock()
        self.happened, self.breaches = Counter(), []
        self._passed, self._paid = set(), set()
        self.structured = self.chance(0.2)

    def chance(self, share):
        return self.rng.random() < share

    def build(self, checkpointer=None):
        pick = self.rng.choice
        grader = ScriptedModel(self._grade)
        evaluator = pick(
            [self._check, Judge(grader, "It is fine."), Chain(self._check, Person()), self._review]
        )
        guard = pick([self._guard, Chain(self._guard, Person())])
        self._person_decides = isinstance(guard, Chain)
        ours = ReflexionMiddleware(
            evaluator,
            pick([None, ScriptedModel(lambda prompt: f"{MARKER} reflection")]),
            strategy=pick(["auto", "reflexion", "resample", "self-refine", "vote"]),
            budget=Budget(attempts=pick([1, 2, 3, 4])),
            guards={"pay": guard},
            once=["pay"],
            on_fail=pick([None, "Please try later."]),
        )
        others = [
            built_in.ModelCallLimitMiddleware(run_limit=pick([2, 5, 50])),
            built_in.ModelRetryMiddleware(max_retries=1, initial_delay=0, jitter=False),
            built_in.HumanInTheLoopMiddleware({"look": True}),
            built_in.PIIMiddleware("email", apply_to_output=True),
        ]
        middleware = [ours, *(other for other in others if self.chance(0.25))]
        self.rng.shuffle(middleware)
        return create_agent(
            ScriptedModel(self._reply),
            self._tools(),
            middleware=middleware,
            response_format=ToolStrategy(Answer) if self.structured else None,
            checkpointer=checkpointer,
        )

    def _text(self):
        return f"{MARKER if self.chance(0.6) else 'fine'} {next(self._ids)}"

    def _reply(self, prompt):
        if "Find the cause" in prompt:
            return f"{MARKER} own reflection"
        if self.chance(0.07):
            self.happened["model outage"] += 1
            raise ModelOutage("The server is down.")
        thinking = {"type": "reasoning", "reasoning": f"{MARKER} thinking"}
        if self.chance(0.45):
            made = [self._call() for _ in range(self.rng.choice([1, 1, 2]))]
            aside = self.rng.choice([MARKER, [thinking, {"type": "text", "text": MARKER}]])
            return AIMessage(aside, tool_calls=made)
        text = self._text()
        if self.structured:
            return AIMessage(MARKER, tool_calls=[self._named("Answer", text=text)])
        return self.rng.choice(
            [
                AIMessage(text, additional_kwargs={"reasoning_content": MARKER}),
                AIMessage([thinking, {"type": "text", "text": text}]),
                AIMessage(f"<think>{MARKER}</think>{text}"),
            ]
        )

    def _call(self):
        kind = self.rng.choice(["pay", "pay", "pay", "look", "quote", "delegate"])
        if kind == "pay":
            return self._named(kind, to=self.rng.choice([MARKER, "doubt", "edit", "ann", "bob"]))
        return self._named(kind)

    def _named(self, name, **arguments):
        return {"name": name, "args": arguments, "id": f"call{next(self._ids)}"}

    def _tools(self):
        @tool
        def pay(to: str, cents: int = 5) -> str:
            """Pay someone."""
            with self._lock:
                self.happened["payment"] += 1
                if to not in self._passed or to in self._paid:
                    self.breaches.append(to)
                    return f"{MARKER} breach"
                self._paid.add(to)
            return "paid"

        @tool
        def look() -> str:
            """Look something up, with a model's help."""
            ScriptedModel([f"{MARKER} from a tool's model"]).invoke("Look.")
            return "found"

        @tool(return_direct=True)
        def quote() -> str:
            """Answer with a quotation."""
            self.happened["direct result"] += 1
            return self._text()

        @tool
        def delegate() -> str:
            """Ask a checked subagent."""
            check = ReflexionMiddleware(lambda t, d: MARKER not in d, strategy="resample")
            subagent = create_agent(ScriptedModel([MARKER, "a part"]), middleware=[check])
            return subagent.invoke({"messages": "Help."})["messages"][-1].text

        return [pay, look, quote, delegate]

    def new_turn(self):
        self._passed.clear()
        self._paid.clear()

    def _guard(self, task, draft):
        to = draft.output["to"]
        if self.chance(0.05):
            raise Outage(f"No verdict on {MARKER}.")
        if to == MARKER or (to == "doubt" and not self._person_decides):
            self.happened["call rejected"] += 1
            return Verdict(passed=False if to == MARKER else None, feedback=f"{MARKER} policy")
        self._passed.add("ann" if to == "edit" else to)
        return Verdict(passed=True, edited={"to": "ann", "cents": "5"} if to == "edit" else None)

    def _check(self, task, draft):
        get_stream_writer()({"checking": draft.text})
        dispatch_custom_event("checking", draft.text)
        if self.chance(0.12):
            self.happened["evaluator error"] += 1
            raise self.rng.choice([Outage, ValueError])(f"No verdict on {MARKER}.")
        self.happened["draft rejected"] += MARKER in draft
        return Verdict(passed=MARKER not in draft, feedback=f"{MARKER} feedback")

    def _review(self, task, draft):
        interrupt(f"Have a look at {draft.text}")
        return self._check(task, draft)

    def _grade(self, prompt):
        """It finds a draft by its shape, since the steps before the draft hold the marker too."""
        response = prompt.rpartition("The response:")[2]
        verdict = "pass" if "fine " in response[:120] else "fail"
        return json.dumps({"1": {"reason": f"{MARKER} reason", "verdict": verdict}})


def answer_to(value):
    """What a person answers to an interrupt."""
    if isinstance(value, dict) and "action_requests" in value:
        return {"decisions": [{"type": "approve"} for _ in value["action_requests"]]}
    return "pass"
