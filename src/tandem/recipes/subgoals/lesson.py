"""The student acts in a batch of episodes, and the teacher instructs it whenever a stretch ends."""

from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tandem.recipes.interface import Job, Pair
from tandem.recipes.subgoals import prompts
from tandem.recipes.subgoals.episodes import Purpose, episode_seeds
from tandem.recipes.subgoals.grammar import Subgoal, Verb, is_met, options
from tandem.recipes.subgoals.params import SubgoalsParams, Task
from tandem.recipes.subgoals.records import Stretch
from tandem.recipes.subgoals.student import ENCODED, Student, encode, features, load_student
from tandem.recipes.subgoals.teacher import Teacher
from tandem.recipes.subgoals.values import Values
from tandem.recipes.subgoals.world import Array, World
from tandem.seeds import derive


class Step(NamedTuple):
    """One step of every active episode. All fields are [active, ...]."""

    inputs: Tensor
    actions: Tensor
    log_probs: Tensor  # of the actions taken
    values: Tensor
    reward: Tensor  # the task's own
    met: Tensor
    terminated: Tensor  # the subgoal was met or broken, or the episode truly ended
    truncated: Tensor  # the stretch or the episode ran out of time
    next_inputs: Tensor  # under the same instruction, before any reset


@dataclass
class _Underway:
    situation: str
    prompt: str
    instruction: str
    explored: bool
    action_before: int
    views: list[bytes]
    actions: list[int] = field(default_factory=list)


class Lesson:
    """`explore` is the share of instructions drawn at random. With `repeat`, a new episode follows
    each one that ends. With `record`, finished stretches gather in `stretches`.
    """

    def __init__(
        self,
        world: World,
        teacher: Teacher,
        student: Student,
        values: Values,
        *,
        task: Task,
        seed: int,
        explore: float = 0.0,
        repeat: bool = False,
        record: bool = False,
    ) -> None:
        self.world, self._teacher, self._student, self._values = world, teacher, student, values
        taught = teacher.settings.kind != "none"
        self._limit = task.subgoal_steps if taught else np.inf
        self._strict = task.strict and taught
        self._explore, self._repeat, self._record = explore, repeat, record
        self._realtime = teacher.settings.realtime_feedback
        self._rng = np.random.default_rng(seed)

        self.active = np.arange(world.size)
        self.stretches: list[Stretch] = []
        self.successes: dict[int, bool] = {}  # by the number of the episode, as they end
        self.underway: dict[int, _Underway] = {}
        self._episodes = np.arange(world.size)
        self._subgoals = np.zeros((world.size, 3), np.int64)
        self._encoded = np.zeros((world.size, ENCODED), np.uint8)
        self._ages = np.zeros(world.size, np.int64)
        self._remarks = [""] * world.size
        self._instruct(self.active, self._draw())
        self._inputs = self._observe(self.active)

    @torch.no_grad()
    def step(self) -> Step:
        ids, inputs, draws = self.active, self._inputs, self._draw()
        log_probs, values = self._student(inputs)
        actions = pick(log_probs.exp().numpy(), draws[ids, 2])
        result = self.world.step(ids, actions)
        met = is_met(self._subgoals[ids], self.world.views[ids], result.discovered)
        self._ages[ids] += 1
        ended = result.terminated | result.truncated
        terminated = met | result.terminated
        if self._strict:
            terminated |= result.handled
        over = terminated | ended | (self._ages[ids] >= self._limit)
        next_inputs = self._observe(ids)

        if self._record or self._realtime:
            for i, action in zip(ids.tolist(), actions.tolist(), strict=True):
                self.underway[i].actions.append(action)
                self.underway[i].views.append(self.world.views[i].tobytes())
            for k in np.flatnonzero(over):
                self._close(ids[k], bool(met[k]), float(result.reward[k]), result.terminated[k])
        for i, reward in zip(ids[ended], result.reward[ended], strict=True):
            self.successes[int(self._episodes[i])] = bool(reward > 0)  # failure ends episodes too
            self._remarks[i] = ""

        going = np.ones_like(ended) if self._repeat else ~ended
        if self._repeat and ended.any():
            self.world.reset(ids[ended])
            self._episodes[ids[ended]] += self.world.size
        self.active, self._inputs = ids[going], next_inputs[torch.from_numpy(going)]
        if (asking := over[going]).any():
            self._instruct(self.active[asking], draws)
            self._inputs[torch.from_numpy(asking)] = self._observe(self.active[asking])

        taken = torch.from_numpy(actions)
        chosen = log_probs.gather(1, taken[:, None]).squeeze(1)
        outcome = map(torch.from_numpy, (result.reward, met, terminated, over & ~terminated))
        return Step._make((inputs, taken, chosen, values, *outcome, next_inputs))

    def _draw(self) -> Array:
        """Uniform numbers for exploring, the teacher and the student, for ended episodes too.

        So an episode has the same luck whichever pair plays it, which sharpens paired tests.
        """
        return self._rng.random((self.world.size, 3))

    def _observe(self, ids: Array) -> Tensor:
        return features(self.world.views[ids], self._encoded[ids], self.world.last_actions[ids])

    def _instruct(self, ids: Array, draws: Array) -> None:
        for i in ids.tolist():
            situation = self.world.situation(i)
            description = prompts.describe(situation)
            prompt = prompts.advice_prompt(description, self._remarks[i])
            allowed, explored = options(situation), False
            if self._teacher.settings.kind == "none":
                subgoal = Subgoal(situation.mission, Verb.MISSION)
            elif explored := bool(draws[i, 0] < self._explore) or len(allowed) == 1:
                subgoal = allowed[int(draws[i, 1] * len(allowed))]
            else:
                choices = self._teacher.choices(prompt, tuple(option.text for option in allowed))
                subgoal = allowed[int(pick(choices, draws[i, 1]))]
            self._subgoals[i], self._encoded[i] = subgoal[1:], encode(subgoal.text)
            self._ages[i] = 0
            before, view = int(self.world.last_actions[i]), self.world.views[i].tobytes()
            self.underway[i] = _Underway(
                description, prompt, subgoal.text, explored, before, [view]
            )

    def _close(self, i: int, met: bool, reward: float, terminated: bool) -> None:
        so_far: dict[str, Any] = vars(self.underway[i]).copy()
        stretch = Stretch(
            views=b"".join(so_far.pop("views")),
            **so_far,
            episode=int(self._episodes[i]),
            met=met,
            reward=reward,
            terminated=bool(terminated),
            next_situation=prompts.describe(self.world.situation(i)),
        )
        if self._record:
            self.stretches.append(stretch)
        if self._realtime:
            self._remarks[i] = prompts.advantage_remark(self._values.advantage(stretch))


class School:
    """Sets up lessons for any pair, and loads each model once."""

    def __init__(self, job: Job[SubgoalsParams]) -> None:
        self._job, params = job, job.params

        def teacher(folder: Path | None) -> Teacher:
            return Teacher(params.teacher, folder, job.cache)

        def student(folder: Path | None) -> Student:
            return load_student(folder, params.student.hidden, params.seed)

        self.teacher, self.student = cache(teacher), cache(student)

    def lesson(
        self, pair: Pair, purpose: Purpose, seed: int, size: int, render: bool = False, **mode: Any
    ) -> Lesson:
        task = self._job.params.task
        return Lesson(
            World(task.level, episode_seeds(purpose, derive(seed, "episodes"), size), render),
            self.teacher(pair.teacher),
            self.student(pair.student),
            Values.load(pair.student),
            task=task,
            seed=seed,
            **mode,
        )


def pick(probabilities: Array, draws: Array) -> Array:
    """Sample from [..., choices] with one uniform number for each row."""
    below = probabilities.cumsum(-1)[..., :-1] <= draws[..., None]
    return np.asarray(below.sum(-1))
