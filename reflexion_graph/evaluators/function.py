# TEMPORARY
from reflexion_graph import adapters
from reflexion_graph.adapters import EvaluatorLike as EvaluatorLike
from reflexion_graph.components import Evaluator
from reflexion_graph.evaluators.unchecked import Unchecked


def as_evaluator(evaluator: EvaluatorLike | None) -> Evaluator:
    return Unchecked() if evaluator is None else adapters.as_evaluator(evaluator)
