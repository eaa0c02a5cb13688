"""The share of the demo's rounds that goes to DVC, Prefect, MLflow, imports and loading.

The workspace's stage scripts get a stopwatch, which runs while a stage works and stands still
while it imports a module or loads a model. All other time of `tandem run` is overhead.
"""

import importlib
import json
import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from more_itertools import chunked
from workspaces import tandem

from tandem import STAGES, Workspace, create_workspace

_SCRIPT = """import sys

sys.path.append({folder!r})
from overhead import watch

from tandem import run_stage

watch({log!r})
run_stage({stage!r})
"""


class Timed(NamedTuple):
    """A round, from the end of the last one's last stage, or from the command's start."""

    seconds: float
    own: dict[str, float]  # each stage's

    @property
    def overhead(self) -> float:
        return 1 - sum(self.own.values()) / self.seconds


class Night(NamedTuple):
    seconds: float  # of the whole command
    rounds: list[Timed]

    @property
    def overhead(self) -> float:
        return 1 - sum(sum(timed.own.values()) for timed in self.rounds) / self.seconds


def watched_workspace(root: Path) -> Workspace:
    shutil.rmtree(root, ignore_errors=True)
    workspace, folder = create_workspace(root, preset="demo"), str(Path(__file__).parent)
    for stage in STAGES:
        script = _SCRIPT.format(folder=folder, log=str(_log(workspace)), stage=stage)
        (root / "stages" / f"{stage}.py").write_text(script)
    return workspace


def night(workspace: Workspace, rounds: int) -> Night:
    _log(workspace).unlink(missing_ok=True)
    started = last = time.time()
    tandem("run", workspace.root, f"--rounds={rounds}")
    seconds, timed = time.time() - started, []
    for lines in chunked(_log(workspace).read_text().splitlines(), len(STAGES)):
        own, ends = zip(*map(json.loads, lines), strict=True)
        timed.append(Timed(ends[-1] - last, dict(zip(STAGES, own, strict=True))))
        last = ends[-1]
    return Night(seconds, timed)


def watch(log: str) -> None:
    """In a stage's process."""
    from tandem.rounds.stage import Round

    lost: list[float] = []
    run = Round.run

    def excused(function: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*arguments: Any, **options: Any) -> Any:
            started, before = time.perf_counter(), len(lost)
            try:
                return function(*arguments, **options)
            finally:
                lost[before:] = [time.perf_counter() - started]

        return timed

    def timed_run(self: Round, name: str, work: Any = None) -> Any:
        started = time.perf_counter()
        lost.clear()
        report = run(self, name, work)
        with Path(log).open("a") as file:
            print([time.perf_counter() - started - sum(lost), time.time()], file=file)
        return report

    model = importlib.import_module("tandem.lm.model")
    for module, name in (
        (model, "load"),
        (model, "load_frozen"),
        (sys.modules["_frozen_importlib"], "_find_and_load"),
    ):
        setattr(module, name, excused(getattr(module, name)))
    Round.run = timed_run  # type: ignore[method-assign]


def _log(workspace: Workspace) -> Path:
    return workspace.root / "stopwatch.txt"
