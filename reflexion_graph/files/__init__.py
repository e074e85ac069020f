"""The one place where users' files are read and written.

Every fault is an `InputError` that names the file, the line if it is known, and the cause.
"""

from reflexion_graph.files.tasks import read_task

__all__ = ["read_task"]
