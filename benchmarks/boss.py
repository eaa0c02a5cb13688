"""Four arms on BossLevel, with no demonstrations. It goes on where it was stopped."""

import argparse
from itertools import repeat
from typing import Any

import numpy as np
from arms import Run, arms_of, complete, summary, table

from tandem.learning.statistics import estimate
from tandem.recipes.subgoals import RECIPE
from tandem.recipes.subgoals.simulator import Exam, Simulator

SETTINGS: dict[str, Any] = {
    **RECIPE.presets["hard"],
    "task.level": "BossLevel",
    "task.subgoal_steps": 48,  # to cross a maze
    "task.curriculum.levels": ["PutNextLocal"],
    "task.curriculum.mastery": 0.0,  # so every arm spends one round there
    "teacher.temperature": 2.0,  # it is not told which of a mission's parts are done
    "student.hidden": 256,
    "rollouts.steps": 262144,
    "rollouts.explore": 0.2,
    "feedback.discount": 0.99,
    "train_teacher.steps": 96,
    "train_teacher.batch_prompts": 4,
    "train_teacher.learning_rate": 0.0005,
    "train_student.steps": 2097152,
    "train_student.envs": 256,
    "train_student.minibatch": 1024,
    "train_student.learning_rate": 0.0007,
    "train_student.explore": 0.9,  # since a new prompt costs as much as a thousand steps
    "train_student.novelty_bonus": 0.008,
    "train_student.entropy_weight": 0.007,
    "train_student.epochs": 2,
    "train_student.gamma": 0.98,
    "evaluate.episodes": 2,  # the score is taken once, at the end
    "evaluate.gate_episodes": 150,
    "promote.max_drift_from_parent": 50.0,
}
# An untrained teacher does best when it is sharper, and has no use for rollouts.
FROZEN = {
    "teacher.temperature": 0.6,
    "rollouts.steps": 0,
    "train_student.steps": SETTINGS["rollouts.steps"] + SETTINGS["train_student.steps"],
}
EPISODES = 600


def successes(run: Run) -> list[list[float]]:
    """The champion's, and those of the pair that would train on."""
    job = run.job("boss")
    exams = [Exam(pair, "score", run.seed, EPISODES) for pair in (run.champion(), job.parent)]
    return [marks.successes for marks in Simulator(job).examine(exams)]


def row(run: Run, own: list[list[float]], first: list[list[float]]) -> list[str]:
    """The first arm's champion is set against the better of another arm's two pairs."""
    return [
        run.name,
        *("{:.1f} ({:.1f} to {:.1f})".format(*(100 * x for x in estimate(y))) for y in own),
        summary(np.subtract(first[0], max(own, key=sum)), lowest=-100) * (own is not first),
        f"{run.steps()[-1]:,}",
        f"{run.minutes()[-1]:.0f}",
    ]


def main(arms: list[str], seed: int, rounds: int, workers: int) -> None:
    known = arms_of("subgoals", SETTINGS)
    known["frozen"] |= FROZEN
    complete(runs := [Run(x, known[x], seed, rounds) for x in arms], workers)
    header = ["Arm", "Champion", "In training", "Behind", "Steps", "Minutes"]
    won = list(map(successes, runs))
    table("BossLevel: success, %", header, map(row, runs, won, repeat(won[0])))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arms", nargs="+", default=["mutual", "frozen", "random", "ppo"])
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--workers", type=int, default=2)
    main(**vars(parser.parse_args()))
