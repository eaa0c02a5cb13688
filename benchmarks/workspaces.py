"""Workspaces for the benchmarks of what lies around a recipe. The tests use them too."""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tandem import Workspace, create_workspace

TANDEM = Path(sys.executable).with_name("tandem")


def toy_workspace(root: Path) -> Workspace:
    """Its recipe takes no time, and every round is promoted."""
    (root / "task").mkdir(parents=True)
    for name in ("toy.py", "toy.yaml"):
        shutil.copy(Path(__file__).parents[1] / "tests" / name, root / "task")
    return create_workspace(root, "toy:RECIPE")


def add_remotes(workspace: Workspace) -> None:
    """Two folders beside the workspace: `store` for DVC and `origin.git` for git."""
    workspace.git("init", "--quiet", "--bare", "--initial-branch", "main", "../origin.git")
    workspace.git("remote", "add", "origin", "../origin.git")
    with (workspace.root / ".dvc/config").open("a") as config:
        config.write("    remote = store\n['remote \"store\"']\n    url = ../../store\n")


@contextmanager
def serving(root: Path) -> Iterator[str]:
    """The address of `tandem serve`."""
    command: list[str | Path] = [TANDEM, "serve", root, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            yield server.stdout.readline().strip()
        finally:
            server.terminate()


def tandem(*args: str | Path) -> None:
    done = subprocess.run([TANDEM, *args], capture_output=True, text=True, check=False)
    if done.returncode or "Warning" in done.stderr:
        raise RuntimeError(done.stderr)
