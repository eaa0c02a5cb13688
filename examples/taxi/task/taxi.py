"""Gymnasium's Taxi: fetch a passenger from one of four stops, and take them to another.

Expect about 100% after two rounds. PPO with no teacher learns nothing.
"""

import gymnasium as gym
import numpy as np

from tandem import Task

STOPS = {"red": (0, 0), "green": (0, 4), "yellow": (4, 0), "blue": (4, 3)}
NAMES = list(STOPS)
IN_TAXI = 4


class Taxi(Task):
    interchangeable = NAMES
    action_names = ("south", "north", "east", "west", "pick up", "drop off")

    def environment(self, render_mode):
        """Taxi packs four numbers into one. Apart, they are easier to learn from."""
        env = gym.make("Taxi-v4", render_mode=render_mode)
        space = gym.spaces.MultiDiscrete([5, 5, 5, 4])
        return gym.wrappers.TransformObservation(
            env, lambda number: np.array(list(env.unwrapped.decode(number))), space
        )

    def describe(self, state):
        row, column, passenger, goal = state
        here = [f"at the {name} stop" for name in STOPS if STOPS[name] == (row, column)]
        where = "in the taxi" if passenger == IN_TAXI else f"at the {NAMES[passenger]} stop"
        return (
            f"The passenger is {where} and wants to go to the {NAMES[goal]} stop. "
            f"The taxi is {here[0] if here else 'on the road'}."
        )

    def subgoals(self, state):
        drives = [f"drive to the {name} stop" for name in STOPS]
        every = [*drives, "pick up the passenger", "drop off the passenger"]
        return [subgoal for subgoal in every if not self.met(subgoal, state)]

    def met(self, subgoal, state):
        row, column, passenger, _ = state
        if subgoal.startswith("drive"):
            return STOPS[subgoal.split()[3]] == (row, column)
        return (passenger == IN_TAXI) == subgoal.startswith("pick up")
