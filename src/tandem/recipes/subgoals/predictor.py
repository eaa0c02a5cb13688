"""A pair that acts in the caller's own environment, one step at a time."""

import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from tandem.errors import BadInput
from tandem.recipes.interface import Job, Pair, Row
from tandem.recipes.subgoals import judging, plain, prompts
from tandem.recipes.subgoals.actions import pick
from tandem.recipes.subgoals.environments import Array
from tandem.recipes.subgoals.params import SubgoalsParams
from tandem.recipes.subgoals.simulator import Simulator
from tandem.recipes.subgoals.values import Values
from tandem.seeds import derive


@dataclass
class _Memory:
    """An episode so far. The caller carries it from step to step, so any process can answer."""

    state: Any = None  # packed, and only for a task that tracks one or has no `met`
    action: list[float] = field(default_factory=list)  # the last one
    student: list[float] = field(default_factory=list)  # its own memory
    steps: int = 0
    instruction: str = ""
    situation: str = ""  # in which it was given
    age: int = 0
    earned: float = 0.0  # the discounted reward since then


class Predictor:
    """Maps `observation` and `memory` to `instruction`, `action` and the next `memory`.

    It follows the rules of a `Rollout`. Its draws are seeded by the input.
    """

    def __init__(self, job: Job[SubgoalsParams], pair: Pair) -> None:
        simulator = Simulator(job)
        self._params, self._values = job.params, Values.load(pair.student)
        self._teacher, self._student = (
            simulator.teacher(pair.teacher),
            simulator.student(pair.student),
        )
        self._setting, self._rules = simulator.setting, simulator.setting.rules
        self._followed = judging.load(pair.student)

    @torch.no_grad()
    def __call__(self, row: Row) -> Row:
        observation, actions = self._observation(row), self._setting.actions
        try:
            memory = _Memory(**json.loads(row.get("memory") or "{}"))
            before, done = plain.unpack(memory.state), actions.restore(memory.action)
            action = actions.for_environment(done)[0] if memory.steps else None
            last = actions.as_seen(done) if memory.steps else self._setting.encoder.no_action[None]
            units = np.array([memory.student or [0] * self._student.units], np.float32)
            memory.earned += self._values.discount ** (memory.age - 1) * (row.get("reward") or 0)
        except (LookupError, RecursionError, RuntimeError, TypeError, ValueError):
            raise BadInput(
                "'memory' must be the last answer's, or empty at the start, and 'reward' a number."
            ) from None
        state = self._rules.track(before, action, observation)
        seed = derive(self._params.seed, json.dumps(plain.plain(observation)), memory.steps)
        draws = np.random.default_rng(seed).random((1, 1 + actions.draws))

        if not memory.steps or self._is_over(memory, before, state):
            self._instruct(memory, state, draws[0, 0])
        inputs = self._setting.encoder.rows([observation], [memory.instruction], last, units)
        thought = self._student(inputs)
        chosen = actions.sample(thought.policy, draws[:, 1:])
        memory.action, memory.student = chosen.flatten().tolist(), thought.memory[0].tolist()
        is_needed = self._rules.defines("track") or not self._rules.has_met
        memory.state = plain.pack(state, self._rules) if is_needed else None
        memory.steps, memory.age = memory.steps + 1, memory.age + 1
        return {
            "instruction": memory.instruction,
            "action": plain.plain(actions.for_environment(chosen)[0]),
            "memory": json.dumps(vars(memory)),
        }

    def _observation(self, row: Row) -> Any:
        if "observation" not in row:
            raise BadInput("Each row needs 'observation', as the environment gives it.")
        space = self._setting.environments.observation_space
        return plain.observation(space, row["observation"], "observation")

    def _is_over(self, memory: _Memory, before: Any, state: Any) -> bool:
        task = self._params.task
        return self._params.teacher.kind != "none" and (
            memory.age >= task.subgoal_steps
            or self._is_met(memory.instruction, before, state)
            or (task.strict and self._rules.broken(memory.instruction, state))
        )

    def _is_met(self, instruction: str, before: Any, state: Any) -> bool:
        if (rules := self._rules).has_met:
            return rules.met(instruction, state)
        event = rules.narrate(before, state)
        return judging.follows(self._followed, event, instruction, rules.interchangeable)

    def _instruct(self, memory: _Memory, state: Any, draw: Array) -> None:
        situation, remark, values = self._rules.describe(state), "", self._values
        if self._params.teacher.realtime_feedback and memory.steps:
            ahead = memory.earned + values.discount**memory.age * values.worth(situation)
            remark = prompts.advantage_remark(ahead - values.worth(memory.situation))
        if self._params.teacher.kind == "none":
            memory.instruction = self._rules.mission(state)
        else:
            options, prompt = self._rules.subgoals(state), prompts.advice_prompt(situation, remark)
            memory.instruction = options[int(pick(self._teacher.choices(prompt, options), draw))]
        memory.situation, memory.age, memory.earned = situation, 0, 0.0
