"""Mending the faulty part of a long draft, against writing it again.

    python benchmarks/mending.py gpt-4o-airline.json.gz hotpot_distractor_sample100.json
    python benchmarks/mending.py    # the table, from benchmarks/outcomes/mending.jsonl

Each draft is made from public data, and given one fault by a seeded rule. A record is a reservation
of tau-bench's airline, which `Schema` checks. An answer is eight sentences of HotpotQA's passages
with one wrong number, whose sentence a function quotes. Each method gets one retry. It has fixed
the draft if the check passes, and the record is the true one or the answer has every true number.

Before a method is timed, the server reads the request and the draft, so that its cache is as the
first attempt would have left it. Use a server with one slot.
"""

import argparse
import copy
import gzip
import json
import random
import re
import time
from collections.abc import Callable, Iterator
from datetime import date, datetime
from itertools import count, islice
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, NamedTuple

from langchain_core.callbacks import UsageMetadataCallbackHandler
from langchain_core.messages import AIMessage
from pydantic import BaseModel, ConfigDict, Field

from reflexion_graph import Brief, Budget, Draft, FaultyPart, Task, Verdict, create_reflexion
from reflexion_graph.actors.basic import ModelActor, request_messages
from reflexion_graph.components.calling import as_evaluator
from reflexion_graph.evaluators import Schema
from reflexion_graph.evaluators.grounded.claims import claims_of
from reflexion_graph.models import resolve_model
from reflexion_graph.strategies import Move

FILE = Path(__file__).parent / "outcomes" / "mending.jsonl"
MAX_TOKENS = 450
"""The longest reply, which is well above the longest draft."""
CLAIMS = 8
FAULTS = 3
"""How many drafts, each with another fault, are made from one source."""
NUMBER = re.compile(r"(?<![\d,.])\d{2,4}(?![\d,.]\d|\d)")


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Flight(Strict):
    origin: str
    destination: str
    flight_number: str = Field(pattern=r"^HAT\d{3}$")
    date: date
    price: int


class Passenger(Strict):
    first_name: str
    last_name: str
    dob: date


class Reservation(Strict):
    """An airline reservation."""

    reservation_id: str
    user_id: str
    origin: str = Field(max_length=3)
    destination: str = Field(max_length=3)
    flight_type: Literal["one_way", "round_trip"]
    cabin: Literal["basic_economy", "economy", "business"]
    flights: list[Flight]
    passengers: list[Passenger]
    total_baggages: int
    insurance: Literal["yes", "no"]


def spelled(day: str) -> str:
    return f"{datetime.fromisoformat(day):%B %d, %Y}"


RECORD_FAULTS: list[Callable[[dict], Any]] = [
    lambda r: r["passengers"][-1].update(dob=spelled(r["passengers"][-1]["dob"])),
    lambda r: r["flights"][-1].update(price=f"${r['flights'][-1]['price']}"),
    lambda r: r.update(cabin=r["cabin"].replace("_", " ").title()),
    lambda r: r["flights"][0].pop("date"),
    lambda r: r["flights"][-1].update(flight_number=r["flights"][-1]["flight_number"][3:]),
    lambda r: r.update(insurance=r["insurance"] == "yes"),
    lambda r: r.pop("total_baggages"),
    lambda r: r.update(status="confirmed"),
    lambda r: r.update(destination=f"{r['destination']} Airport"),
    lambda r: r["passengers"][0].update(dob=None),
]


class Case(NamedTuple):
    id: str
    kind: str
    prompt: str
    draft: str
    evaluator: Any
    is_right: Callable[[Any], bool]


def records(file: Path) -> Iterator[Case]:
    with gzip.open(file) as conversations:
        messages = [message for each in json.load(conversations) for message in each["traj"]]
    results = {m["content"] for m in messages if m.get("name") == "get_reservation_details"}
    found = {
        r["reservation_id"]: r for r in (json.loads(r) for r in sorted(results) if r[0] == "{")
    }
    chosen = [r for r in found.values() if len(r["flights"]) == 2 and len(r["passengers"]) <= 2]
    for number in range(FAULTS * len(chosen)):  # Each record has 21 or 24 values.
        true = {key: chosen[number // FAULTS][key] for key in Reservation.model_fields}
        draft = copy.deepcopy(true)
        RECORD_FAULTS[number % len(RECORD_FAULTS)](draft)
        id_, text = f"{true['reservation_id']}/{number % FAULTS}", json.dumps(draft, indent=2)
        yield Case(id_, "record", note(true), text, Schema(Reservation), true.__eq__)


def note(r: dict) -> str:
    flights = (
        f"{f['flight_number']} from {f['origin']} to {f['destination']} on {spelled(f['date'])} "
        f"for ${f['price']}"
        for f in r["flights"]
    )
    people = (f"{p['first_name']} {p['last_name']} ({spelled(p['dob'])})" for p in r["passengers"])
    return (
        f"Extract this reservation.\n\nBooking {r['reservation_id']} of user {r['user_id']} is a "
        f"{r['flight_type'].replace('_', ' ')} in {r['cabin'].replace('_', ' ')} "
        f"from {r['origin']} to {r['destination']}. The flights are {' and '.join(flights)}. "
        f"The passengers, with their dates of birth: {', '.join(people)}. "
        f"Bags: {r['total_baggages']}. Insurance: {r['insurance']}."
    )


def answers(file: Path) -> Iterator[Case]:
    for row in json.loads(file.read_text()):
        passages = [(title, [s.strip() for s in each]) for title, each in row["context"]]
        short = [(t, s) for t, s in passages if all(20 < len(one) < 200 for one in s)]
        facts = list(islice(((title, one) for title, each in short for one in each), CLAIMS))
        true = " ".join(sentence for _, sentence in facts)
        rng, matches = random.Random(row["_id"]), list(NUMBER.finditer(true))
        if len(claims_of(true, ())) < CLAIMS or len(matches) < FAULTS:
            continue
        sources = "\n".join(f"- {title}: {sentence}" for title, sentence in facts)
        prompt = f"Sources:\n{sources}\n\nWrite one paragraph that states all of these facts."
        check = numbers_within(set(NUMBER.findall(sources)))
        for number, changed in enumerate(rng.sample(matches, FAULTS)):
            wrong = next(
                n for n in count(int(changed[0]) + rng.randint(2, 9)) if str(n) not in true
            )
            draft = f"{true[: changed.start()]}{wrong}{true[changed.end() :]}"
            if not check(Task(prompt=prompt), Draft(output=draft)).passed:
                yield Case(f"{row['_id']}/{number}", "answer", prompt, draft, check, has_all(true))


def numbers_within(known: set[str]) -> Callable[[Task, Draft], Verdict]:
    def check(task: Task, draft: Draft) -> Verdict:
        faults = [
            FaultyPart(quote=claim.text, feedback=f"The sources do not have {', '.join(unknown)}.")
            for claim in claims_of(draft.text, ())
            if (unknown := [n for n in NUMBER.findall(claim.text) if n not in known])
        ]
        return Verdict(passed=not faults, faults=faults)

    return check


def has_all(true: str) -> Callable[[str], bool]:
    return lambda output: set(NUMBER.findall(true)) <= set(NUMBER.findall(output))


class StartsFrom(ModelActor):
    """A model whose first draft is given."""

    def __init__(self, model: Any, draft: str) -> None:
        super().__init__(model)
        self.draft = draft

    async def act(self, brief: Brief) -> list[Draft]:
        return await super().act(brief) if brief.previous else [Draft(output=self.draft)]


def retried(case: Case, model: Any, *, mend: bool) -> Any:
    graph = create_reflexion(
        StartsFrom(model, case.draft),
        case.evaluator,
        strategy=lambda tree: [Move(parent=tree.latest, mend=mend) if tree else Move()],
        budget=Budget(attempts=2),
    )
    result = graph.invoke({"task": case.prompt})["result"]
    first, retry = result["attempts"]
    assert not first["verdict"]["passed"]
    assert retry["move"]["mend"] == mend
    return retry["output"] if retry["verdict"]["passed"] else None


def measure(case: Case, method: str, model: Any) -> dict[str, Any]:
    task = Task(prompt=case.prompt)
    first = request_messages(Brief(task=task, guidance=as_evaluator(case.evaluator).guidance(task)))
    model.invoke([*first, AIMessage(case.draft), ("user", "")], max_tokens=1)
    used = UsageMetadataCallbackHandler()
    model, start = model.model_copy(update={"callbacks": [used]}), time.perf_counter()
    output = retried(case, model, mend=method == "mend")
    seconds = time.perf_counter() - start
    [usage] = used.usage_metadata.values()
    return {
        "case": case.id,
        "kind": case.kind,
        "method": method,
        "passed": output is not None,
        "fixed": output is not None and case.is_right(output) is True,
        "input": usage["input_tokens"],
        "cached": usage["input_token_details"].get("cache_read", 0),
        "output": usage["output_tokens"],
        "seconds": round(seconds, 1),
    }


def print_table(rows: list[dict[str, Any]]) -> None:
    groups = {kind: [row for row in rows if row["kind"] == kind] for kind in ("record", "answer")}
    groups["all"] = rows
    print("| Drafts | Method | Pass the check | Fixed | Input tokens | Output tokens | Seconds |")
    for name, group in groups.items():
        for method in dict.fromkeys(row["method"] for row in group):
            own = [row for row in group if row["method"] == method]
            counts = (
                f"{sum(row[key] for row in own)} of {len(own)}" for key in ("passed", "fixed")
            )
            means = (
                f"{fmean(row[key] for row in own):.1f}" for key in ("input", "output", "seconds")
            )
            print(f"| {name} | {method} | {' | '.join([*counts, *means])} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, nargs="*", help="the two files")
    parser.add_argument("--model", default="local")
    parser.add_argument("--each", type=int, default=30, help="how many drafts of each kind")
    parser.add_argument("--skip", type=int, default=0, help="leave out the first so many of those")
    parser.add_argument("--out", type=Path, default=FILE)
    options = parser.parse_args()
    options.out.touch()
    rows = [json.loads(line) for line in options.out.read_text().splitlines()]
    if options.data:
        model = resolve_model(options.model).model_copy(update={"max_tokens": MAX_TOKENS})
        done = {(row["case"], row["method"]) for row in rows}
        kinds = records(options.data[0]), answers(options.data[1])
        cases = [case for kind in kinds for case in islice(kind, options.skip, options.each)]
        jobs = [(case, method) for case in cases for method in ("mend", "rewrite")]
        for case, method in (job for job in jobs if (job[0].id, job[1]) not in done):
            rows.append(measure(case, method, model))
            with options.out.open("a") as out:
                print(json.dumps(rows[-1], separators=(",", ":")), file=out)
    print_table(rows)


if __name__ == "__main__":
    main()
