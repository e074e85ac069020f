"""The evaluator of a run that was given none."""

import hashlib
import re

from reflexion_graph.components.base import Evaluator
from reflexion_graph.evaluators.answers.matching import marked_answer, normalised
from reflexion_graph.types import Draft, Task, Verdict

_BARE_ANSWER = re.compile(r"[\w\s.,'$%/-]{1,80}")


class Unchecked(Evaluator):
    """Judges nothing. It only notes which drafts agree, for a vote."""

    deterministic = thread_safe = True

    async def evaluate(self, task: Task, draft: Draft) -> Verdict:
        text = " ".join(draft.text.casefold().split()).rstrip(".!")
        marked = marked_answer(draft.output) if isinstance(draft.output, str) else None
        # Punctuation may be all that tells two programs apart, so only a short answer loses it.
        short = marked or (text if _BARE_ANSWER.fullmatch(text) else None)
        answer = normalised(short) if short else text
        digest = hashlib.sha256(answer.encode(errors="replace")).hexdigest()[:16]
        return Verdict(passed=None, basis="nothing", fingerprint=digest)
