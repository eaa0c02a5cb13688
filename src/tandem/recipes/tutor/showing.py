"""The student at work: as a text to read, and as a function."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from tandem.datasets.conversation import request_in
from tandem.lm.sampling import Request, sample
from tandem.recipes.adapters import frozen
from tandem.recipes.interface import Episode, Job, Pair, Row, Turn
from tandem.recipes.texts import page, prompt_to_answer
from tandem.recipes.tutor.evaluation import answers
from tandem.recipes.tutor.params import TutorParams
from tandem.recipes.tutor.records import Judged
from tandem.recipes.tutor.task import Course
from tandem.text.prompts import system_prompt, tools_of

SHOWN = 6


def play(job: Job[TutorParams], pair: Pair, out: Path) -> list[Episode]:
    """Some of the fixed cases, as round 0's student answered them and as this one does."""
    course = Course.of(job)
    prompts = course.fixed(job.start_folder)
    before, after = (answers(job, course, x, prompts)[:SHOWN] for x in (None, pair.student))
    pages = [
        page([("Prompt", request_in(now.prompt)), ("Round 0", _told(then)), ("Now", _told(now))])
        for then, now in zip(before, after, strict=True)
    ]
    out.write_text("\n\n".join(pages) + "\n", encoding="utf-8")
    return [
        Episode(request_in(x.prompt), _told(x), [Turn("student", str(x.prompt), x.text)])
        for x in after
    ]


def predictor(job: Job[TutorParams], pair: Pair) -> Callable[[Row], Row]:
    task, lm = job.params.task, frozen(job, "student", pair.student, exact=True)
    system, tools = system_prompt(task.system), tools_of(task.tools)

    def predict(row: Row) -> Row:
        prompt = prompt_to_answer(row, system, partial(lm.fits, tokens=task.tokens), tools)
        return {"answer": sample(lm, [Request(prompt)], task.tokens)[0].text}

    return predict


def _told(answer: Judged) -> str:
    verdict = "right" if answer.verified else "cannot tell" if answer.reward is None else "wrong"
    return f"[{verdict}] {answer.text}"
