"""The student's greedy answers, as an app would get them."""

import json
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

from tandem.agents.episode import Play
from tandem.agents.playing import Ask, play, write
from tandem.datasets.conversation import Prompt
from tandem.lm.local import store_for
from tandem.lm.model import LanguageModel
from tandem.lm.sampling import Request
from tandem.recipes.adapters import digest, frozen
from tandem.recipes.interface import Job
from tandem.recipes.tutor.params import TutorParams
from tandem.recipes.tutor.records import Attempt, Judged
from tandem.recipes.tutor.task import Course
from tandem.text.cases import Case
from tandem.text.room import framing


def answers(
    job: Job[TutorParams], course: Course, folder: Path | None, prompts: Sequence[Prompt]
) -> list[Judged]:
    return course.judge(greedy(job, course, folder, [course.cases.by_prompt[x] for x in prompts]))


class _Stale(Exception):
    """A tool's result is not the one that a stored episode had."""


def greedy(
    job: Job[TutorParams], course: Course, folder: Path | None, cases: Sequence[Case]
) -> list[Attempt]:
    """They are stored, since a round's candidate is the next round's parent."""
    student, tokens = job.params.student, job.params.task.tokens
    asks = [Ask(x, Request(x.prompt)) for x in sorted(cases, key=lambda x: repr(x.prompt))]
    adapter = digest(job, "student", folder)
    prompts = [x.case.prompt for x in asks]
    name = job.seed(adapter, *prompts)

    @cache
    def afresh() -> list[Any]:
        lm = frozen(job, "student", folder, exact=True)
        return [x[:2] for x in write(course.toolbox, lm, tokens, asks, name)]

    def refuse(*_: object) -> None:
        raise _Stale

    turns = course.task.turns * bool(course.toolbox)
    store = store_for(job.cache, student.model, adapter, student.max_tokens, tokens, turns)
    written = json.loads(store.remember(prompts, lambda: json.dumps(afresh()).encode()))
    if course.toolbox and not afresh.cache_info().currsize:  # the tools are asked all the same
        again = [x._replace(past=Play.of(y)) for x, (y, _) in zip(asks, written, strict=True)]
        fits = partial(framing(student.model, student.max_tokens).fits, tokens=tokens)
        try:
            written = [x[:2] for x in play(course.toolbox, again, refuse, fits, name)]
        except _Stale:
            written = afresh()
    found = dict(zip(prompts, written, strict=True))
    return [Attempt(case.prompt, *found[case.prompt]) for case in cases]


def answer(job: Job[TutorParams], lm: LanguageModel, cases: Sequence[Case]) -> list[str]:
    asks = [Ask(case, Request(case.prompt)) for case in cases]
    return [x.text for x in write(Course.of(job).toolbox, lm, job.params.task.tokens, asks)]
