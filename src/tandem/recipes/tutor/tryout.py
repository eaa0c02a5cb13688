"""Tries both models and the reward on a few cases, as they are before a warm start."""

from itertools import islice

from tandem.agents.episode import Play
from tandem.agents.playing import Ask
from tandem.datasets.conversation import request_in
from tandem.lm.sampling import Request
from tandem.recipes.adapters import frozen
from tandem.recipes.interface import Job
from tandem.recipes.tryout import PROMPTS, SECOND, Tryout, learning_pace, metered
from tandem.recipes.tutor.attempts import as_written, attempt
from tandem.recipes.tutor.correcting import Teacher
from tandem.recipes.tutor.datasets import RUN, lessons, schooling
from tandem.recipes.tutor.material import KEY
from tandem.recipes.tutor.nearest import TOGETHER
from tandem.recipes.tutor.params import TutorParams
from tandem.recipes.tutor.task import Course
from tandem.text.probing import probe


def try_out(job: Job[TutorParams]) -> Tryout:
    params, course, out = job.params, Course(job.params, job.cache), Tryout()
    out.note_cases(cases := course.cases)
    out.gate_cases = len(course.gate(params.evaluate.gate_prompts))
    out.warnings += probe(course.function, cases.attempts, KEY) if course.function else []

    checked = islice(filter(course.can_tell, cases.each("training")), 2 * PROMPTS)
    asks, lm = [Ask(x, Request(x.prompt)) for x in checked], frozen(job, "student", None)
    written, answering = metered(lambda: attempt(course, lm, asks))
    attempts = course.judge(written)
    out.note_student(lm)
    out.note_lengths(sum(x.clipped for x in attempts), len(attempts), "task.tokens", must_end=False)
    out.found["Prompt"] = repr(request_in(attempts[0].prompt)[-200:])
    right = sum(x.verified for x in attempts)
    said = str(Play.of(attempts[0].text))
    out.found["Student"] = f"It gets {right} of {len(attempts)} right. To that prompt: {said!r}"
    out.spread = 0.5 if all(x.reward in (0, 1) for x in attempts) else 0.0

    helping, repairs = 0 * SECOND, 0
    failures = [x for x in attempts if x.is_wrong][: 2 * TOGETHER]
    if failures and params.feedback.cases:
        teacher = Teacher(job, course, None, course.examples)
        teacher.correct(failures[:1])  # which loads it
        found, helping = metered(lambda: teacher.correct(failures))
        helping, repairs = helping / len(failures), sum(x.verified for x in found)
        out.found["Teacher"] = (
            f"It repairs {repairs} of {len(failures)} of the student's failures. To "
            f"{request_in(failures[0].prompt)[-100:]!r}: {str(Play.of(found[0].text))!r}"
        )
        if not repairs:
            out.warnings.append(
                "This teacher may know too little to help. Give it teacher.notes or "
                "task.examples, or name a larger one in teacher.model."
            )
    if not (right or repairs or course.examples):
        out.warnings.append("No answer was verified, so a round may find nothing to learn from.")

    student, training, warm = params.student, params.train_student, params.task.warm_start
    batch = [turn for x in attempts[: training.batch_prompts] for turn in as_written(x)[:1]]
    sizes = student.max_tokens, student.lora_rank
    learn = SECOND * learning_pace(student.model, *sizes, batch, student.int8)
    one, examples = answering / len(asks), min(warm.examples, len(course.examples))
    drawn = cases.draw("training", params.rollouts.prompts)
    samples = sum(params.rollouts.answers if course.can_tell(case) else 1 for case in drawn)
    # A teacher's step on a case costs about twice what answering it does.
    teaching = 2 * helping * params.teacher.trains
    shown = RUN * schooling(warm, lessons(course, course.examples, 0)).steps
    pairs = params.preferences.teacher_pairs * params.feedback.rl * params.train_teacher.epochs
    held_out = out.gate_cases + len(course.fixed(None))
    out.forecast(
        {
            "the warm start, once": warm.epochs * examples * learn + shown * teaching,
            "rollouts": samples * one,
            "feedback": min(len(drawn), params.feedback.cases) * helping,
            "train_teacher": pairs * teaching,
            "train_student": training.steps * training.batch_prompts * learn,
            "evaluate": 2 * held_out * one + bool(pairs) * params.evaluate.repairs * teaching,
        }
    )
    return out
