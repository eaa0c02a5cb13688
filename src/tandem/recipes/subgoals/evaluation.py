"""Plays held-out episodes, and measures what the gate's guards look at."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import torch
from more_itertools import chunked

from tandem.learning.ppo import kl
from tandem.learning.statistics import known_mean
from tandem.progress import say
from tandem.recipes.interface import Evaluation, Health, Job, Pair
from tandem.recipes.subgoals.curriculum import reached
from tandem.recipes.subgoals.params import SubgoalsParams
from tandem.recipes.subgoals.plain import plain
from tandem.recipes.subgoals.rollout import Rollout
from tandem.recipes.subgoals.simulator import Exam, Simulator
from tandem.recipes.subgoals.student import Student
from tandem.recipes.subgoals.teacher import Teacher

PROBE_EPISODES = 16
PROBE_PROMPTS = 24
Question = tuple[str, tuple[str, ...]]


def evaluate(job: Job[SubgoalsParams], new: Pair, pairs: Mapping[str, Pair]) -> Evaluation:
    simulator, settings = Simulator(job), job.params.evaluate
    # The gate tries every level that the round trained on. The score is always `task.level`'s.
    task, levels = job.params.task, reached(job.params.task, job.parent.student)
    gate, fixed, by_level = {}, {}, dict[str, dict[str, float]]()
    exams = []
    for pair in pairs.values():
        exams += [Exam(pair, "gate", job.seed(), settings.gate_episodes, x) for x in levels]
        exams.append(simulator.fixed(pair))
    marks, results = list(chunked(simulator.examine(exams), len(levels) + 1)), {}
    for name, (*tried, last) in zip(pairs, marks, strict=True):
        won, results[name] = [x.successes for x in tried], last.results
        gate[name], fixed[name] = [x for each in won for x in each], last.successes
        means = dict(zip(levels, map(known_mean, won), strict=True))
        by_level[name] = means if task.curriculum.levels else {}
        on_each = "".join(f", {level} {mean:.3f}" for level, mean in by_level[name].items())
        say(f"    {name.replace('_', ' ')}: success {known_mean(fixed[name]):.3f}{on_each}")

    probe = simulator.rollout(new, "gate", job.seed("probe"), PROBE_EPISODES, levels[-1])
    questions, inputs = _probe(probe)
    teachers = [simulator.teacher(folder) for folder in (new.teacher, job.parent.teacher, None)]
    students = [simulator.student(folder) for folder in (new.student, job.parent.student, None)]
    if not job.params.teacher.learns:
        questions = []
    advice = [_advice(teachers[1], teachers[0], question) for question in questions]
    scored = task.model_dump(exclude={"curriculum"})
    return Evaluation(
        dict(gate),
        dict(fixed),
        _teacher_health(teachers, questions),
        _student_health(students, inputs),
        samples=sorted(advice, key=lambda row: row["parent_says"] == row["new_says"]),
        yardstick=f"{scored} episodes={settings.episodes} seed={job.params.seed}",
        levels=by_level,
        results=results,
        pass_mark=1.0,
        example={"observation": plain(simulator.setting.environments.example), "memory": ""},
    )


def _probe(rollout: Rollout) -> tuple[list[Question], torch.Tensor]:
    """The commonest real choices that the teacher faces in a rollout, and all the student sees."""
    asked: Counter[Question] = Counter()
    inputs = []
    current: dict[int, object] = {}
    while len(rollout.active):
        for i in rollout.active.tolist():
            if current.get(i) is not (underway := rollout.underway[i]):
                current[i] = underway
                asked[underway.prompt, underway.options] += len(underway.options) > 1
        inputs.append(rollout.step().inputs)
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
    """From round 0's random weights it is one way only, since the other grows with any learning."""
    actions = students[0].actions
    new, parent, start = (student(inputs).policy for student in students)
    return Health(actions.drift(new, parent), actions.kl(new, start).item(), actions.collapse(new))


def _advice(parent: Teacher, new: Teacher, question: Question) -> dict[str, Any]:
    row: dict[str, Any] = {"prompt": question[0]}
    for label, teacher in (("parent", parent), ("new", new)):
        choices = teacher.choices(*question)
        row[f"{label}_says"] = question[1][int(choices.argmax())]
        row[f"{label}_probability"] = round(float(choices.max()), 3)
    return row
