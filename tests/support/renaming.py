"""A dependency's module as it would be in a release that has renamed a private name."""

import importlib
import inspect
import re
import sys
from types import ModuleType


def renamed(monkeypatch, module_name, name):
    """A second copy of the module, which works as before but uses another name throughout."""
    source = inspect.getsource(importlib.import_module(module_name))
    changed, count = re.subn(rf"\b{name}\b", f"{name}_renamed", source)
    assert count, f"{module_name} no longer has {name}"
    return load(monkeypatch, f"{module_name}_renamed", changed)


def load(monkeypatch, module_name, source):
    module = ModuleType(module_name)
    monkeypatch.setitem(sys.modules, module_name, module)
    exec(compile(source, module_name, "exec", dont_inherit=True), vars(module))
    return module
