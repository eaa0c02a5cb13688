"""The student at work: as a text to read, and as a function."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from tandem.agents.episode import Play
from tandem.agents.playing import Ask, write
from tandem.datasets import sources
from tandem.datasets.conversation import request_in
from tandem.lm.sampling import Request
from tandem.recipes.adapters import frozen
from tandem.recipes.interface import Episode, Job, Pair, Row, Turn
from tandem.recipes.texts import page, prompt_to_answer
from tandem.recipes.tutor.answering import answers
from tandem.recipes.tutor.material import toolbox_of
from tandem.recipes.tutor.params import TutorParams
from tandem.recipes.tutor.records import Judged
from tandem.recipes.tutor.task import Course
from tandem.text.cases import Case
from tandem.text.prompts import system_prompt

SHOWN = 6


def play(job: Job[TutorParams], pair: Pair, out: Path) -> list[Episode]:
    """Some of the fixed cases, as round 0's student answered them and as this one does."""
    course = Course.of(job)
    prompts = course.fixed(job.start_folder)
    before, after = (answers(job, course, x, prompts) for x in (None, pair.student))
    pages = [
        page([("Prompt", request_in(now.prompt)), ("Round 0", _told(then)), ("Now", _told(now))])
        for then, now in zip(before[:SHOWN], after, strict=False)
    ]
    out.write_text("\n\n".join(pages) + "\n", encoding="utf-8")
    return [_traced(x) for x in (after if course.toolbox else after[:SHOWN])]


def _traced(answer: Judged) -> Episode:
    """Each turn is shown only what it had not read before."""
    played, turns = Play.of(answer.text), list[Turn]()
    given = str(played.context(answer.prompt, 0))
    for move in played.moves:
        turns.append(Turn("student", given, move.said))
        calls = move.said.split("\n") if len(move.results) > 1 else [move.said]
        turns += [Turn("tool", *x) for x in zip(calls, move.results, strict=False)]
        given = "\n".join(move.results)
    return Episode(request_in(answer.prompt), _told(answer), turns, answer.is_wrong)


def predictor(job: Job[TutorParams], pair: Pair) -> Callable[[Row], Row]:
    task, lm = job.params.task, frozen(job, "student", pair.student, exact=True)
    system, tools = system_prompt(task.system), job.params.schemas()
    toolbox = toolbox_of(task, job.cache)

    def predict(row: Row) -> Row:
        prompt = prompt_to_answer(row, system, partial(lm.fits, tokens=task.tokens), tools)
        ask = Ask(Case(prompt, [sources.Row("", "", row)]), Request(prompt))
        played = Play.of(write(toolbox, lm, task.tokens, [ask])[0].text)
        return {"answer": played.answer} | ({"episode": str(played)} if toolbox else {})

    return predict


def _told(answer: Judged) -> str:
    verdict = "right" if answer.verified else "cannot tell" if answer.reward is None else "wrong"
    return f"[{verdict}] {Play.of(answer.text)}"
