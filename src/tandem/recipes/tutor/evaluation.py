"""Scores the student alone, greedy, as an app calls it. A new teacher has a trial of its own."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from tandem.agents.episode import Play, untagged
from tandem.datasets.conversation import Prompt, request_in
from tandem.lm.sampling import Written
from tandem.lm.scoring import Question
from tandem.recipes.adapters import UNCHANGED, health, is_new
from tandem.recipes.interface import Evaluation, Health, Job, Pair, Result
from tandem.recipes.texts import announce, results, yardstick
from tandem.recipes.tutor.answering import answers, greedy
from tandem.recipes.tutor.correcting import Teacher
from tandem.recipes.tutor.memory import recall, solved
from tandem.recipes.tutor.params import TutorParams
from tandem.recipes.tutor.prompts import briefed
from tandem.recipes.tutor.records import Attempt, Judged
from tandem.recipes.tutor.task import Course
from tandem.recipes.tutor.trust import stand_ins
from tandem.text.cases import Case
from tandem.text.checkers import agree
from tandem.text.functions import Outcome
from tandem.text.guards import collapse
from tandem.text.rewards import judged_for_all, mean_metrics
from tandem.text.room import framing

PROBES = {"student": 16, "teacher": 2}  # answers or turns, for the drift
_STAND_INS = "The gate has {:,} of the teacher's answers, beside {:,} cases that the reward checks."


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
    if taught := stand_ins(job, course, params.evaluate.gate_prompts - len(gate)):
        agreed = {x: _against(job, course, x, taught) for x in sorted(students)}
        on_gate = {name: [*on_gate[name], *agreed[x.student]] for name, x in pairs.items()}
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
        note=_STAND_INS.format(len(taught), len(gate)) * bool(taught),
        recurring=True,
        trials={"teacher": gains},
        results={name: _results(course, known[x.student][0]) for name, x in pairs.items()},
        pass_mark=params.task.verified,
        guarded={name: guarded[x.student] for name, x in pairs.items()},
        metrics={
            **mean_metrics(course.reward(scored), "reward_"),
            "abstained": abstained + more,
            "stand_ins": len(taught),
            "too_long": len(course.cases.too_long),
        },
    )


def _against(
    job: Job[TutorParams], course: Course, folder: Path, taught: Mapping[Prompt, str]
) -> list[float]:
    """The rewards, if the teacher's answers were the right ones."""
    given = answers(job, course, folder, list(taught))
    return [course.task.reward_for(agree(x.answer, taught[x.prompt])) for x in given]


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
    written = greedy(job, course, folder, cases) if cases else []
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
    turns = (turn for x in written for turn in Play.of(x.text).turns(x.prompt))
    rows = [Question(x, (move.said,)).rows(lm)[0] for x, move in islice(turns, PROBES[role])]
    texts = [Written(str(Play.of(x.text)), x.clipped) for x in written]
    return health(job, role, folder, rows, collapse(texts))
