"""Runs the user's own code, which they name as `module:attribute` and keep in task/."""

import hashlib
import importlib
import os
import pkgutil
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from dataclasses import replace
from pathlib import Path

from tandem import machine, runtime
from tandem.credentials import is_secret_file
from tandem.errors import BadInput, explain
from tandem.params import Params


@contextmanager
def working_in(root: Path, params: Params) -> Iterator[None]:
    """A recipe's work for a workspace. It enters that folder, for code that opens data/ by name."""
    machine.use(params.threads)
    root = root.resolve()
    with runtime.using(replace(runtime.current(), root=root, device=params.device)), chdir(root):
        try:
            yield
        except SystemExit as end:
            raise BadInput(
                f"Code in task/ called sys.exit({end.code!r}). It must return or raise instead."
            ) from None


def load_attribute(name: str, root: Path, what: str) -> object:
    _import_from((root / "task").resolve())
    module, _, attribute = name.partition(":")
    try:
        return getattr(importlib.import_module(module), attribute)
    except (Exception, SystemExit) as error:  # the module's own code may raise anything
        raise BadInput(f"cannot load the {what} '{name}' from task/: {explain(error)}.") from None


def users_files() -> str:
    """A digest of task/ and data/ in the runtime's root."""
    digest, root = hashlib.sha256(), runtime.current().root
    for top in ("task", "data"):
        for folder, folders, names in os.walk(root / top, followlinks=True):
            folders[:] = sorted(name for name in folders if name != "__pycache__")
            for path in sorted(Path(folder, name) for name in names if name[0] != "."):
                if path.is_file() and not is_secret_file(path, root):
                    with path.open("rb") as file:
                        name = bytes(path.relative_to(root))
                        digest.update(name + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _import_from(task: Path) -> None:
    """Two workspaces or exports in one process may each have a module of one name."""
    if sys.path[:1] == [str(task)]:
        return
    sys.path[:] = [str(task), *(path for path in sys.path if path != str(task))]
    own = {module.name for module in pkgutil.iter_modules([str(task)])}
    for name in [name for name in sys.modules if name.partition(".")[0] in own]:
        folders = Path(getattr(sys.modules[name], "__file__", None) or "").parents
        if task not in folders and any(folder.name == task.name for folder in folders):
            del sys.modules[name]
