"""Plays episodes with any pair. Each level and each model is loaded once."""

from collections.abc import Sequence
from functools import cache, partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from tandem.cluster import spread
from tandem.progress import Ticker
from tandem.recipes.interface import Job, Pair, Result
from tandem.recipes.subgoals import curriculum, judging
from tandem.recipes.subgoals.episodes import Purpose, episode_seeds, shards
from tandem.recipes.subgoals.params import SubgoalsParams
from tandem.recipes.subgoals.rollout import Rollout
from tandem.recipes.subgoals.rules import Rules
from tandem.recipes.subgoals.student import Student, load_student
from tandem.recipes.subgoals.teacher import Teacher
from tandem.recipes.subgoals.values import Values
from tandem.recipes.subgoals.world import Setting, World
from tandem.runtime import once
from tandem.seeds import derive

_TOLD = 12  # instructions, in an episode's account


class Exam(NamedTuple):
    pair: Pair
    purpose: Purpose
    seed: int
    episodes: int
    level: str = ""


class Marks(NamedTuple):
    results: list[Result]  # of each episode
    steps: int

    @property
    def successes(self) -> list[float]:
        return [result.reward or 0.0 for result in self.results]


class Simulator:
    """A new rollout may take over the environments of its level's last, so hold one at a time."""

    def __init__(self, job: Job[SubgoalsParams]) -> None:
        self.job = job
        params = self._params = job.params
        rules = partial(Rules, root=job.root, judged=params.teacher.judges)
        setting = self.setting = Setting(rules(params.task.level))
        self._settings = {x: Setting(rules(x)) for x in params.task.curriculum.levels}
        for easier in self._settings.values():
            easier.require_like(setting)

        def teacher(folder: Path | None) -> Teacher:
            return Teacher(params.teacher, folder, job.cache, setting.rules.interchangeable)

        def student(folder: Path | None) -> Student:
            shape = setting.encoder.layout, setting.actions, params.student
            return load_student(job.folder("student", folder), *shape, params.seed)

        self.teacher, self.student = cache(teacher), cache(student)

    def __reduce__(self) -> Any:
        return once, (Simulator, self.job)

    def rollout(
        self,
        pair: Pair,
        purpose: Purpose,
        seed: int,
        size: int,
        level: str = "",
        render: bool = False,
        followed: judging.Followed | None = None,
        **mode: Any,
    ) -> Rollout:
        """On `task.level`, unless `level` is one of the curriculum's. `followed` are newer
        judgements than the student's own.
        """
        setting, task = self._settings.get(level, self.setting), self._params.task
        seeds = episode_seeds(purpose, derive(seed, "episodes"), size)
        return Rollout(
            World(setting, seeds, render, tuple(task.held_out), purpose == "score"),
            self.teacher(pair.teacher),
            self.student(pair.student),
            Values.load(pair.student),
            followed or judging.load(pair.student),
            task=task,
            seed=seed,
            **mode,
        )

    def course(self, pair: Pair, seed: int, size: int, **mode: Any) -> curriculum.Course:
        """Endless training on the pair's level, with a share for those that it has mastered."""
        task = self._params.task
        seats = curriculum.seats(
            curriculum.reached(task, pair.student), size, task.curriculum.rehearsal
        )
        rollouts = [
            self.rollout(
                pair, "training", derive(seed, n) if n else seed, count, level, repeat=True, **mode
            )
            for n, (level, count) in enumerate(seats.items())
        ]
        return curriculum.Course(rollouts)

    def examine(self, exams: Sequence[Exam]) -> list[Marks]:
        """Every episode is played to its end. The shards of all exams are spread together."""
        parts = [
            (n, exam._replace(seed=derive(exam.seed, shard), episodes=size))
            for n, exam in enumerate(exams)
            for shard, size in shards(exam.episodes, self.setting.environments.at_once)
        ]
        marks, ticker = [Marks([], 0) for _ in exams], Ticker(len(parts), "shards")
        for done, more in enumerate(spread(self._sit, [part for _, part in parts])):
            n = parts[done][0]
            marks[n] = Marks(marks[n].results + more.results, marks[n].steps + more.steps)
            ticker.tick(done + 1)
        return marks

    def fixed(self, pair: Pair) -> Exam:
        """On the held-out episodes that give the score."""
        return Exam(
            pair, "score", derive(self._params.seed, "score"), self._params.evaluate.episodes
        )

    def scores(self, pair: Pair) -> list[float]:
        return self.examine([self.fixed(pair)])[0].successes

    def _sit(self, exam: Exam) -> Marks:
        rollout = self.rollout(*exam)
        starts = [underway.situation for underway in rollout.underway.values()]
        while len(rollout.active):
            rollout.step()
        results = [
            Result(starts[i], _in_words(rollout.told[i]), float(won))
            for i, won in sorted(rollout.successes.items())
        ]
        return Marks(results, rollout.steps)


def _in_words(instructions: list[str]) -> str:
    runs = [(text, len(list(same))) for text, same in groupby(instructions)]
    parts = [text + f" ({count} times)" * (count > 1) for text, count in runs]
    return "; ".join(parts[:_TOLD]) + f"; and {len(parts) - _TOLD} more" * (len(parts) > _TOLD)
