"""The few things that Tandem asks of DVC."""

import os
import subprocess
import sys
from pathlib import Path

from tandem.errors import Failure


def dvc(root: Path, *args: str | Path) -> str:
    """Run a DVC command and return its output."""
    result = _run(root, args, capture=True)
    if result.returncode:
        raise Failure(f"dvc {args[0]} failed in {root}: {result.stderr.strip()}")
    return result.stdout.strip()


def reproduce(root: Path, stage: str) -> bool:
    """Bring one stage up to date, with its progress on show. Says whether that worked."""
    return _run(root, ("repro", "--single-item", "--quiet", stage), capture=False).returncode == 0


def is_readable(lock: Path) -> bool:
    """DVC rewrites dvc.lock in place, so a kill can leave half of it."""
    from dvc.schema import COMPILED_LOCKFILE_SCHEMA
    from ruamel.yaml import YAML

    try:
        COMPILED_LOCKFILE_SCHEMA(YAML(typ="safe").load(lock))
    except Exception:  # missing, not YAML or not a lock: the cure is the same
        return False
    return True


def fetch(root: Path, revision: str, path: Path, target: Path) -> None:
    """Copy an output as it was at a revision, from the cache or else from a remote."""
    from dvc.api import DVCFileSystem
    from dvc.exceptions import DvcException
    from dvc_data.index import DataIndexDirError

    try:
        DVCFileSystem(str(root), rev=revision).get(path.as_posix(), str(target), recursive=True)
    except (DvcException, DataIndexDirError, FileNotFoundError):
        raise Failure(
            f"{path} of {revision} is neither in DVC's cache nor on a remote. "
            f"Run 'dvc push' where that round was trained, then 'dvc pull' in {root}."
        ) from None


def _run(
    root: Path, args: tuple[str | Path, ...], capture: bool
) -> subprocess.CompletedProcess[str]:
    # The stages call `python`, which must be this one even if its environment is not activated.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
    return subprocess.run(
        [sys.executable, "-m", "dvc", *args],
        cwd=root,
        env=os.environ | {"PATH": path, "SHELL": "/bin/sh"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE if capture else sys.__stderr__,
        stderr=subprocess.PIPE if capture else None,
        text=True,
        check=False,
    )
