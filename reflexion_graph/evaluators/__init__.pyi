import reflexion_graph.components.base

from .answers.matching import F1 as F1
from .answers.matching import ExactMatch as ExactMatch
from .answers.maths import MathAnswer as MathAnswer
from .answers.numeric import NumberAnswer as NumberAnswer
from .chain import Chain as Chain
from .command import Command as Command
from .command import CommandChecks as CommandChecks
from .grounded.evaluator import Grounded as Grounded
from .judge.evaluator import Judge as Judge
from .person import Person as Person
from .python.evaluator import PythonTests as PythonTests
from .schema import Schema as Schema
from .sql import SQL as SQL

# lazy-loader follows no import from outside this package.
Evaluator = reflexion_graph.components.base.Evaluator
