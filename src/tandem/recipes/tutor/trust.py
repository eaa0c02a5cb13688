"""How far the teacher's answers count where the reward cannot tell, in training and at the gate."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import filterfalse, islice

from tandem.datasets.conversation import Prompt
from tandem.learning.statistics import lead, paired_sums
from tandem.recipes.interface import Job
from tandem.recipes.tutor.answering import answers
from tandem.recipes.tutor.correcting import Teacher
from tandem.recipes.tutor.memory import recall, solved
from tandem.recipes.tutor.params import TutorParams
from tandem.recipes.tutor.records import Correction, Judged
from tandem.recipes.tutor.task import Course

CALIBRATION = 48  # held-out cases, at most


def calibrate(job: Job[TutorParams], course: Course, teacher: Teacher) -> float:
    """The round's threshold."""
    held_out = answers(job, course, job.parent.student, course.gate(CALIBRATION))
    held_out = [x for x in held_out if x.reward is not None]
    # It must not learn here that an attempt is wrong, since it will not know that either.
    return threshold(held_out, teacher.correct([replace(x, reward=None) for x in held_out]))


def threshold(attempts: Sequence[Judged], corrections: Sequence[Correction]) -> float:
    """From held-out cases: the lowest trust above which the teacher gains most on the student.

    Doubtful answers are those to hard cases, so a tie keeps them. With no gain, it is infinite.
    But the cases are few, and the student was promoted on them. So a teacher that wins any keeps
    all its answers, unless those below the threshold lose by over a standard error.
    """
    gains = [(y.trust, y.verified - x.verified) for x, y in zip(attempts, corrections, strict=True)]
    bars = [math.inf, *sorted(trust for trust, _ in gains)]
    best = max(bars, key=lambda bar: sum(gain for trust, gain in gains if trust >= bar))
    below = [gain for trust, gain in gains if trust < best]
    is_chance = lead(*paired_sums(below, 0)) >= -1
    return 0.0 if is_chance and any(gain > 0 for _, gain in gains) else best


def settled(correction: Correction, bar: float) -> float:
    """Its trust, once the reward and the threshold have had their say."""
    if correction.reward is None:
        return correction.trust * (correction.trust >= bar)
    return float(correction.verified)


def stand_ins(job: Job[TutorParams], course: Course, wanted: int) -> dict[Prompt, str]:
    """The teacher's trusted answers to gate cases that the reward cannot check.

    There are none until the student has learned from such answers. No student has a say in which
    are trusted, or the gate would favour it.
    """
    unchecked = list(islice(filterfalse(course.can_tell, course.cases.each("gate")), wanted))
    memory = recall(course, job.memory) if unchecked else {}
    if not any(0 < x.trust < 1 for x in memory.values()):
        return {}
    teacher = Teacher(job, course, job.parent.teacher, solved(course, memory))
    if (bar := calibrate(job, course, teacher)) == math.inf:
        return {}
    found = teacher.correct([Judged(x.prompt, "", False, None, "", False) for x in unchecked])
    return {x.prompt: x.answer for x in found if settled(x, bar)}
