import reflexion_graph.components

from .answers import F1 as F1
from .answers import ExactMatch as ExactMatch
from .chain import Chain as Chain
from .command import Command as Command
from .command import CommandChecks as CommandChecks
from .grounded import Grounded as Grounded
from .judge import Judge as Judge
from .maths import MathAnswer as MathAnswer
from .numeric import NumberAnswer as NumberAnswer
from .person import Person as Person
from .python_tests import PythonTests as PythonTests
from .schema import Schema as Schema
from .sql import SQL as SQL

# lazy-loader follows no import from outside this package.
Evaluator = reflexion_graph.components.Evaluator
