"""A pair that acts in the caller's own environment, one step at a time."""

import json
from dataclasses import dataclass, field

import numpy as np
import torch

from tandem.errors import BadInput
from tandem.recipes.interface import Job, Pair, Row
from tandem.recipes.subgoals import prompts, world
from tandem.recipes.subgoals.grammar import Subgoal, Verb, is_met, options
from tandem.recipes.subgoals.lesson import School, pick
from tandem.recipes.subgoals.params import SubgoalsParams
from tandem.recipes.subgoals.student import encode, features
from tandem.recipes.subgoals.values import Values
from tandem.recipes.subgoals.world import Array, Sight
from tandem.seeds import derive

_LIMITS = (len(world.KINDS), len(world.COLOURS), len(world.DOOR_STATES))


@dataclass
class _Memory:
    """An episode so far. The caller carries it from step to step, so any process can answer."""

    seen: list[int] = field(default_factory=lambda: [world.UNSEEN] * world.THINGS)
    view: str = ""  # the last one, in hexadecimal
    action: int = world.NO_ACTION
    steps: int = 0
    instruction: str = ""
    subgoal: list[int] = field(default_factory=list)  # its verb, thing and other
    situation: str = ""  # in which it was given
    age: int = 0


class Predictor:
    """Maps `mission`, `view` and `memory` to `instruction`, `action` and the next `memory`.

    It follows the rules of a `Lesson`. Its draws are seeded by the input.
    """

    def __init__(self, job: Job[SubgoalsParams], pair: Pair) -> None:
        school = School(job)
        self._params, self._values = job.params, Values.load(pair.student)
        self._teacher, self._student = school.teacher(pair.teacher), school.student(pair.student)

    @torch.no_grad()
    def __call__(self, row: Row) -> Row:
        mission, views, memory = _read(row)
        sight = Sight(1)
        sight.missions[0], sight.seen[0] = mission, memory.seen
        discovered = sight.look(np.arange(1), views)
        view = views.tobytes().hex()
        rng = np.random.default_rng(derive(self._params.seed, mission, view, memory.steps))
        draws = rng.random(2)

        if not memory.instruction or self._is_over(memory, views, discovered):
            self._instruct(memory, sight.situation(0), draws[0])
        inputs = features(views, encode(memory.instruction)[None], np.array([memory.action]))
        memory.action = int(pick(self._student(inputs)[0][0].exp().numpy(), draws[1]))
        memory.seen, memory.view = sight.seen[0].tolist(), view
        memory.steps, memory.age = memory.steps + 1, memory.age + 1
        return {
            "instruction": memory.instruction,
            "action": memory.action,
            "memory": json.dumps(vars(memory)),
        }

    def _is_over(self, memory: _Memory, views: Array, discovered: Array) -> bool:
        task = self._params.task
        before = np.frombuffer(bytes.fromhex(memory.view), np.uint8).reshape(views.shape)
        return bool(
            memory.age >= task.subgoal_steps
            or is_met(np.array([memory.subgoal]), views, discovered)[0]
            or (task.strict and world.was_handled(np.array([memory.action]), before, views)[0])
        )

    def _instruct(self, memory: _Memory, situation: world.Situation, draw: Array) -> None:
        description, remark, values = prompts.describe(situation), "", self._values
        if self._params.teacher.realtime_feedback and memory.instruction:
            ahead = values.discount**memory.age * values.worth(description)  # reward ends episodes
            remark = prompts.advantage_remark(ahead - values.worth(memory.situation))
        if self._params.teacher.kind == "none":
            subgoal = Subgoal(situation.mission, Verb.MISSION)
        else:
            allowed, prompt = options(situation), prompts.advice_prompt(description, remark)
            choices = self._teacher.choices(prompt, tuple(option.text for option in allowed))
            subgoal = allowed[int(pick(choices, draw))]
        memory.instruction, memory.subgoal = subgoal.text, list(subgoal[1:])
        memory.situation, memory.age = description, 0


def _read(row: Row) -> tuple[str, Array, _Memory]:
    if not isinstance(row.get("mission"), str):
        raise BadInput("Each row needs 'mission', the mission's text.")
    try:
        view = np.array([[list(cell) for cell in column] for column in row["view"]], np.int64)
        valid = view.shape == (7, 7, 3) and ((view >= 0) & (view < _LIMITS)).all()
    except (KeyError, TypeError, ValueError, OverflowError):
        valid = False
    if not valid:
        raise BadInput("Each row needs 'view', Minigrid's 7 by 7 by 3 observation 'image'.")
    try:
        memory = _Memory(**json.loads(row.get("memory") or "{}"))
    except (TypeError, ValueError):
        raise BadInput("'memory' must be the last answer's, or empty at the start.") from None
    return row["mission"], view.astype(np.uint8)[None], memory
