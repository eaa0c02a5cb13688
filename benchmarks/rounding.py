"""What 8-bit integers cost `tutor`'s models: their greedy answers to the fixed cases, both ways.

Each outcome is a round's `round/promote` folder, of the workspace or of one of its comparisons.
With --retrain, the student of the workspace's last round is trained again on that round's data.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from arms import summary, table

from tandem.lm.sampling import Request, sample
from tandem.params import ParamsFile
from tandem.recipes import resolve
from tandem.recipes.adapters import frozen
from tandem.recipes.interface import ROLES, Job, Pair
from tandem.recipes.tutor.nearest import nearest
from tandem.recipes.tutor.records import Attempt, Judged
from tandem.recipes.tutor.task import Course
from tandem.users import working_in
from tandem.workspace import layout, state


def answers(job: Job[Any], role: str, exact: bool) -> list[Judged]:
    """The teacher has its notes and the examples."""
    course = Course.of(job)
    asked = prompts = course.fixed(job.start_folder)
    if role == "teacher":
        shown = nearest(prompts, course.examples, job.params.teacher.nearest)
        asked = list(map(course.brief, prompts, shown))
    lm = frozen(job, role, getattr(job.parent, role), exact)
    written = sample(lm, list(map(Request, asked)), course.task.tokens)
    return course.judge([Attempt(x, *y[:2]) for x, y in zip(prompts, written, strict=True)])


def row(job: Job[Any], role: str) -> list[str]:
    floats, integers = (answers(job, role, exact) for exact in (True, False))
    same = np.mean([x.text == y.text for x, y in zip(floats, integers, strict=True)])
    right = np.array([[x.verified for x in each] for each in (floats, integers)], float)
    shares = (f"{100 * x:.1f}" for x in (*right.mean(1), same))
    return [role, *shares, summary(right[0] - right[1], lowest=-100)]


def retrained(root: Path, int8: bool, seed: int) -> float:
    """Its score, which is always that of float32."""
    (file := ParamsFile.read(root / layout.PARAMS)).update({"student.int8": int8})
    (recipe, params), start = resolve(file, root), root / layout.START
    parent = state.with_weights(state.training_pair(root / layout.PARENT), start)
    with tempfile.TemporaryDirectory() as scratch, working_in(root, params):
        job = Job(params, seed, "rounding", parent, out := Path(scratch), root, Pair.inside(start))
        recipe.steps.train_student(job, root / layout.ROUND / "preferences/student", out)
        judged = answers(replace(job, parent=Pair(parent.teacher, out)), "student", exact=True)
    return float(np.mean([x.verified for x in judged]))


def main(
    root: Path, outcomes: list[Path], roles: list[str], retrain: list[str], seeds: int
) -> None:
    params = resolve(ParamsFile.read((root := root.resolve()) / layout.PARAMS), root)[1]
    for kind in retrain:
        scores = [retrained(root, kind == "integers", seed) for seed in range(seeds)]
        print(f"Trained in {kind}, %: {summary(scores)};", *(f"{100 * x:.1f}" for x in scores))
    for outcome in [x.resolve() for x in outcomes]:
        pair = state.with_weights(state.champion_pair(outcome), start := outcome / state.START)
        with tempfile.TemporaryDirectory() as cache, working_in(root, params):
            job = Job(params, 0, "rounding", pair, Path(cache), root, Pair.inside(start))
            header = ["Model", "Right in float32", "In integers", "Same text", "Cost"]
            table(f"{outcome}, %", header, (row(job, role) for role in roles))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="a workspace of `tutor`, with no tools")
    parser.add_argument("outcomes", type=Path, nargs="*")
    parser.add_argument("--retrain", nargs="+", choices=("float32", "integers"), default=[])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--roles", nargs="+", choices=ROLES, default=ROLES)
    main(**vars(parser.parse_args()))
