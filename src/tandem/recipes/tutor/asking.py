"""Picks the cases that are most worth a person's correction."""

from itertools import islice

from tandem.datasets.conversation import Prompt, request_in
from tandem.recipes.interface import Episode, Job, Turn
from tandem.recipes.tutor.evaluation import answers
from tandem.recipes.tutor.memory import Memory, solved
from tandem.recipes.tutor.nearest import covering
from tandem.recipes.tutor.params import TutorParams
from tandem.recipes.tutor.task import Course

LOOKED_AT = 2000  # open cases


def questions(job: Job[TutorParams], course: Course, memory: Memory) -> list[Episode]:
    """Up to a quarter are the gate's, which could not otherwise see a gain on a new kind."""
    if not (count := job.params.feedback.questions) or course.task.environment:
        return []
    checked: list[Prompt] = []
    unchecked: list[Prompt] = []
    for case in course.cases.draw("gate", LOOKED_AT, job.seed()):
        (checked if course.can_tell(case) else unchecked).append(case.prompt)
    picked = covering(unchecked, checked, count // 4)

    known = dict.fromkeys(x.prompt for x in solved(course, memory))
    failed = (
        x.prompt
        for x in course.cases.each("training", job.seed())
        if x.prompt not in known and (x.prompt in memory or not course.can_tell(x))
    )
    picked[:0] = covering(list(islice(failed, LOOKED_AT)), list(known), count - len(picked))
    written = answers(job, course, job.parent.student, picked) if picked else []
    asked = [(request_in(x.prompt), x.answer) for x in written]
    return [Episode(request, text, [Turn("student", request, text)]) for request, text in asked]
