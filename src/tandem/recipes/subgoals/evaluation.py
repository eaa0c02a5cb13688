"""Plays held-out episodes, and measures what the gate's guards look at."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from tandem.learning.ppo import kl
from tandem.progress import say
from tandem.recipes.interface import Evaluation, Health, Job, Pair
from tandem.recipes.subgoals.episodes import SHARD_EPISODES, Purpose, shards
from tandem.recipes.subgoals.grammar import options
from tandem.recipes.subgoals.lesson import Lesson, School
from tandem.recipes.subgoals.params import SubgoalsParams
from tandem.recipes.subgoals.student import Student
from tandem.recipes.subgoals.teacher import Teacher
from tandem.seeds import derive

PROBE_EPISODES = 16
PROBE_PROMPTS = 24
Question = tuple[str, tuple[str, ...]]


def evaluate(job: Job[SubgoalsParams], new: Pair, pairs: Mapping[str, Pair]) -> Evaluation:
    school, settings = School(job), job.params.evaluate
    gate, fixed = {}, {}
    for name, pair in pairs.items():
        gate[name] = _successes(school, pair, "gate", job.seed(), settings.gate_episodes)
        fixed_seed = derive(job.params.seed, "score")
        fixed[name] = _successes(school, pair, "score", fixed_seed, settings.episodes)
        say(f"    {name.replace('_', ' ')}: success {np.mean(fixed[name]):.3f}")

    questions, inputs = _probe(school.lesson(new, "gate", job.seed("probe"), PROBE_EPISODES))
    teachers = [school.teacher(folder) for folder in (new.teacher, job.parent.teacher, None)]
    students = [school.student(folder) for folder in (new.student, job.parent.student, None)]
    if job.params.teacher.kind != "model":
        questions = []
    advice = [_advice(teachers[1], teachers[0], question) for question in questions]
    return Evaluation(
        dict(gate),
        dict(fixed),
        _teacher_health(teachers, questions),
        _student_health(students, inputs),
        samples=sorted(advice, key=lambda row: row["parent_says"] == row["new_says"]),
        yardstick=f"{job.params.task} episodes={settings.episodes} seed={job.params.seed}",
    )


def _successes(school: School, pair: Pair, purpose: Purpose, seed: int, count: int) -> list[float]:
    found = []
    for shard, size in shards(count, SHARD_EPISODES):
        lesson = school.lesson(pair, purpose, derive(seed, shard), size)
        while len(lesson.active):
            lesson.step()
        found += [float(lesson.successes[episode]) for episode in range(size)]
    return found


def _probe(lesson: Lesson) -> tuple[list[Question], torch.Tensor]:
    """The commonest real choices that the teacher faces in a lesson, and all the student sees."""
    asked: Counter[Question] = Counter()
    inputs = []
    current: dict[int, object] = {}
    while len(lesson.active):
        for i in lesson.active.tolist():
            if current.get(i) is not (underway := lesson.underway[i]):
                current[i] = underway
                texts = tuple(option.text for option in options(lesson.world.situation(i)))
                asked[underway.prompt, texts] += len(texts) > 1
        inputs.append(lesson.step().inputs)
    return [question for question, _ in (+asked).most_common(PROBE_PROMPTS)], torch.cat(inputs)


def _teacher_health(teachers: list[Teacher], questions: list[Question]) -> Health:
    """Collapse is the share that the teacher lost of its probability for any valid instruction."""
    if not questions:
        return Health(0.0, 0.0, 0.0)
    rows = []
    for question in questions:
        new, parent, start = (torch.tensor(t.log_probs(*question)).double() for t in teachers)
        drifts = [kl(new.log_softmax(0), old.log_softmax(0)) for old in (parent, start)]
        kept = (new.logsumexp(0) - parent.logsumexp(0)).exp().clamp(max=1)
        rows.append(torch.stack([*drifts, 1 - kept]))
    return Health(*torch.stack(rows).mean(0).tolist())


@torch.no_grad()
def _student_health(students: list[Student], inputs: torch.Tensor) -> Health:
    """Collapse is the share of the student's probability that goes to its commonest action."""
    new, parent, start = (student(inputs)[0] for student in students)
    return Health(kl(new, parent).item(), kl(new, start).item(), new.exp().mean(0).max().item())


def _advice(parent: Teacher, new: Teacher, question: Question) -> dict[str, Any]:
    row: dict[str, Any] = {"prompt": question[0]}
    for label, teacher in (("parent", parent), ("new", new)):
        choices = teacher.choices(*question)
        row[f"{label}_says"] = question[1][int(choices.argmax())]
        row[f"{label}_probability"] = round(float(choices.max()), 3)
    return row
