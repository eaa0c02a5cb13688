"""What `tutor` learns against its minutes, beside TRL with the same model, data and time.

Each arm runs on one core until it has spent --minutes in its stages, its warm start included, and
can be resumed. An arm such as `frozen=45` has minutes of its own, and is compared with what the
first arm had by then. The arm `trl` is GRPO on GeoQuery and SFT on SNIPS.
"""

import argparse
import os
from pathlib import Path

import numpy as np
from arms import RESULTS, Run, arms_of, table
from matplotlib.figure import Figure
from tutor_peers import Point, trl_curve
from tutor_tasks import TASKS, TUNED

from tandem import runtime
from tandem.learning.statistics import estimate, mean_interval


def curve(minutes: float, name: str, overrides: dict[str, object], seed: int) -> list[Point]:
    """The rounds that end within the minutes. None is begun if the shortest so far would not."""
    done = Run(name, overrides, seed, 0, "tutor")
    while len(spent := done.minutes()) < 2 or spent[-1] + min(np.diff(spent)) <= minutes:
        run = Run(name, overrides, seed, done.rounds + 1, "tutor")
        list(run.trial.run(run.rounds))
        if run.minutes()[-1] > minutes and done.rounds:
            break
        done = run
        if name == "sft":  # whose rounds change nothing
            break
    points = [Point(x, done.trial.scores(number)) for number, x in enumerate(done.minutes())]
    return [points[0]._replace(minutes=done.warm_minutes()), *points[1:]]


def main(task: str, folder: Path, arms: list[str], minutes: float, seed: int) -> None:
    known, root = dict(arms_of("tutor")), RESULTS / task
    known["sft"] = {**known["sft"], **TUNED.get(task, {})}
    settings = TASKS[task](folder, root)
    limits = {arm: float(own or minutes) for arm, _, own in (x.partition("=") for x in arms)}
    os.chdir(root)
    with runtime.using(runtime.Runtime(root)):
        warm = Run("sft", settings | dict(known["sft"]), seed, 1, "tutor")
        curves = {
            arm: trl_curve(task, warm, limit)
            if arm == "trl"
            else curve(limit, arm, settings | dict(known[arm]), seed)
            for arm, limit in limits.items()
        }
    axes = (page := Figure(figsize=(7, 3.8), dpi=130, layout="constrained")).subplots()
    rows, leader = [], next(iter(curves))
    for arm, points in curves.items():
        spent, scores = zip(*points, strict=True)
        axes.plot(spent, 100 * np.mean(scores, axis=1), "o-", label=arm)
        first = [x.scores for x in curves[leader] if x.minutes <= limits[arm]][-1]
        behind = mean_interval([x - y for x, y in zip(first, scores[-1], strict=True)])
        shown = ["{:.1%} ({:.1%} to {:.1%})".format(*x) for x in (estimate(scores[-1]), behind)]
        rows.append(
            [arm, f"{spent[-1]:.0f}", *shown, " ".join(f"{np.mean(x):.1%}" for x in scores)]
        )
    table(task, ["Arm", "Minutes", "Test", f"Lead of `{leader}`, paired", "On the way"], rows)
    axes.set(xlabel="minutes on one core", ylabel="test cases answered rightly, %", ylim=0)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.legend(frameon=False, loc="lower right")
    page.savefig(RESULTS / f"{task}.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--arms", nargs="+", default=["mutual", "frozen", "alone", "sft", "trl"])
    parser.add_argument("--minutes", type=float, default=240)
    parser.add_argument("--seed", type=int, default=1)
    main(**vars(parser.parse_args()))
