"""Imports what the user names as `module:attribute`, from the workspace's task/."""

import importlib
import sys
from pathlib import Path

from tandem.errors import BadInput, explain


def load_attribute(name: str, root: Path, what: str) -> object:
    if (task := str((root / "task").resolve())) not in sys.path:
        sys.path.insert(0, task)
    module, _, attribute = name.partition(":")
    try:
        return getattr(importlib.import_module(module), attribute)
    except Exception as error:  # the module's own code may raise anything
        raise BadInput(f"cannot load the {what} '{name}' from task/: {explain(error)}.") from None
