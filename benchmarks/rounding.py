"""What 8-bit integers cost `tutor`'s models: their greedy answers to the fixed cases, both ways.

Each outcome is a round's `round/promote` folder, of the workspace or of one of its comparisons.
"""

import argparse
import tempfile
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


def main(root: Path, outcomes: list[Path], roles: list[str]) -> None:
    params = resolve(ParamsFile.read((root := root.resolve()) / layout.PARAMS), root)[1]
    for outcome in [x.resolve() for x in outcomes]:
        pair = state.with_weights(state.champion_pair(outcome), start := outcome / state.START)
        with tempfile.TemporaryDirectory() as cache, working_in(root, params):
            job = Job(params, 0, "rounding", pair, Path(cache), root, Pair.inside(start))
            header = ["Model", "Right in float32", "In integers", "Same text", "Cost"]
            table(f"{outcome}, %", header, (row(job, role) for role in roles))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="a workspace of `tutor`, with no tools")
    parser.add_argument("outcomes", type=Path, nargs="+")
    parser.add_argument("--roles", nargs="+", choices=ROLES, default=ROLES)
    main(**vars(parser.parse_args()))
