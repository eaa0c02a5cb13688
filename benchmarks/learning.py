"""What the loop learns. Prints the tables of docs/results.md, and draws docs/curves.png.

Finished rounds are kept in runs/benchmarks. Delete that folder after a change to the code.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from arms import Run, arms_of, complete, summary, table
from matplotlib.figure import Figure

from tandem.recipes.subgoals import RECIPE

_ALL = arms_of("subgoals")
ARMS = ("mutual", "frozen", "random", "ppo", "unjudged")
Arms = dict[str, list[Run]]


def demo(seeds: range, workers: int) -> None:
    """What `make run` does: the teacher judges, and instructions are strict."""
    known = arms_of("subgoals", RECIPE.presets["demo"])
    arms = _run("demo", {x: known[x] for x in ARMS}, seeds, workers)
    _report("The demo", arms)
    _draw(arms, Path("docs/curves.png"))


def judged(seeds: range, workers: int) -> None:
    """With no `met`, so that LLM feedback is the student's only dense signal."""
    taxi = {"task.level": "unruled:Taxi", "train_student.reward_weight": 0}
    taxi |= {"evaluate.episodes": 200, "evaluate.gate_episodes": 200}
    arms = {arm: {**_ALL[arm], **taxi} for arm in ("mutual", "unjudged", "frozen")}
    arms["overruled"] = arms["mutual"] | {"train_teacher.steps": 0}  # else as `frozen`
    _report("Taxi, no `met`", _run("judged", arms, seeds, workers))


def _run(study: str, arms: dict[str, Any], seeds: range, workers: int) -> Arms:
    runs = {
        arm: [Run(f"{study}/{arm}", overrides, seed) for seed in seeds]
        for arm, overrides in arms.items()
    }
    complete([run for group in runs.values() for run in group], workers)
    return runs


def _report(title: str, arms: Arms) -> None:
    steps = next(iter(arms.values()))[0].steps()
    rows = []
    for arm, runs in arms.items():
        assert all(run.steps() == steps for run in runs), "arms must take the same steps"
        scores = np.array([run.scores() for run in runs])
        seeds = ", ".join(f"{100 * score:.1f}" for score in scores[:, -1])
        trained = summary([run.trial.as_trained(run.rounds) for run in runs])
        rows.append([f"`{arm}`", *map(summary, scores.T[1:]), seeds, trained])
    header = ["Arm", *(f"{n:,} steps" for n in steps[1:]), "Each seed, at the end", "As trained"]
    table(f"{title}: the champion's success, %", header, rows)


def _draw(arms: Arms, path: Path) -> None:
    figure = Figure(figsize=(7, 3.8), dpi=130, layout="constrained")
    axes = figure.subplots()
    for arm, runs in arms.items():
        steps, scores = np.array(runs[0].steps()) / 1000, 100 * np.array([r.scores() for r in runs])
        axes.plot(steps, scores.mean(0), marker="o", label=arm)
        axes.fill_between(steps, scores.min(0), scores.max(0), alpha=0.18)
    axes.set_title(
        "UnlockPickup: the champion after each round (mean and range of 3 seeds)", size=11
    )
    axes.set(xlabel="environment steps (thousands)", ylabel="held-out success (%)")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.legend(frameon=False, loc="upper left")
    figure.savefig(path)


STUDIES: dict[str, Callable[[range, int], None]] = {
    study.__name__: study for study in (demo, judged)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="+", choices=STUDIES)
    parser.add_argument("--first-seed", type=int, default=1, help="tune on 0, or on 100 and up")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--workers", type=int, default=2)
    arguments = parser.parse_args()
    for name in arguments.studies:
        first = arguments.first_seed
        STUDIES[name](range(first, first + arguments.seeds), arguments.workers)
