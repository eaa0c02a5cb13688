"""Four arms on BossLevel, with no demonstrations. It goes on where it was stopped."""

import argparse
from typing import Any

from arms import Run, arms_of, complete, table

from tandem.learning.statistics import estimate
from tandem.recipes.subgoals import RECIPE
from tandem.recipes.subgoals.simulator import Exam, Simulator

SETTINGS: dict[str, Any] = {
    **RECIPE.presets["hard"],
    "task.level": "BossLevel",
    "task.subgoal_steps": 48,  # to cross a maze
    "task.curriculum.levels": ["PutNextLocal"],
    "task.curriculum.mastery": 0.3,
    "student.hidden": 256,
    "rollouts.steps": 98304,
    "rollouts.explore": 0.3,
    "feedback.discount": 0.99,
    "train_student.steps": 1048576,
    "train_student.explore": 0.9,  # since a new prompt costs as much as a thousand steps
    "train_student.novelty_bonus": 0.008,
    "train_student.entropy_weight": 0.007,
    "train_student.epochs": 2,
    "train_student.gamma": 0.98,
    "evaluate.episodes": 2,  # the score is taken once, at the end
    "evaluate.gate_episodes": 100,
    "promote.max_drift_from_parent": 50.0,
}
EPISODES = 300


def row(run: Run) -> list[str]:
    gate = (run.metric(n + 1, "evaluate", "gate_level_2") for n in range(1, run.rounds))
    job = run.job("boss")
    (marks,) = Simulator(job).examine([Exam(run.champion(), "score", run.seed, EPISODES)])
    return [
        run.name,
        ", ".join(f"{100 * x:.0f}" for x in gate),
        "{:.1f} ({:.1f} to {:.1f})".format(*(100 * x for x in estimate(marks.successes))),
        f"{run.steps()[-1]:,}",
        f"{run.minutes()[-1]:.0f}",
    ]


def main(arms: list[str], seed: int, rounds: int, workers: int) -> None:
    known = arms_of("subgoals", SETTINGS)
    complete(runs := [Run(x, known[x], seed, rounds) for x in arms], workers)
    header = ["Arm", "As trained, from round 2", "Champion", "Steps", "Minutes"]
    table("BossLevel: success, %", header, map(row, runs))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arms", nargs="+", default=["mutual", "frozen", "random", "ppo"])
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--workers", type=int, default=2)
    main(**vars(parser.parse_args()))
