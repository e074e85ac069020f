"""Data sets of problems, the loop's parts for each, and grading what comes out."""

from reflexion_graph.datasets.grading import (
    Grade,
    LoopParts,
    agrade,
    grade,
    loop_parts,
    missing_libraries,
)
from reflexion_graph.datasets.loading import load_dataset
from reflexion_graph.datasets.problem import Problem
from reflexion_graph.datasets.scoring import Scores, score

__all__ = [
    "Grade",
    "LoopParts",
    "Problem",
    "Scores",
    "agrade",
    "grade",
    "load_dataset",
    "loop_parts",
    "missing_libraries",
    "score",
]
