"""The student goes on from the teacher's turns: the roll-in of arXiv 2306.11816, on turns."""

from dataclasses import replace
from statistics import fmean

from more_itertools import chunked

from tandem.agents.episode import Play
from tandem.agents.playing import Ask
from tandem.lm.sampling import Request
from tandem.recipes.adapters import frozen
from tandem.recipes.interface import Job
from tandem.recipes.tutor.attempts import attempt
from tandem.recipes.tutor.params import TutorParams
from tandem.recipes.tutor.records import Correction, Judged
from tandem.recipes.tutor.task import Course


def roll_in(
    job: Job[TutorParams], course: Course, found: list[Correction]
) -> tuple[list[Correction], list[Judged]]:
    """The corrections, each with how often the student could carry on from it, and its episodes.

    Where the student ends rightly what the teacher did not, the whole is a correction too.
    """
    settings, pasts = job.params.rollouts, {}
    for x in (x for x in found if x.reward is not None):
        played = Play.of(x.text)
        own = [n for n, move in enumerate(played.moves) if move.results and move.is_sound]
        if own := [n + 1 for n in own if played.start <= n < course.task.turns - 1]:
            pasts[x] = played.first(own[job.seed(x.text) % len(own)])
    if not pasts:
        return found, []
    asks = [
        Ask(
            course.cases.by_prompt[x.prompt],
            Request(x.prompt, settings.temperature, job.seed(x.text, n)),
            past,
        )
        for x, past in pasts.items()
        for n in range(settings.answers)
    ]
    student = frozen(job, "student", job.parent.student)
    judged = course.judge(attempt(course, student, asks, job.seed("roll-in")))
    groups = dict(zip(pasts, chunked(judged, settings.answers), strict=True))
    corrections = []
    for x in found:
        share = fmean(y.verified for y in groups[x]) if x in groups else None
        corrections.append(replace(x, likelihood=share))
        if share and not x.verified:
            best = next(y for y in groups[x] if y.verified)
            corrections.append(Correction(**vars(best), trust=1.0, likelihood=share))
    return corrections, judged
