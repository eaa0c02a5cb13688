"""BabyAI's harder levels with the preset `hard`, beside one seed of each control."""

import argparse
from typing import Any

from arms import Run, arms_of, complete, table

from tandem.recipes.subgoals import RECIPE
from tandem.recipes.subgoals.steps import SHARD_ENVS, SHARD_HORIZON

CONTROLS = ("frozen", "random", "ppo")
# Each level's rounds, and what it changes in the preset.
LEVELS: dict[str, tuple[int, dict[str, Any]]] = {
    "GoToLocal": (2, {"rollouts.steps": 16384, "train_student.steps": 131072}),
    "PutNextLocal": (3, {}),
    "BlockedUnlockPickup": (3, {}),
}


def episodes(run: Run, number: int) -> float:
    """All that a round began in order to learn: those that ended, and one in each environment."""
    get = run.trial.params.get
    shards = -(-get("rollouts.steps") // (SHARD_ENVS * SHARD_HORIZON))
    ended = sum(run.metric(number, stage, "episodes") for stage in ("rollouts", "train_student"))
    return float(ended + shards * SHARD_ENVS + get("train_student.envs"))


def row(run: Run) -> list[str]:
    rounds = range(1, run.rounds + 1)
    latest = map(run.trial.as_trained, rounds)
    return [
        run.name,
        str(run.seed),
        *(", ".join(f"{100 * x:.1f}" for x in each) for each in (run.scores()[1:], latest)),
        f"{sum(episodes(run, n) for n in rounds):,.0f}",
        f"{run.steps()[-1]:,}",
        f"{run.minutes()[-1]:.1f}",
    ]


def runs_of(level: str, seeds: list[int]) -> list[Run]:
    rounds, own = LEVELS[level]
    shared = {**RECIPE.presets["hard"], "task.level": level, **own}
    runs = [Run(f"{level}, mutual", shared, seed, rounds) for seed in seeds]
    arms = arms_of("subgoals", shared)
    return runs + [Run(f"{level}, {x}", arms[x], seeds[0], rounds) for x in CONTROLS]


def main(levels: list[str], seeds: list[int], workers: int) -> None:
    header = ["Run", "Seed", "Champion", "Candidate", "Episodes", "Steps", "Minutes"]
    for level in levels:
        complete(runs := runs_of(level, seeds), workers)
        table(f"{level}: success after each round", header, map(row, runs))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--levels", nargs="+", choices=LEVELS, default=list(LEVELS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--workers", type=int, default=2)
    main(**vars(parser.parse_args()))
