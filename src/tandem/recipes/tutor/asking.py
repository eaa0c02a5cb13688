"""Picks the cases that are most worth a person's correction."""

import math
from itertools import islice

from tandem.agents.playing import Ask, write
from tandem.datasets.conversation import Prompt, request_in
from tandem.lm.sampling import Request
from tandem.recipes.adapters import frozen
from tandem.recipes.interface import Episode, Job, Turn
from tandem.recipes.tutor.memory import Memory, solved
from tandem.recipes.tutor.nearest import covering
from tandem.recipes.tutor.params import TutorParams
from tandem.recipes.tutor.records import Attempt
from tandem.recipes.tutor.task import Course

LOOKED_AT = 2000  # open cases
TRIED = 3  # by the student, for each that is picked


def questions(job: Job[TutorParams], course: Course, memory: Memory) -> list[Episode]:
    """An eighth are the gate's, which could not otherwise see a gain on a new kind."""
    if not (count := job.params.feedback.questions) or course.task.environment:
        return []
    checked: list[Prompt] = []
    unchecked: list[Prompt] = []
    for case in course.cases.draw("gate", LOOKED_AT, job.seed()):
        (checked if course.can_tell(case) else unchecked).append(case.prompt)
    gates = covering(unchecked, checked, (count + 4) // 8)

    known = dict.fromkeys(x.prompt for x in solved(course, memory))
    failed = (
        x.prompt
        for x in course.cases.each("training", job.seed())
        if x.prompt not in known and (x.prompt in memory or not course.can_tell(x))
    )
    wanted = count - len(gates)
    typical = covering(list(islice(failed, LOOKED_AT)), list(known), TRIED * wanted)
    tried = _try(job, course, typical + gates)
    doubted = sorted(typical, key=lambda x: tried[x][0])[: max(wanted, len(typical) // 2)]
    asked = [(request_in(x), tried[x][1]) for x in covering(doubted, list(known), wanted) + gates]
    return [Episode(request, text, [Turn("student", request, text)]) for request, text in asked]


def _try(
    job: Job[TutorParams], course: Course, prompts: list[Prompt]
) -> dict[Prompt, tuple[float, str]]:
    """The student's answer to each, after its chance of that, or 0 if it is known to be wrong."""
    if not prompts:
        return {}
    asks = [Ask(course.cases.by_prompt[x], Request(x)) for x in prompts]
    lm = frozen(job, "student", job.parent.student)
    written = write(course.toolbox, lm, course.task.tokens, asks, job.seed("questions"))
    judged = course.judge([Attempt(x, *y[:2]) for x, y in zip(prompts, written, strict=True)])
    return {
        x.prompt: (math.exp(y.log_prob) * (not x.is_wrong), x.answer)
        for x, y in zip(judged, written, strict=True)
    }
