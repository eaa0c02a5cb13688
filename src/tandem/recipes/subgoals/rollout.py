"""The student acts in a batch of episodes, and the teacher instructs it whenever a stretch ends."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tandem.recipes.subgoals import judging, params, prompts
from tandem.recipes.subgoals.actions import pick
from tandem.recipes.subgoals.environments import Array
from tandem.recipes.subgoals.records import Stretch
from tandem.recipes.subgoals.student import Student
from tandem.recipes.subgoals.teacher import Teacher
from tandem.recipes.subgoals.values import Values
from tandem.recipes.subgoals.world import World


class Step(NamedTuple):
    """One step of every active episode. All fields are [active, ...]."""

    inputs: Tensor
    fresh: Tensor  # it is the episode's first
    policy: Tensor
    actions: Tensor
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
    options: tuple[str, ...]
    instruction: str
    explored: bool
    events: dict[str, None] = field(default_factory=dict)
    actions: list[float] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)


class Rollout:
    """`explore` is the share of instructions drawn at random. With `repeat`, a new episode follows
    each one that ends. With `record`, finished stretches gather in `stretches`.
    """

    def __init__(
        self,
        world: World,
        teacher: Teacher,
        student: Student,
        values: Values,
        followed: judging.Followed,
        *,
        task: params.Task,
        seed: int,
        explore: float = 0.0,
        repeat: bool = False,
        record: bool = False,
    ) -> None:
        self.world, self._teacher, self._student, self._values = world, teacher, student, values
        self._rules, self._taught = world.setting.rules, teacher.settings.kind != "none"
        self._limit = task.subgoal_steps if self._taught else np.inf
        self._strict, self._followed = task.strict, followed
        self._explore, self._repeat, self._record = explore, repeat, record
        self._realtime = teacher.settings.realtime_feedback
        self._rng = np.random.default_rng(seed)

        self.active, self.steps = np.arange(world.size), 0
        self.stretches: list[Stretch] = []
        self.successes: dict[int, bool] = {}  # by the number of the episode, as they end
        self.underway: dict[int, _Underway] = {}
        self.told: list[list[str]] = [[] for _ in range(world.size)]  # unless episodes repeat
        self._episodes = np.arange(world.size)
        self._ages = np.zeros(world.size, np.int64)
        self._memory = np.zeros((world.size, student.units), np.float32)
        self._remarks = [""] * world.size
        self._instruct(self.active, self._draw())
        self._inputs = self._observe(self.active)

    @torch.no_grad()
    def step(self, instead: Tensor | None = None) -> Step:
        """`instead` are actions to take in the place of the student's own."""
        ids, inputs, draws = self.active, self._inputs, self._draw()
        fresh = torch.from_numpy(self.world.fresh[ids])
        policy, values, memory = self._student(inputs)
        self._memory[ids] = memory.numpy()
        actions = (
            self._student.actions.sample(policy, draws[ids, 2:]) if instead is None else instead
        )
        before = list(self.world.states)
        result = self.world.step(ids, actions)
        self._ages[ids] += 1
        self.steps += len(ids)
        met, broken = self._judge(ids, before)
        ended = result.terminated | result.truncated
        terminated = met | broken | result.terminated
        over = terminated | ended | (self._ages[ids] >= self._limit)
        next_inputs = self._observe(ids)

        if self._record or self._realtime:
            taken = actions.reshape(len(ids), -1).tolist()
            for k, i in enumerate(ids.tolist()):
                stretch = self.underway[i]
                stretch.actions += taken[k]
                stretch.rewards.append(float(result.reward[k]))
                if over[k]:
                    self._close(i, bool(met[k]), bool(result.terminated[k]))
        for i, succeeded in zip(ids[ended], result.succeeded[ended].tolist(), strict=True):
            self.successes[int(self._episodes[i])] = succeeded
            self._remarks[i] = ""

        going = np.ones_like(ended) if self._repeat else ~ended
        if self._repeat and ended.any():
            self.world.reset(ids[ended])
            self._episodes[ids[ended]] += self.world.size
        self.active, self._inputs = ids[going], torch.from_numpy(next_inputs.numpy()[going])
        if (asking := over[going]).any():
            self._instruct(self.active[asking], draws)
            self._inputs.numpy()[asking] = self._observe(self.active[asking]).numpy()

        outcome = map(torch.from_numpy, (result.reward, met, terminated, over & ~terminated))
        return Step._make((inputs, fresh, policy, actions, values, *outcome, next_inputs))

    def _draw(self) -> Array:
        """Uniform numbers for exploring, the teacher and the student, for ended episodes too.

        So an episode has the same luck whichever pair plays it, which sharpens paired tests.
        """
        return self._rng.random((self.world.size, 2 + self._student.actions.draws))

    def _observe(self, ids: Array) -> Tensor:
        instructions = [self.underway[i].instruction for i in ids.tolist()]
        return self.world.inputs(ids, instructions, self._memory)

    def _judge(self, ids: Array, before: list[Any]) -> tuple[Array, Array]:
        """Which subgoals are met, and which broken. A mission is neither: the task rewards it."""
        met, broken = np.zeros((2, len(ids)), bool)
        if self._taught:
            asked = [(self.underway[i].instruction, self.world.states[i]) for i in ids.tolist()]
            if self._rules.has_met:
                met[:] = [self._rules.met(*question) for question in asked]
            else:
                met[:] = [self._follows(i, before[i]) for i in ids.tolist()]
            if self._strict:
                broken[:] = [self._rules.broken(*question) for question in asked]
        return met, broken

    def _follows(self, i: int, before: Any) -> bool:
        stretch, event = self.underway[i], self._rules.narrate(before, self.world.states[i])
        stretch.events.setdefault(event)
        words = self._rules.interchangeable
        return judging.follows(self._followed, event, stretch.instruction, words)

    def _instruct(self, ids: Array, draws: Array) -> None:
        for i in ids.tolist():
            state, explored = self.world.states[i], False
            situation, options = self._rules.describe(state), self._rules.subgoals(state)
            prompt = prompts.advice_prompt(situation, self._remarks[i])
            if not self._taught:
                instruction = self._rules.mission(state)
            elif explored := bool(draws[i, 0] < self._explore) or len(options) == 1:
                instruction = options[int(draws[i, 1] * len(options))]
            else:
                instruction = options[
                    int(pick(self._teacher.choices(prompt, options), draws[i, 1]))
                ]
            self._ages[i] = 0
            self.told[i] += [] if self._repeat else [instruction]
            self.underway[i] = _Underway(situation, prompt, options, instruction, explored)

    def _close(self, i: int, met: bool, terminated: bool) -> None:
        so_far = self.underway[i]
        stretch = Stretch(
            episode=int(self._episodes[i]),
            situation=so_far.situation,
            prompt=so_far.prompt,
            instruction=so_far.instruction,
            explored=so_far.explored,
            met=met,
            rewards=so_far.rewards,
            terminated=terminated,
            next_situation=self._rules.describe(self.world.states[i]),
            actions=so_far.actions,
            options=list(so_far.options),
            events=list(so_far.events),
        )
        if self._record:
            self.stretches.append(stretch)
        if self._realtime:
            self._remarks[i] = prompts.advantage_remark(self._values.advantage(stretch))
