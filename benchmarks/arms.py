"""Runs arms over seeds as `tandem compare` does, and keeps each round for further measurements.

Results are kept until the parameters, the library or a package change.
"""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from tandem import Workspace, create_workspace, machine
from tandem.comparing import workers as processes
from tandem.comparing.trial import Trial
from tandem.learning.statistics import mean_interval
from tandem.params import Params, ParamsFile
from tandem.recipes import find_recipe, resolve
from tandem.recipes.interface import Job, Pair, Recipe
from tandem.users import users_files
from tandem.workspace import layout, state
from tandem.workspace.archive import Archive

RESULTS = Path("runs/benchmarks").absolute()


def arms_of(name: str, shared: Mapping[str, Any] = {}) -> dict[str, dict[str, Any]]:
    """What each arm of a recipe changes in its defaults, with the settings that all share."""
    file = ParamsFile.read(find_recipe(name, Path()).defaults)
    file.update(shared)
    recipe, params = resolve(file, Path())
    return {arm: {**shared, **own} for arm, own in recipe.arms(params).items()}


@dataclass(frozen=True)
class Run:
    """The default parameters but for `overrides`, on one thread unless it is `timed`."""

    name: str
    overrides: Mapping[str, Any]
    seed: int
    rounds: int = 4
    recipe: str = "subgoals"
    timed: bool = False  # whether `as_a_user` does it

    @cached_property
    def trial(self) -> Trial:
        file = ParamsFile.read(find_recipe(self.recipe, Path()).defaults)
        file.update({**self.overrides, "seed": self.seed} | ({} if self.timed else {"threads": 1}))
        return Trial.plan(RESULTS / "trials", file, {}, users_files())

    def folder(self, number: int) -> Path:
        return self.trial.round(number)

    def setup(self) -> tuple[Recipe, Params]:
        machine.use(self.trial.params.get("threads"))
        return resolve(self.trial.params, Path())

    def job(self, stage: str) -> Job[Any]:
        """For measurements after the last round."""
        parent = state.training_pair(self.folder(self.rounds) / layout.OUTCOME)
        start, cache = self.start(), self.trial.folder / "cache"
        pair = state.with_weights(parent, start)
        return Job(self.setup()[1], self.rounds + 1, stage, pair, cache, start=Pair.inside(start))

    def start(self) -> Path:
        return self.folder(self.rounds) / layout.OUTCOME / state.START

    def champion(self) -> Pair:
        """After the last round."""
        pair = state.champion_pair(self.folder(self.rounds) / layout.OUTCOME)
        return state.with_weights(pair, self.start())

    def metric(self, number: int, stage: str, key: str) -> float:
        return self.trial.metric(number, stage, key)

    def scores(self) -> list[float]:
        """The champion's, from round 0."""
        rounds = range(1, self.rounds + 1)
        baseline = self.metric(1, "promote", "baseline")
        return [baseline, *(self.metric(n, "promote", "score") for n in rounds)]

    def steps(self) -> list[int]:
        """The steps to learn from so far, from round 0."""
        return list(map(int, self._spent("steps")))

    def minutes(self) -> list[float]:
        """Those in the stages so far, from round 0."""
        return self._spent("minutes")

    def warm_minutes(self) -> float:
        """Those of round 1's that went into round 0's pair."""
        return float(self.trial.stage_costs(1)["warm_start"]["seconds"]) / 60

    def _spent(self, key: str) -> list[float]:
        recipe = find_recipe(self.recipe, Path())
        costs = (self.trial.cost(n, recipe)[key] for n in range(1, self.rounds + 1))
        return list(accumulate(costs, initial=0.0))


def complete(runs: Sequence[Run], workers: int) -> None:
    """They have one number of rounds, and may name a module of this folder as their reward."""
    paths = [str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    os.environ["PYTHONPATH"] = os.pathsep.join(paths)
    trials = {f"{run.name}, seed {run.seed}": run.trial for run in runs}
    processes.complete(trials, runs[0].rounds, workers, users_files())


def as_a_user(run: Run) -> float:
    """Do a run with `tandem run`. Returns the minutes of its rounds."""
    root, overrides = run.trial.folder / "workspace", {**run.overrides, "seed": run.seed}
    if (source := Path(overrides.get("task.prompts", ""))).is_file():
        (root / "data").mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, root / "data" / source.name)
        overrides["task.prompts"] = f"data/{source.name}"
    exists = (root / layout.MARKER).exists()
    workspace = Workspace(root) if exists else create_workspace(root, run.recipe, overrides)
    while left := run.rounds - workspace.last_round():  # a night ends at the ceiling
        started = time.monotonic()
        subprocess.run(
            [sys.executable, "-m", "tandem", "run", root, f"--rounds={left}"], check=True
        )
        print(f"`tandem run --rounds {left}` took {(time.monotonic() - started) / 60:.1f} minutes.")
    for number in range(1, run.rounds + 1):
        if not (folder := run.folder(number).resolve()).exists():
            archive = Archive(workspace.root, number)
            (folder / layout.ROUND).mkdir(parents=True)
            archive.restore((layout.REPORTS,), folder)
            archive.fetch(layout.OUTCOME, folder / layout.OUTCOME)
    shutil.copytree(root / layout.CACHE, run.trial.folder / "cache", dirs_exist_ok=True)
    return sum(record.seconds for record in workspace.history().rounds) / 60


def summary(shares: Sequence[float] | np.ndarray, lowest: float = 0) -> str:
    """A mean over seeds in per cent, with its 95% interval cut to what is possible."""
    if len(shares) == 1:
        return f"{100 * shares[0]:.1f}"
    mean, low, high = (100 * x for x in mean_interval(shares))
    return f"{mean:.1f} ({max(low, lowest):.1f} to {min(high, 100):.1f})"


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n{title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |")
