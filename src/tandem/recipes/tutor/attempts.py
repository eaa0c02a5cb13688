"""Attempts, which are episodes where Tandem runs tools, and the turns in them to train on."""

from collections import Counter
from collections.abc import Sequence

from tandem.agents.episode import CUT, FAULTS, Play
from tandem.agents.playing import Ask, Writer, write
from tandem.datasets.conversation import Prompt
from tandem.learning.statistics import known_mean
from tandem.lm.scoring import Question
from tandem.recipes.tutor.records import Attempt
from tandem.recipes.tutor.task import Course


def attempt(course: Course, lm: Writer, asks: Sequence[Ask], name: object = "") -> list[Attempt]:
    written = write(course.toolbox, lm, course.task.tokens, asks, name)
    return [Attempt(x.case.prompt, *y[:2]) for x, y in zip(asks, written, strict=True)]


def to_imitate(prompt: Prompt, text: str) -> list[Question]:
    """Each sound turn of a right answer. So no loss falls on a tool's result."""
    turns = Play.of(text).turns(prompt)
    return [Question(context, (move.said,)) for context, move in turns if move.is_sound]


def as_written(attempt: Attempt) -> list[Question]:
    """Each of its own turns."""
    played = Play.of(attempt.text)
    is_plain_cut = attempt.clipped and attempt.text == played.answer
    return [
        Question(context, (move.said,), ends=not (is_plain_cut or CUT in move.faults))
        for context, move in played.turns(attempt.prompt)
    ]


def tally(attempts: Sequence[Attempt]) -> dict[str, float]:
    plays = [Play.of(attempt.text) for attempt in attempts]
    faults = Counter(fault for each in plays for move in each.moves for fault in move.faults)
    turns = known_mean(len(each.moves) for each in plays)
    unfinished = sum(not each.moves or bool(each.moves[-1].results) for each in plays)
    return {
        "turns": turns,
        "unfinished": unfinished,
        **{f"faults_{fault}": faults[fault] for fault in FAULTS},
    }
