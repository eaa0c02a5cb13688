"""From a workspace and the names of arms to a summary, a picture and runs in MLflow."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tandem import runtime
from tandem.comparing import remote, showing
from tandem.comparing.arms import arm_params
from tandem.comparing.summary import Arms, summarise
from tandem.comparing.trial import Trial
from tandem.comparing.workers import complete
from tandem.errors import BadInput, explain
from tandem.params import ParamsFile
from tandem.progress import say
from tandem.recipes import resolve
from tandem.users import users_files, working_in
from tandem.workspace.layout import COMPARISONS, CURVES, PARAMS, PRIVATE
from tandem.workspace.lock import hold
from tandem.workspace.pins import Pins, resolve_pinned
from tandem.workspace.workspace import Workspace


def compare(
    workspace: Workspace,
    names: Sequence[str],
    seeds: int,
    rounds: int,
    overrides: Mapping[str, Any],
    workers: int | None,
) -> dict[str, Any]:
    """Every arm starts from round 0. The workspace's own rounds stay as they are."""
    root = workspace.root
    base = ParamsFile.read(root / PARAMS)
    base.update(overrides)
    lock = hold(root / PRIVATE / "compare.lock", f"Arms are being compared in {root}")
    with lock, runtime.using(runtime.Runtime(root)):
        files = arm_params(root, base, names)
        arms = run_arms(root / COMPARISONS, files, workspace.pins(), seeds, rounds, workers)
        summary = summarise(arms, rounds, resolve(base, root)[0])
        showing.draw(summary, root / CURVES)
        try:
            from tandem.comparing.tracking import log_comparison

            log_comparison(workspace, arms, summary, root / CURVES)
        except Exception as error:  # each store has errors of its own
            say(f"Warning: it is not in MLflow ({explain(error)}). The same command tries again.")
    return summary


def run_arms(
    home: Path,
    files: Mapping[str, ParamsFile],
    pins: Pins,
    seeds: int,
    rounds: int,
    workers: int | None,
) -> Arms:
    """The seeds count up from the parameter `seed`. Whatever `home` already holds is not redone."""
    for name, file in files.items():
        recipe, params = resolve_pinned(file, pins, root := runtime.current().root)
        try:
            with working_in(root, params):
                recipe.check(params)
        except BadInput as error:
            raise BadInput(f"The arm '{name}': {error}") from None
    digest, trials = users_files(), {}
    arms: dict[str, list[Trial]] = {name: [] for name in files}
    for offset in range(seeds):
        for name, file in files.items():
            seeded = ParamsFile(file.text(), file.name)
            seeded.update({"seed": (seed := file.get("seed") + offset)})
            trials[f"{name}, seed {seed}"] = trial = Trial.plan(home, seeded, pins, digest)
            arms[name].append(trial)
    if params.cluster.address:
        limit = {"workers": workers or params.cluster.workers}
        remote.complete(trials, rounds, params.cluster.model_copy(update=limit), digest)
        return arms
    threads = max(file.get("threads") for file in files.values())
    complete(trials, rounds, workers or max(1, _cores() // threads), digest)
    return arms


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
