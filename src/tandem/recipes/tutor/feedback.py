"""Decides which cases the teacher answers or weeds, and how far its answers are trusted."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, islice
from typing import NamedTuple

import torch

from tandem.datasets.conversation import Prompt
from tandem.lm.scoring import Question, read
from tandem.recipes.adapters import frozen
from tandem.recipes.interface import Job
from tandem.recipes.tutor.correcting import SAMPLES, Teacher
from tandem.recipes.tutor.memory import Memory, need, pick, solved
from tandem.recipes.tutor.params import TutorParams
from tandem.recipes.tutor.records import Correction, Judged
from tandem.recipes.tutor.rolling_in import roll_in
from tandem.recipes.tutor.selection import after_corrections, groups, rivals, straightened, telling
from tandem.recipes.tutor.task import Course
from tandem.recipes.tutor.trust import calibrate, settled


class Advice(NamedTuple):
    corrections: list[Correction]
    threshold: float  # of trust. It is NaN if the reward can tell on all of the round's cases.
    preferred: dict[Prompt, str]  # for cases that have several verified answers
    memory: Memory  # with the corrections
    carried_on: list[Judged]  # the student's episodes after some of the teacher's turns


def consult(
    job: Job[TutorParams], course: Course, memory: Memory, attempts: Sequence[Judged]
) -> Advice:
    budget, bar = job.params.feedback.cases, math.nan
    teacher = Teacher(job, course, job.parent.teacher, solved(course, memory))
    own, given = groups(attempts), {example.prompt for example in course.examples}
    unchecked = {x.prompt for x in attempts if x.reward is None}
    unchecked |= {x for x in own if not course.can_tell(course.cases.by_prompt[x])}
    if budget and unchecked:
        bar = calibrate(job, course, teacher)
    cases = [x for x in own if x not in given and not (x in unchecked and bar == math.inf)]
    hard = {x for x in cases if memory[x].corrected and not memory[x].answer} - unchecked
    cases = [cases[i] for i in pick([need(memory[x]) for x in cases], budget, job.seed("cases"))]
    spent = accumulate(1 + SAMPLES * (x in hard) for x in cases)
    asked = [telling(own[x]) for x, cost in zip(cases, spent, strict=True) if cost <= budget]
    found = [replace(x, trust=settled(x, bar)) for x in teacher.correct(asked, hard)]
    found, carried_on = (
        roll_in(job, course, found) if course.toolbox else (_with_likelihoods(job, found), [])
    )
    memory = after_corrections(memory, attempts, straight := straightened(found), job.round)
    disputed = islice(rivals(memory, attempts, straight).items(), budget // 2)
    return Advice(found, bar, teacher.prefer(dict(disputed)), memory, carried_on)


@torch.no_grad()
def _with_likelihoods(job: Job[TutorParams], found: list[Correction]) -> list[Correction]:
    verified = groups(dict.fromkeys(x for x in found if x.verified)).values()
    if not (rivals := [x for group in verified if len(group) > 1 for x in group]):
        return found
    student = frozen(job, "student", job.parent.student)
    readings = read(student, [Question(x.prompt, (x.text,)).rows(student)[0] for x in rivals])
    known = {x: y.chosen.mean().item() for x, y in zip(rivals, readings, strict=True)}
    return [replace(x, likelihood=known.get(x)) for x in found]
