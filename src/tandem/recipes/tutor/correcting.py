"""The teacher's part: it answers cases with its notes and the nearest solved ones."""

import json
import math
import random
from collections.abc import Container, Mapping, Sequence
from functools import partial
from itertools import chain, takewhile
from pathlib import Path

import torch

from tandem.agents.episode import Play
from tandem.agents.playing import Ask, play
from tandem.datasets.conversation import Prompt
from tandem.lm.local import store_for
from tandem.lm.sampling import Request, Written
from tandem.lm.scoring import log_probs
from tandem.lm.writers import Key, Writers
from tandem.recipes.adapters import digest, find_adapter
from tandem.recipes.interface import Job
from tandem.recipes.tutor.attempts import to_imitate
from tandem.recipes.tutor.datasets import lessons, schooling
from tandem.recipes.tutor.nearest import nearest
from tandem.recipes.tutor.params import TutorParams
from tandem.recipes.tutor.prompts import Solved, with_failure
from tandem.recipes.tutor.records import Attempt, Correction, Judged
from tandem.recipes.tutor.task import Course
from tandem.text.checkers import agree
from tandem.text.room import room

SAMPLES, TEMPERATURE = 3, 0.9  # for a case that it has failed before


class Teacher:
    """Its model is loaded when it first writes, and is freed with this object."""

    def __init__(
        self, job: Job[TutorParams], course: Course, folder: Path | None, solved: Sequence[Solved]
    ) -> None:
        self._job, self._course, self._folder, self._solved = job, course, folder, solved
        model, self._writers = job.params.teacher, Writers(course.task.endpoints, job.cache)
        adapter = find_adapter(job, "teacher", folder)
        self._key = Key(model.model, adapter, model.max_tokens, model.int8)
        steps = schooling(course.task.warm_start, lessons(course, course.given, 0)).steps
        self._taught = set(course.given if adapter and steps else ())

    def correct(self, attempts: Sequence[Judged], hard: Container[Prompt] = ()) -> list[Correction]:
        """One answer for each attempt's case, and several for those that are `hard`."""
        near = self._nearest([x.prompt for x in attempts], self._solved)
        asked = [
            (attempt, request)
            for attempt, shown in zip(attempts, near, strict=True)
            for request in self._requests(attempt, shown, attempt.prompt in hard)
        ]
        written = self._write(asked)
        pairs = [(attempt, x) for (attempt, _), x in zip(asked, written, strict=True)]
        judged = self._course.judge([Attempt(x.prompt, y.text, y.clipped) for x, y in pairs])
        found = []
        for x, (own, y) in zip(judged, pairs, strict=True):
            is_sound = not (x.clipped or self._course.form.fault(x.prompt, x.answer))
            found.append(
                Correction(**vars(x), trust=belief(x.answer, y.log_prob, own.answer) * is_sound)
            )
        return found

    @torch.no_grad()
    def prefer(self, rivals: Mapping[Prompt, Sequence[str]]) -> dict[Prompt, str]:
        """Of each case's verified answers, the one that it finds likeliest. An endpoint cannot say
        that, and takes the first.

        It is shown only the user's examples, since the answers that were found may share a fault.
        """
        found, course = {prompt: texts[0] for prompt, texts in rivals.items()}, self._course
        if rivals and self._job.params.teacher.trains:
            lm, near = self._writers.local(self._key), self._nearest(list(rivals), course.examples)
            asked = {
                (prompt, text): turns
                for prompt, shown in sorted(zip(rivals, near, strict=True), key=lambda x: str(x[1]))
                for text in rivals[prompt]
                for turns in [to_imitate(self._afresh(prompt, shown), text)]
                if all(lm.holds(x.prompt, x.completions) for x in turns)
            }
            each = iter(log_probs(lm, list(chain(*asked.values()))) if asked else ())
            scores = {key: sum(next(each).item() for _ in turns) for key, turns in asked.items()}
            for prompt, texts in rivals.items():
                found[prompt] = max(texts, key=lambda x: scores.get((prompt, x), -math.inf))
        return found

    def _write(self, asked: Sequence[tuple[Judged, Request]]) -> list[Written]:
        course, key, tokens = self._course, self._key, self._course.task.tokens
        requests, seed = [request for _, request in asked], self._job.seed
        adapter = digest(self._job, "teacher", self._folder)
        if not course.toolbox:
            write = partial(self._writers.write, key, requests, tokens)
            if not self._job.params.teacher.trains:
                return write()
            # Held-out cases come again in each round, as the same batch.
            store = store_for(self._job.cache, key.name, adapter, key.max_tokens, key.int8, tokens)
            written = store.remember(requests, lambda: json.dumps(write()).encode())
            return [Written(*x) for x in json.loads(written)]
        cases = course.cases.by_prompt
        asks = [Ask(cases[x.prompt], y, taken_over(x, seed(x.prompt, y.seed))) for x, y in asked]
        fits = partial(room(key.name, key.max_tokens, course.task.endpoints).fits, tokens=tokens)
        name = seed(adapter, *requests)
        return play(course.toolbox, asks, partial(self._writers.speak, key, tokens), fits, name)

    def _nearest(self, prompts: list[Prompt], solved: Sequence[Solved]) -> list[list[Solved]]:
        return nearest(prompts, solved, self._job.params.teacher.nearest)

    def _afresh(self, prompt: Prompt, shown: list[Solved]) -> Prompt:
        """Near the examples that it has learned, it does best if asked as it was taught."""
        knows = self._taught and 2 * len(self._taught.intersection(shown)) >= len(shown)
        return self._course.brief(prompt, [] if knows else shown)

    def _requests(self, attempt: Judged, shown: list[Solved], is_hard: bool) -> list[Request]:
        """A local teacher first answers afresh. Reading a mistake takes it as long as writing,
        and a small one tends to repeat it.
        """
        first = afresh = self._afresh(attempt.prompt, shown)
        if attempt.is_wrong and (is_hard or not self._job.params.teacher.trains):
            first = self._course.brief(
                with_failure(attempt.prompt, str(Play.of(attempt.text)), attempt.why), shown
            )
        seeds = [self._job.seed(attempt.prompt, n) for n in range(SAMPLES * is_hard)]
        return [Request(first), *(Request(afresh, TEMPERATURE, seed) for seed in seeds)]


def taken_over(attempt: Judged, seed: int) -> Play:
    """The moves that the teacher goes on from, up to one of the student's calls. Half of the
    time, it begins anew.
    """
    played, luck = Play.of(attempt.text).straight(), random.Random(seed)
    sound = list(takewhile(lambda move: move.is_sound, played.moves))
    places = [n for n, move in enumerate(played.moves) if move.results and 0 < n <= len(sound)]
    if not (attempt.is_wrong and places and luck.random() < 0.5):
        return Play()
    return played.first(luck.choice(places))


def belief(text: str, log_prob: float, students: str) -> float:
    """Below 1. The teacher's confidence orders answers, but those that the student shares lead."""
    return (math.exp(log_prob) + agree(text, students)) / 2.1 if text else 0.0
