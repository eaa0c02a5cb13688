"""Sets up lessons for any pair. The task and each model are loaded once."""

from functools import cache
from pathlib import Path
from typing import Any

from tandem.recipes.interface import Job, Pair
from tandem.recipes.subgoals.episodes import Purpose, episode_seeds, shards
from tandem.recipes.subgoals.lesson import Lesson
from tandem.recipes.subgoals.params import SubgoalsParams
from tandem.recipes.subgoals.rules import Rules
from tandem.recipes.subgoals.student import Student, load_student
from tandem.recipes.subgoals.teacher import Teacher
from tandem.recipes.subgoals.values import Values
from tandem.recipes.subgoals.world import Setting, World
from tandem.seeds import derive


class School:
    """A new lesson may take over the last one's environments, so hold one at a time."""

    def __init__(self, job: Job[SubgoalsParams]) -> None:
        params = self._params = job.params
        setting = self.setting = Setting(Rules(params.task.level, job.root))

        def teacher(folder: Path | None) -> Teacher:
            return Teacher(params.teacher, folder, job.cache)

        def student(folder: Path | None) -> Student:
            shape = setting.senses.layout, setting.actions, params.student
            return load_student(folder, *shape, params.seed)

        self.teacher, self.student = cache(teacher), cache(student)

    def lesson(
        self, pair: Pair, purpose: Purpose, seed: int, size: int, render: bool = False, **mode: Any
    ) -> Lesson:
        return Lesson(
            World(self.setting, episode_seeds(purpose, derive(seed, "episodes"), size), render),
            self.teacher(pair.teacher),
            self.student(pair.student),
            Values.load(pair.student),
            task=self._params.task,
            seed=seed,
            **mode,
        )

    def successes(self, pair: Pair, purpose: Purpose, seed: int, count: int) -> list[float]:
        found = []
        for shard, size in shards(count, self.setting.environments.at_once):
            lesson = self.lesson(pair, purpose, derive(seed, shard), size)
            while len(lesson.active):
                lesson.step()
            found += [float(lesson.successes[episode]) for episode in range(size)]
        return found

    def scores(self, pair: Pair) -> list[float]:
        """On the fixed held-out episodes."""
        seed = derive(self._params.seed, "score")
        return self.successes(pair, "score", seed, self._params.evaluate.episodes)
