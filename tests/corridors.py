"""Small tasks of a user's kind: a sign points left or right, and that end of a corridor pays."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from tandem import Task

SMALL = {
    "rollouts.steps": 0,
    "student.hidden": 32,
    "train_student.steps": 4096,
    "train_student.envs": 16,
    "train_student.horizon": 16,
    "train_student.minibatch": 128,
    "train_student.learning_rate": 0.004,
    "evaluate.gate_episodes": 8,
}


def picture(side):
    pixels = np.zeros((20, 24, 3), np.uint8)
    pixels[8:11, 3 + 15 * side : 6 + 15 * side, 1] = 255
    return pixels


# How each kind of observation shows the sign: 0 is left, 1 is right, and 2 is out of sight.
SIGNS = {
    "discrete": (spaces.Discrete(3, start=-1), lambda side: side - 1),
    "vector": (spaces.Box(-np.inf, np.inf, (2,)), lambda side: np.float32([900 * side - 450, 7])),
    "image": (spaces.Box(0, 255, (20, 24, 3), np.uint8), picture),
    "text": (spaces.Text(20), lambda side: ("left", "right")[side]),
    "tuple": (
        spaces.Tuple([spaces.MultiBinary(2), spaces.MultiDiscrete([2, 3])]),
        lambda side: (np.int8([1, 0]), np.array([1, side])),
    ),
}
ACTIONS = {
    "discrete": (spaces.Discrete(2, start=5), lambda action: 2 * action - 11),
    "continuous": (spaces.Box(10, 30, (2,)), lambda action: (action[1] - 20) / 10),
    "several": (spaces.MultiDiscrete([3, 2]), lambda action: 2 * action[1] - 1),
}


class Corridor(gym.Env):
    """With `wait`, the sign shows only for the first step, which moves nothing and must be left.

    So a student cannot pass the sign on by its last action, which it sees.
    """

    def __init__(self, sign, action, wait):
        (shown, self._show), (self.action_space, self._move) = SIGNS[sign], ACTIONS[action]
        self.observation_space = spaces.Dict(sign=shown, place=spaces.Box(-3, 3, (1,)))
        self._wait, self._place = wait, np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._side, self._place[0], self._steps = int(self.np_random.integers(2)), 0, 0
        return self._seen(), {}

    def step(self, action):
        assert action in self.action_space
        self._steps += 1
        self._place += self._move(action) * (self._steps > self._wait)
        if self._steps <= self._wait and self._move(action) > 0:
            return self._seen(), -1, True, False, {}
        ended = abs(self._place[0]) >= 2
        reward = ended * (1 if (self._place[0] > 0) == self._side else -1)
        return self._seen(), reward, ended, self._steps >= 12, {}

    def _seen(self):
        gone = self._wait and self._steps
        return {"sign": self._show(2 if gone else self._side), "place": self._place}


class Walk(Task):
    interchangeable = ("left", "right")

    def __init__(self, sign="discrete", action="discrete", wait=0):
        self._kind = sign, action, wait

    def environment(self, render_mode):
        return Corridor(*self._kind)

    def describe(self, state):
        return "You are in a corridor."

    def subgoals(self, state):
        return {"go left", "go right"}

    def met(self, subgoal, state):
        return state["place"][0] * (1 if subgoal == "go right" else -1) >= 2


class Told(Walk):
    """Only the teacher remembers the sign."""

    def __init__(self):
        super().__init__(wait=1)

    def track(self, state, action, observation):
        side = state["side"] if state else ("left", "right")[observation["sign"] + 1]
        return {"side": side, "place": observation["place"]}

    def describe(self, state):
        return f"The sign pointed {state['side']}."


class Unruled(Walk):
    interchangeable, met = (), Task.met

    def narrate(self, states):
        deeds = {-2: "went left", 2: "went right"}
        return f"The student {deeds.get(states[-1]['place'][0], 'did nothing')}."


class Mirror(Walk):
    """It looks the same, but the other end pays."""

    def environment(self, render_mode):
        return gym.wrappers.TransformReward(super().environment(render_mode), lambda x: -x)


VECTOR, IMAGE, TEXT, TUPLE = (Walk(sign) for sign in ("vector", "image", "text", "tuple"))
CONTINUOUS, SEVERAL = (Walk(action=action) for action in ("continuous", "several"))
FORGETFUL = Walk(wait=1)
