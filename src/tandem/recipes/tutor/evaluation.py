"""Scores the student alone, greedy, as an app calls it. A new teacher has a trial of its own."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from tandem.agents.episode import Play, untagged
from tandem.agents.playing import Ask, play, write
from tandem.datasets.conversation import Prompt, request_in
from tandem.lm.local import store_for
from tandem.lm.model import LanguageModel
from tandem.lm.sampling import Request, Written
from tandem.lm.scoring import Question
from tandem.recipes.adapters import UNCHANGED, digest, frozen, health, is_new
from tandem.recipes.interface import Evaluation, Health, Job, Pair, Result
from tandem.recipes.texts import announce, results, yardstick
from tandem.recipes.tutor.correcting import Teacher
from tandem.recipes.tutor.memory import recall, solved
from tandem.recipes.tutor.params import TutorParams
from tandem.recipes.tutor.prompts import briefed
from tandem.recipes.tutor.records import Attempt, Judged
from tandem.recipes.tutor.task import Course
from tandem.text.cases import Case
from tandem.text.functions import Outcome
from tandem.text.guards import collapse
from tandem.text.rewards import judged_for_all, mean_metrics
from tandem.text.room import framing

PROBES = {"student": 16, "teacher": 2}  # texts, for the drift


def answers(
    job: Job[TutorParams], course: Course, folder: Path | None, prompts: Sequence[Prompt]
) -> list[Judged]:
    return course.judge(_write(job, course, folder, [course.cases.by_prompt[x] for x in prompts]))


class _Stale(Exception):
    """A tool's result is not the one that a stored episode had."""


def _write(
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


def cases_in(job: Job[TutorParams], source: str) -> list[Case]:
    return Course.of(job).cases_in(source)


def grade(job: Job[TutorParams], written: Sequence[tuple[Case, str]]) -> list[Outcome]:
    return Course.of(job).grade(written)


def evaluate(job: Job[TutorParams], new: Pair, pairs: Mapping[str, Pair]) -> Evaluation:
    params, course = job.params, Course.of(job)
    fixed, gate = (
        course.fixed(job.start_folder),
        course.gate(params.evaluate.gate_prompts, job.seed()),
    )
    students = {new.student, *(pair.student for pair in pairs.values())}
    known = {
        x: (answers(job, course, x, fixed), answers(job, course, x, gate)) for x in sorted(students)
    }
    (on_fixed, abstained), (on_gate, more) = (
        judged_for_all({name: _rewards(known[x.student][part]) for name, x in pairs.items()})
        for part in (0, 1)
    )
    announce(on_fixed)
    guarded = {x: _guarded(job, course, x) for x in students}
    scored, tested = known[new.student]
    failures = [x for x in tested if x.is_wrong]
    teacher, gains, samples = _trial(job, course, new, failures[: params.evaluate.repairs])
    return Evaluation(
        on_gate,
        on_fixed,
        teacher,
        _health(job, "student", new.student, tested),
        samples,
        yardstick=yardstick(params.task, fixed),
        example=_example(course, fixed[0]),
        recurring=True,
        trials={"teacher": gains},
        results={name: _results(course, known[x.student][0]) for name, x in pairs.items()},
        pass_mark=params.task.verified,
        guarded={name: guarded[x.student] for name, x in pairs.items()},
        metrics={
            **mean_metrics(course.reward(scored), "reward_"),
            "abstained": abstained + more,
            "too_long": len(course.cases.too_long),
        },
    )


def _example(course: Course, prompt: Prompt) -> dict[str, Any]:
    row = course.cases.by_prompt[prompt].rows[0].cells if course.task.environment else {}
    return {**json.loads(json.dumps(row, default=str)), "prompt": request_in(untagged(prompt))}


def _rewards(judged: Sequence[Judged]) -> Any:
    return [answer.reward for answer in judged]


def _results(course: Course, judged: Sequence[Judged]) -> list[Result]:
    cases = [course.cases.by_prompt[x.prompt] for x in judged]
    texts = (str(Play.of(x.text)) for x in judged)
    return results(cases, texts, (Outcome(x.reward, x.why) for x in judged))


def _guarded(job: Job[TutorParams], course: Course, folder: Path) -> list[str]:
    """Each by its place, since the gate's reason goes into git and the rows may be private."""
    cases = course.guarded
    written = _write(job, course, folder, cases) if cases else []
    outcomes = course.grade([(case, x.text) for case, x in zip(cases, written, strict=True)])
    given = enumerate(outcomes, start=1)
    return [f"row {n} of {course.task.guarded}" for n, x in given if course.task.passes(x.reward)]


def _trial(
    job: Job[TutorParams], course: Course, new: Pair, failures: Sequence[Judged]
) -> tuple[Health, list[float], list[dict[str, Any]]]:
    """For each held-out failure: 1 if only the new teacher repairs it, -1 if only the old."""
    if not (failures and is_new(job, "teacher", new.teacher)):
        return UNCHANGED, [], []
    known = solved(course, recall(course, job.memory))
    before, after = (
        Teacher(job, course, folder, known).correct(failures)
        for folder in (job.parent.teacher, new.teacher)
    )
    gains = [float(now.verified - then.verified) for then, now in zip(before, after, strict=True)]
    samples = [
        {
            "prompt": request_in(failures[i].prompt),
            "parent_says": before[i].answer,
            "new_says": after[i].answer,
        }
        for i in sorted(range(len(gains)), key=lambda i: -abs(gains[i]))
        if failures[i].prompt not in course.people.requests  # since samples go into git
    ]
    asked = [replace(x, prompt=briefed(x.prompt, course.notes)) for x in after]
    return _health(job, "teacher", new.teacher, asked), gains, samples


def _health(job: Job[TutorParams], role: str, folder: Path, written: Sequence[Attempt]) -> Health:
    if not is_new(job, role, folder):
        return UNCHANGED
    lm = framing(job.params.model(role).model, job.params.model(role).max_tokens)
    turns = (turn for x in written[: PROBES[role]] for turn in Play.of(x.text).turns(x.prompt))
    rows = [Question(context, (move.said,)).rows(lm)[0] for context, move in turns]
    texts = [Written(str(Play.of(x.text)), x.clipped) for x in written]
    return health(job, role, folder, rows, collapse(texts))
