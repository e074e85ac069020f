# TEMPORARY
from reflexion_graph.bench import records

Drawn = records.ExtraDraw
Finished = records.FinishedTask
Graded = records.GradedRun
Line = records.LogRecord
Mark = records.AttemptGrade
Setback = records.SkippedTask
Spent = records.AttemptUsage
