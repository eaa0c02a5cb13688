"""Compares untrained language models as teachers, and ways to score their options, on one thread.

All instruct one student, which was trained on random subgoals and so favours none of them.
"""

import argparse
import tempfile
import time
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from arms import Run, complete, table
from scipy.special import softmax

from tandem.learning.statistics import estimate
from tandem.lm.hub import MAX_TOKENS
from tandem.lm.model import load_framing
from tandem.recipes.subgoals.prompts import advice_prompt
from tandem.recipes.subgoals.simulator import Simulator
from tandem.recipes.subgoals.teacher import Teacher

MODELS = ["google/flan-t5-small", "google/flan-t5-base", "HuggingFaceTB/SmolLM2-135M-Instruct"]
EPISODES = 200


class PerToken(Teacher):
    """As if all options had their mean length."""

    @cached_property
    def tokenizer(self) -> Any:
        return load_framing(self.settings.model, MAX_TOKENS).tokenizer

    def choices(self, prompt: str, instructions: tuple[str, ...]) -> Any:
        lengths = np.array([len(self.tokenizer(x).input_ids) for x in instructions])
        return softmax(self.log_probs(prompt, instructions) / lengths * lengths.mean())


class LessPrior(Teacher):
    """By what the situation adds to an option's log-probability (arXiv 2104.08315)."""

    def choices(self, prompt: str, instructions: tuple[str, ...]) -> Any:
        prior = self.log_probs(advice_prompt(""), instructions)
        return softmax(self.log_probs(prompt, instructions) - prior)


def measure(run: Run, model: str, kind: type[Teacher]) -> tuple[str, str, str, float]:
    job, params = run.job("teachers"), replace(run, overrides={"teacher.model": model}).setup()[1]
    with tempfile.TemporaryDirectory() as cache:
        simulator: Any = Simulator(replace(job, params=params))
        teacher = kind(simulator.job.params.teacher, None, Path(cache), ())
        teacher.log_probs("Wait.", ("wait",))  # loads the model
        simulator.teacher = lambda _: teacher
        started = time.perf_counter()
        rollout = simulator.rollout(job.parent, "score", job.seed(), EPISODES)
        while len(rollout.active):
            rollout.step()
        seconds = time.perf_counter() - started
    score, low, high = (100 * x for x in estimate(list(rollout.successes.values())))
    return model, kind.__name__, f"{score:.0f} ({low:.0f} to {high:.0f})", seconds


def main(models: list[str]) -> None:
    run = Run("teachers/student", {"teacher.kind": "random"}, seed=0, rounds=2)
    complete([run], workers=1)
    rows = [measure(run, models[0], x) for x in (Teacher, PerToken, LessPrior)]
    rows += [measure(run, x, Teacher) for x in models[1:]]
    table(
        f"Untrained teachers on {EPISODES} episodes of UnlockPickup",
        ["Model", "Scoring", "Success, %", "Time, against the first"],
        [(*row[:3], f"{row[3] / rows[0][3]:.1f}") for row in rows],
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    main(parser.parse_args().models)
