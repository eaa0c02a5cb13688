"""One round of the recipe, from top to bottom."""

import math
from dataclasses import asdict, replace
from pathlib import Path

from tandem.agents.playing import Ask
from tandem.datasets.records import Preference, read_records, write_json, write_records
from tandem.learning.statistics import known_mean
from tandem.lm.model import if_filled
from tandem.lm.sampling import Request
from tandem.params import Imitation
from tandem.recipes.adapters import is_outdated, sampler, tuner_for, write_untrained
from tandem.recipes.interface import MEMORY, QUESTIONS, Job, Pair, Report, untouched
from tandem.recipes.texts import fix_cases, left_out
from tandem.recipes.training import train_on_pairs
from tandem.recipes.tutor import datasets, learning, selection
from tandem.recipes.tutor.answering import answer
from tandem.recipes.tutor.asking import questions
from tandem.recipes.tutor.attempts import attempt, tally, to_imitate
from tandem.recipes.tutor.evaluation import cases_in, evaluate, grade
from tandem.recipes.tutor.feedback import consult
from tandem.recipes.tutor.intake import intake
from tandem.recipes.tutor.memory import FILE, keep, pick, promise, recall, solved
from tandem.recipes.tutor.params import TutorParams
from tandem.recipes.tutor.records import Advantage, Attempt, Correction, Judged, Progress, Rehearsal
from tandem.recipes.tutor.showing import play, predictor
from tandem.recipes.tutor.task import Course
from tandem.recipes.tutor.tryout import try_out
from tandem.seeds import derive

__all__ = [
    "answer",
    "cases_in",
    "evaluate",
    "feedback",
    "grade",
    "intake",
    "play",
    "predictor",
    "preferences",
    "rollouts",
    "train_student",
    "train_teacher",
    "try_out",
    "warm_start",
    "write_untrained",
]

ATTEMPTS, CORRECTIONS, REPAIRS = "attempts.parquet", "corrections.parquet", "repairs.parquet"
ANSWERS, REHEARSALS = "answers.parquet", "rehearsals.parquet"
SAMPLES = 8  # of each dataset
_NEW_BASE = "The {} has a new base model, which learned from the answers so far."
_NO_LEAD = (
    " On held-out cases the teacher does no better than the student, so it gave no answers that "
    "the reward cannot check."
)


def warm_start(job: Job[TutorParams], out: Pair) -> Report:
    params, course = job.params, Course.of(job)
    fix_cases(lambda: course.cases, out)
    warm, seed = params.task.warm_start, derive(params.seed, "warm start")
    examples = [course.examples[i] for i in pick([1.0] * len(course.examples), warm.examples, seed)]
    size = min(warm.batch_prompts, len(examples)) or 1
    own = [turn for x in examples if warm.epochs for turn in to_imitate(*x)]
    steps = warm.epochs * math.ceil(len(own) / size)
    settings = Imitation(steps=steps, batch_prompts=size, learning_rate=warm.learning_rate)
    too_long = learning.warm(params.student, own, settings, seed, out.student, course.taught_tools)

    if not if_filled(out.student):  # an adapter names its base, which the user may later change
        write_untrained(job, "student", out.student)
    too_long += _teach(job, course, datasets.lessons(course, course.examples, seed), out.teacher)
    return Report({"examples": len(examples), "too_long": too_long})


def _teach(job: Job[TutorParams], course: Course, lessons: list[Rehearsal], out: Path) -> int:
    settings = datasets.schooling(job.params.task.warm_start, lessons)
    shown = [turn for x in lessons if settings.steps for turn in to_imitate(x.prompt, x.answer)]
    seed, tools = job.seed("teacher"), course.taught_tools
    return learning.warm(job.params.teacher, shown, settings, seed, out, tools)


def rollouts(job: Job[TutorParams], out: Path) -> Report:
    """The student attempts each of some cases several times, or once if the reward cannot tell."""
    course, settings = Course.of(job), job.params.rollouts
    memory, cases = recall(course, job.memory), course.cases.draw("training", seed=job.seed())
    promises = [promise(memory.get(case.prompt, Progress(case.prompt))) for case in cases]
    asks = []
    for case in (cases[i] for i in pick(promises, settings.prompts, job.seed("cases"))):
        seeds = (job.seed(case.prompt, n) for n in range(settings.answers))
        several = [Request(case.prompt, settings.temperature, seed) for seed in seeds]
        requests = several if course.can_tell(case) else [Request(case.prompt)]
        asks += [Ask(case, request) for request in requests]
    with sampler(job, "student", job.parent.student, settings.server) as lm:
        attempts = attempt(course, lm, asks, job.seed())
    write_records(out / ATTEMPTS, Attempt, attempts)
    clipped = known_mean(x.clipped for x in attempts)
    limit = "task.tokens or task.turns" if course.toolbox else "task.tokens"
    advice = f"{clipped:.0%} of the attempts ran into {limit}. Raise it." * (clipped > 0.5)
    return Report(
        {
            "attempts": len(attempts),
            "clipped_share": clipped,
            "too_long": len(course.cases.too_long),
            **(tally(attempts) if course.toolbox else {}),
        },
        note=(left_out(course.cases) + advice).strip(),
    )


def feedback(job: Job[TutorParams], rollouts: Path, out: Path) -> Report:
    """The reward judges the attempts, and then the teacher's answers to their cases."""
    course, settings = Course.of(job), job.params.feedback
    written = course.judge(read_records(rollouts / ATTEMPTS, Attempt))
    attempts, before = selection.straightened(written), recall(course, job.memory)
    tried = selection.after_attempts(before, attempts, job.round)
    corrections, bar, preferred, memory, carried_on = consult(job, course, tried, attempts)
    memory, sound = selection.after_weeding(memory, attempts, preferred, job.round)
    repairs: list[Preference] = []
    if settings.rl:
        repairs, memory = datasets.due_repairs(memory, settings.min_pairs)

    own = [replace(x, text=y.text) for x, y in zip(sound, written, strict=True)]
    write_records(out / ATTEMPTS, Judged, own + carried_on)
    write_records(out / CORRECTIONS, Correction, corrections)
    write_records(out / REPAIRS, Preference, repairs)
    keep(memory, out / MEMORY)
    write_json(out / QUESTIONS, asked := list(map(asdict, questions(job, course, memory))))
    had, with_student, now = (
        sum(bool(x.answer) for x in y.values()) for y in (before, tried, memory)
    )
    weeded = sum(x != y for x, y in zip(attempts, sound, strict=True))
    trusted = sum(0 < x.trust < 1 for x in memory.values())
    note = (
        f"The student solved {with_student - had:,} new cases and the teacher "
        f"{now - with_student:,}, which makes {now:,} of {len(course.cases.whole('training')):,}."
        + f" The teacher weeded out {weeded:,} verified attempts." * bool(weeded)
        + f" The reward cannot check {trusted:,} of the answers." * bool(trusted)
        + _NO_LEAD * (bar == math.inf)
    )
    metrics = {
        "reward": known_mean(x.reward for x in attempts),
        "abstained": sum(x.reward is None for x in attempts),
        "corrections": len(corrections),
        "verified_corrections": known_mean(x.verified for x in corrections if x.reward is not None),
        "found_by_student": with_student - had,
        "found_by_teacher": now - with_student,
        "weeded": weeded,
        **({"carried_on": known_mean(x.verified for x in carried_on)} if carried_on else {}),
        "solved": now,
        "trusted": trusted,
        "threshold": bar,
        "questions": len(asked),
        "new_answers": sum(bool(x.answer) and x.since == job.round for x in memory.values()),
    }
    return Report(metrics, note=note)


def preferences(job: Job[TutorParams], feedback: Path, out: Pair) -> Report:
    """The answers that were kept go over the student's failures, and over the teacher's."""
    course, attempts = Course.of(job), read_records(feedback / ATTEMPTS, Judged)
    memory = {x.prompt: x for x in read_records(feedback / MEMORY / FILE, Progress)}
    answers = list(datasets.student_pairs(attempts, memory))
    rehearsals = list(datasets.rehearsals(course.examples, memory, job.round))
    rehearsals += list(datasets.recoveries(rehearsals, attempts))
    write_records(out.student / ANSWERS, Preference, answers)
    write_records(out.student / REHEARSALS, Rehearsal, rehearsals)
    labels = [*datasets.dislikes(course, attempts, job.round), *datasets.advantages(attempts)]
    write_records(out.student / ATTEMPTS, Advantage, labels)

    pairs = datasets.teacher_pairs(course, read_records(feedback / REPAIRS, Preference), job.seed())
    write_records(out.teacher / CORRECTIONS, Preference, pairs)
    if job.params.teacher.trains and is_outdated(job, "teacher", job.parent.teacher):
        lessons = datasets.lessons(course, solved(course, memory), job.seed())
        write_records(out.teacher / REHEARSALS, Rehearsal, lessons)
    # Samples go into git, and logs and tools' results must not. The teacher is shown any case.
    private = course.people.requests
    shown = {
        "answers": [pair for pair in answers if pair.prompt not in private],
        "corrections": [] if private else pairs,
    }
    return Report(
        {"answers": len(answers), "rehearsals": len(rehearsals), "corrections": len(pairs)},
        samples=[
            {"dataset": name, **vars(pair)}
            for name, dataset in shown.items()
            for pair in dataset[:SAMPLES]
            if not course.toolbox
        ],
    )


def train_teacher(job: Job[TutorParams], data: Path, out: Path) -> Report:
    if (data / REHEARSALS).exists() and (lessons := read_records(data / REHEARSALS, Rehearsal)):
        _teach(job, Course.of(job), lessons, out)
        if if_filled(out):
            return Report({"answers": len(lessons)}, note=_NEW_BASE.format("teacher"))
    pairs = read_records(data / CORRECTIONS, Preference)
    return train_on_pairs(job, "teacher", pairs, out, in_order=True)


def train_student(job: Job[TutorParams], data: Path, out: Path) -> Report:
    settings = job.params.train_student
    if not settings.steps:
        return untouched("student", "train_student.steps is 0")
    rehearsals = read_records(data / REHEARSALS, Rehearsal)
    attempts = read_records(data / ATTEMPTS, Advantage)
    if is_new := is_outdated(job, "student", job.parent.student):
        rehearsals, attempts = [replace(x, weight=1.0) for x in rehearsals], []
        steps = math.ceil(settings.max_repeats * len(rehearsals) / settings.batch_prompts)
        settings = settings.model_copy(update={"steps": steps})
    with tuner_for(job, "student") as tuner:
        curve = learning.train(tuner, rehearsals, attempts, settings, job.seed())
    if not curve:
        return untouched("student", "no answer is verified yet, and no case's rewards differ")
    tuner.save(out)
    return Report({"steps": len(curve)}, curve, note=_NEW_BASE.format("student") * is_new)
