"""Runs that teach and use lessons."""

import uuid

from reflexion_graph import Budget, Verdict, create_reflexion
from reflexion_graph.types import Usage

DATES = "Parse a date string into a timestamp."
MORE_DATES = "Parse the date string of a log line."
ZONES = "Treat a date that has no time zone as UTC."
HAIKU = "Compose a haiku about autumn."


def learner(memory, lesson=ZONES, **options):
    """A graph whose draft passes once it has the lesson, by reflection or by recall."""

    def actor(brief):
        return "good" if lesson in brief.reflections + brief.lessons else f"bad {brief.seed}"

    def evaluator(task, draft):
        return Verdict(passed=draft.output == "good", feedback="wrong", basis="checks")

    options.setdefault("budget", Budget(attempts=2))
    return create_reflexion(actor, evaluator, lambda t, a: lesson, memory=memory, **options)


def outcome(*attempts, recalled=()):
    """A result whose best attempt is the last of these."""
    best = attempts[-1]
    return {
        "output": best["output"],
        "passed": best["verdict"]["passed"],
        "score": None,
        "stop_reason": "finished",
        "best_id": best["id"],
        "usage": Usage.of([], 0),
        "attempts": list(attempts),
        "lessons": list(recalled),
    }


def attempt(id_, passed, **fields):
    verdict = {"passed": passed, "basis": "checks", "feedback": "wrong"}
    return {"id": id_, "output": id_, "verdict": verdict | fields.pop("verdict", {}), **fields}


def teach(lessons, task=DATES, text=ZONES, **user):
    fixed = attempt("1", False, reflection=text), attempt("2", True, parent="1", round=1)
    lessons.remember(task, outcome(*fixed), **user)


def use(lessons, lesson, *outcomes):
    """A run that recalled the lesson, for each outcome."""
    for passed in outcomes:
        draft = attempt("1", passed, output=uuid.uuid4().hex)
        lessons.remember(DATES, outcome(draft, recalled=[{"id": lesson.id, "text": lesson.text}]))


def texts(lessons):
    return [lesson["text"] if isinstance(lesson, dict) else lesson.text for lesson in lessons]
