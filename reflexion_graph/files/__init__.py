"""The one place where users' files are read and written.

Every fault is an `InputError` that names the file, the line if it is known, and the cause.
"""

import lazy_loader

# The names in `__init__.pyi` are imported on first use, so that writing a file loads no reader.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
