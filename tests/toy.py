"""A user's own recipe, for tests of what lies around recipes. Its student is a single number."""

import os
import sys
import time
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from tandem.cluster import spread
from tandem.errors import BadInput
from tandem.params import Params
from tandem.progress import plot
from tandem.recipes.interface import Episode, Evaluation, Health, Recipe, Report, Turn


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


def visit(job):
    """Files in the folder TOY_CONTROL log each stage, and make one misbehave."""
    if "TOY_CONTROL" in os.environ:
        control = Path(os.environ["TOY_CONTROL"])
        with (control / "log").open("a") as log:
            log.write(f"{job.stage}\n")
        while (control / f"hold {job.stage}").exists():
            time.sleep(0.05)
        if (control / f"fail {job.stage}").exists():
            raise RuntimeError("asked to fail")
        if (once := control / f"fail once {job.stage}").exists():
            once.unlink()
            raise RuntimeError("asked to fail once")
        if (control / f"spread {job.stage}").exists():
            list(spread(abs, [1]))
        if (control / f"exit {job.stage}").exists():
            sys.exit()
        if (control / f"vanish {job.stage}").exists():
            os._exit(0)
        if (control / f"refuse {job.stage}").exists():
            raise BadInput("data/rows.csv, line 3: asked to refuse.")


def skill(folder):
    file = folder / "skill.safetensors"
    return float(load_file(file)["skill"][0]) if file.exists() else 0.0


def write_seed(job, out):
    visit(job)
    dice = Path(os.environ.get("TOY_CONTROL", ""), f"dice {job.stage}").exists()
    (out / "seed").write_text(os.urandom(8).hex() if dice else str(job.seed()))
    return Report()


def rollouts(job, out):
    return write_seed(job, out)


def feedback(job, rollouts, out):
    write_seed(job, out)
    return Report(job.params.feedback.get("metrics", {}))


def preferences(job, feedback, out):
    (out.teacher / "nothing").touch()
    return write_seed(job, out.student)


def train_teacher(job, data, out):
    visit(job)
    return Report(note="The toy teacher never learns.")


def train_student(job, data, out):
    learnt = skill(job.parent.student) + float(job.params.train_student["gain"])
    plot(curve := [], {"step": 1, "reward": learnt})
    visit(job)
    save_file({"skill": np.array([learnt])}, out / "skill.safetensors")
    return Report(curve=curve)


def evaluate(job, new, pairs):
    visit(job)
    luck = np.random.default_rng(0).normal(size=job.params.evaluate["cases"])
    luck += job.params.task.get("bonus", 0) - luck.mean()
    scores = {name: list(luck + skill(pair.student)) for name, pair in pairs.items()}
    sound, mark = Health(0, 0, 0), job.params.evaluate.get("pass_mark")
    return Evaluation(scores, scores, sound, sound, example={"x": 1.0}, pass_mark=mark)


def play(job, pair, out):
    out.write_text(shown := str(skill(pair.student)))
    return [Episode("show your skill", "shown", [Turn("student", "your skill?", shown)])]


def predictor(job, pair):
    learnt = skill(pair.student)
    return lambda row: {"y": row["x"] * learnt}


def write_untrained(job, role, out):
    save_file({"skill": np.zeros(1) + job.params.task.get("talent", 0)}, out / "skill.safetensors")
