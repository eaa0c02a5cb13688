"""A batch of episodes, with the task's state of each."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from tandem.recipes.subgoals.actions import actions_of
from tandem.recipes.subgoals.environments import Array, Environments
from tandem.recipes.subgoals.rules import Rules
from tandem.recipes.subgoals.senses import Senses


class Setting:
    """A task with all that follows from its spaces."""

    def __init__(self, rules: Rules) -> None:
        self.rules, self.environments = rules, Environments(rules)
        self.actions = actions_of(self.environments.action_space, rules)
        self.senses = Senses(rules, self.environments, self.actions)


class Transition(NamedTuple):
    reward: Array
    terminated: Array
    truncated: Array
    succeeded: Array


class World:
    """One environment for each seed. Only its first episode is fixed by its seed alone."""

    def __init__(self, setting: Setting, seeds: Sequence[int], render: bool = False) -> None:
        self.setting, self.size = setting, len(seeds)
        self._envs = setting.environments.batch(seeds, render)
        self.frame = self._envs.frame
        self.observations: list[Any] = [None] * self.size
        self.states: list[Any] = [None] * self.size
        self.fresh = np.ones(self.size, bool)  # whether the episode has had no step yet
        self._last = np.tile(setting.senses.no_action, (self.size, 1))
        self.reset(np.arange(self.size))

    def reset(self, ids: Array) -> None:
        for i, observation in zip(ids.tolist(), self._envs.reset(ids), strict=True):
            self.observations[i] = observation
            self.states[i] = self.setting.rules.track(None, None, observation)
        self.fresh[ids], self._last[ids] = True, 0

    def step(self, ids: Array, actions: Tensor) -> Transition:
        rules, given = self.setting.rules, self.setting.actions.for_environment(actions)
        seen, rewards, terminated, truncated, infos = self._envs.step(ids, given)
        for i, action, observation in zip(ids.tolist(), given, seen, strict=True):
            self.observations[i] = observation
            self.states[i] = rules.track(self.states[i], action, observation)
        self.fresh[ids], self._last[ids] = False, self.setting.actions.as_seen(actions)
        succeeded = np.zeros(len(ids), bool)
        for k in np.flatnonzero(terminated | truncated).tolist():
            ending = float(rewards[k]), bool(terminated[k]), infos[k]
            succeeded[k] = rules.succeeded(self.states[ids[k]], *ending)
        return Transition(rewards, terminated, truncated & ~terminated, succeeded)

    def inputs(self, ids: Array, instructions: Sequence[str], memory: Array) -> Tensor:
        """What a student senses under these instructions. `memory` is that of all environments."""
        observations = [self.observations[i] for i in ids.tolist()]
        kept = np.where(self.fresh[ids, None], 0, memory[ids])
        return self.setting.senses.rows(observations, instructions, self._last[ids], kept)
