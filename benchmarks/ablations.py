"""The loop taken apart on UnlockPickup. Training never meets the missions that give the score."""

import argparse
from pathlib import Path

import numpy as np
import torch
from arms import RESULTS, Run, arms_of, complete, summary, table

from tandem.lm.model import load_parts
from tandem.params import ParamsFile
from tandem.recipes.subgoals import RECIPE
from tandem.recipes.subgoals.simulator import Exam, Simulator

ROUNDS, EPISODES = 3, 500
# The level's one box is the mission's, so training sees no red or green box at all.
SHARED = {"task.held_out": ["red box", "green box"], "evaluate.gate_episodes": EPISODES}
_ALL = arms_of("subgoals")
# Random weights start far from any sense, so no guard may hold them near their start.
_FREE = {"promote.max_drift_from_parent": 1e6, "promote.max_drift_from_start": 1e6}
ARMS = {
    "mutual": _ALL["mutual"],
    "frozen": _ALL["frozen"],
    "prompt": _ALL["prompt"],
    "random weights": _FREE,
    # So that bad advice at the start cannot keep it from every success, and so from all feedback.
    "random weights, exploring": _FREE | {"rollouts.explore": 1.0, "train_student.explore": 1.0},
    "table": _ALL["table"],
    "random": _ALL["random"],
}


def random_weights(seed: int) -> Path:
    """A folder with the default teacher's network and tokenizer, as before its pretraining."""
    folder = RESULTS / f"random-weights-{seed}"
    if not (folder / "model.safetensors").exists():
        network, tokenizer = load_parts(ParamsFile.read(RECIPE.defaults).get("teacher.model"))
        torch.manual_seed(seed)
        for part in (tokenizer, type(network)(network.config)):
            part.save_pretrained(folder)
    return folder.resolve()


def run_of(arm: str, seed: int) -> Run:
    model = {"teacher.model": str(random_weights(seed))} if "weights" in arm else {}
    return Run(arm, {**SHARED, **ARMS[arm], **model}, seed, ROUNDS)


def familiar(run: Run) -> float:
    """The last champion's success on new episodes of the missions that training did meet."""
    job, pair = run.job("familiar"), run.champion()
    (marks,) = Simulator(job).examine([Exam(pair, "gate", job.seed(), EPISODES)])
    return float(np.mean(marks.successes))


def row(arm: str, runs: list[Run], first: list[Run]) -> list[str]:
    scores, others = (np.array([run.scores()[1:] for run in each]) for each in (runs, first))
    return [
        arm,
        *(f"{100 * mean:.1f}" for mean in scores.mean(0)[:-1]),
        summary(scores[:, -1]),
        summary([familiar(run) for run in runs]),
        "" if runs is first else summary((scores - others).mean(1), -100),
        f"{np.mean([run.minutes()[-1] for run in runs]):.1f}",
    ]


def main(arms: list[str], seeds: list[int], workers: int) -> None:
    runs = {arm: [run_of(arm, seed) for seed in seeds] for arm in arms}
    complete([run for each in zip(*runs.values(), strict=True) for run in each], workers)
    rounds = [f"Round {n + 1}" for n in range(ROUNDS)]
    header = ["Arm", *rounds, "Familiar missions", f"Mean gain on {arms[0]}", "Minutes"]
    rows = [row(arm, each, runs[arms[0]]) for arm, each in runs.items()]
    table("The champion's success on held-out missions, %", header, rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--workers", type=int, default=2)
    main(**vars(parser.parse_args()))
