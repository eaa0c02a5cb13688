"""Compares untrained language models as teachers: advice and cost, on one thread.

All instruct one student, which was trained on random subgoals and so favours none of them.
"""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from arms import Run, complete, table

from tandem.learning.statistics import estimate
from tandem.recipes.subgoals.simulator import Simulator

MODELS = ["google/flan-t5-small", "google/flan-t5-base", "HuggingFaceTB/SmolLM2-135M-Instruct"]
EPISODES = 200


def main(models: list[str]) -> None:
    run = Run("teachers/student", {"teacher.kind": "random"}, seed=0, rounds=2)
    complete([run], workers=1)
    job = run.job("teachers")

    rows = []
    for model in models:
        with tempfile.TemporaryDirectory() as cache:
            params = replace(run, overrides={"teacher.model": model}).setup()[1]
            simulator = Simulator(replace(job, params=params, cache=Path(cache)))
            simulator.teacher(job.parent.teacher).log_probs("Wait.", ("wait",))  # loads the model
            started = time.perf_counter()
            rollout = simulator.rollout(job.parent, "score", job.seed(), EPISODES)
            while len(rollout.active):
                rollout.step()
            seconds = time.perf_counter() - started
        score, low, high = (100 * x for x in estimate(list(rollout.successes.values())))
        rows.append((model, f"{score:.0f} ({low:.0f} to {high:.0f})", seconds))
    table(
        f"Untrained teachers on {EPISODES} episodes of UnlockPickup",
        ["Model", "Success, %", "Time, against the first"],
        [(*row[:2], f"{row[2] / rows[0][2]:.1f}") for row in rows],
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    main(parser.parse_args().models)
