"""A user's own recipe, for tests of what lies around recipes. Its student is a single number."""

import os
import time
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from tandem.params import Params
from tandem.recipes.interface import Evaluation, Health, Recipe, Report

DEFAULTS = """\
recipe: toy:RECIPE
seed: 0
threads: 1
task: {}
teacher: {}
student: {size: 1}
rollouts: {}
feedback: {}
preferences: {}
train_teacher: {}
train_student: {gain: 1.0}
evaluate: {cases: 200}
promote: {confidence: 0.95, max_drift_from_parent: 1, max_drift_from_start: 9, max_collapse: 0.9}
"""


class ToyParams(Params):
    task: dict
    teacher: dict
    student: dict
    rollouts: dict
    feedback: dict
    preferences: dict
    train_teacher: dict
    train_student: dict
    evaluate: dict


RECIPE = Recipe(
    ToyParams,
    Path(__file__).with_suffix(".yaml"),
    __name__,
    "champion.txt",
    structural=("student",),
)


def install(root):
    (root / "task").mkdir(parents=True)
    (root / "task/toy.py").write_text(Path(__file__).read_text())
    (root / "task/toy.yaml").write_text(DEFAULTS)


def visit(job):
    """Files in the folder TOY_CONTROL log each stage, and make one wait or fail."""
    if "TOY_CONTROL" in os.environ:
        control = Path(os.environ["TOY_CONTROL"])
        with (control / "log").open("a") as log:
            log.write(f"{job.stage}\n")
        while (control / f"hold {job.stage}").exists():
            time.sleep(0.05)
        if (control / f"fail {job.stage}").exists():
            raise RuntimeError("asked to fail")


def skill(folder):
    file = folder / "skill.safetensors"
    return float(load_file(file)["skill"][0]) if file.exists() else 0.0


def write_seed(job, out):
    visit(job)
    (out / "seed").write_text(str(job.seed()))
    return Report()


def rollouts(job, out):
    return write_seed(job, out)


def feedback(job, rollouts, out):
    return write_seed(job, out)


def preferences(job, feedback, out):
    (out.teacher / "nothing").touch()
    return write_seed(job, out.student)


def train_teacher(job, data, out):
    visit(job)
    return Report(note="The toy teacher never learns.")


def train_student(job, data, out):
    visit(job)
    learnt = skill(job.parent.student) + float(job.params.train_student["gain"])
    save_file({"skill": np.array([learnt])}, out / "skill.safetensors")
    return Report(curve=[{"step": 1, "reward": learnt}])


def evaluate(job, new, pairs):
    visit(job)
    luck = np.random.default_rng(0).normal(size=job.params.evaluate["cases"])
    scores = {name: list(luck - luck.mean() + skill(pair.student)) for name, pair in pairs.items()}
    return Evaluation(scores, scores, Health(0, 0, 0), Health(0, 0, 0))


def play(job, pair, out):
    out.write_text(str(skill(pair.student)))
