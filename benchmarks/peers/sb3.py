"""Gives Stable-Baselines3 the student's inputs and layers, and envpool's environments."""

from typing import Any

import envpool
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from torch import nn

from tandem.recipes.subgoals.babyai.features import features

_ACTIONS = np.eye(7, dtype=np.uint8)


class Body(BaseFeaturesExtractor):
    def __init__(self, space: Any, features_dim: int) -> None:
        super().__init__(space, features_dim)
        first = nn.Linear(space.shape[0], features_dim)
        second = nn.Linear(features_dim, features_dim)
        self.layers = nn.Sequential(first, nn.ReLU(), second, nn.ReLU())

    def forward(self, inputs: Any) -> Any:
        return self.layers(inputs)


class Features(VecEnvWrapper):
    """For all environments at once, and with one fixed instruction, which both spare it time."""

    def __init__(self, envs: Any) -> None:
        width = _inputs(np.zeros((1, 7, 7, 3), np.uint8), [0]).shape[1]
        super().__init__(envs, spaces.Box(0, 1, (width,), np.uint8))

    def reset(self) -> Any:
        seen: Any = self.venv.reset()
        return _inputs(seen["image"], [0] * self.num_envs)

    def step_async(self, actions: Any) -> None:
        self._actions = actions
        self.venv.step_async(actions)

    def step_wait(self) -> Any:
        stepped: Any = self.venv.step_wait()
        seen, rewards, ended, infos = stepped
        for i in np.flatnonzero(ended):
            last = infos[i]["terminal_observation"]["image"]
            infos[i]["terminal_observation"] = _inputs(last[None], self._actions[i : i + 1])[0]
        return _inputs(seen["image"], self._actions), rewards, ended, infos


class Pool(VecEnv):
    """envpool with one thread, as Tandem has it: more are slower for so light a level."""

    def __init__(self, level: str, size: int) -> None:
        self._pool = envpool.make(level, env_type="gymnasium", num_envs=size, num_threads=1)
        super().__init__(size, self._pool.observation_space, self._pool.action_space)

    def reset(self) -> Any:
        return self._pool.reset()[0]

    def step_async(self, actions: Any) -> None:
        self._actions = actions.astype(np.int32)

    def step_wait(self) -> Any:
        seen, rewards, terminated, truncated, _ = self._pool.step(self._actions)
        infos: list[dict[str, Any]] = [{} for _ in rewards]
        if len(ended := np.flatnonzero(terminated | truncated)):
            for i in ended:
                infos[i]["TimeLimit.truncated"] = truncated[i] and not terminated[i]
                infos[i]["terminal_observation"] = {"image": seen["image"][i].copy()}
            seen["image"][ended] = self._pool.reset(ended.astype(np.int32))[0]["image"]
        return seen, rewards, terminated | truncated, infos

    def _nothing(self, *arguments: Any, **options: Any) -> Any:
        return [None] * self.num_envs

    close = get_attr = set_attr = env_method = env_is_wrapped = _nothing


def _inputs(views: Any, actions: Any) -> Any:
    return np.concatenate([features(views, ["pick up the box"] * len(views)), _ACTIONS[actions]], 1)
