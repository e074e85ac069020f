# TEMPORARY: tests/sandboxes/e2b/test_sandbox.py patches a name in this module.
import sys

from reflexion_graph.cli import factories

sys.modules[__name__] = factories
