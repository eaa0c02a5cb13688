"""Gymnasium's MountainCarContinuous: a weak car must swing to and fro to climb a hill.

Expect about 100% after one round. PPO with no teacher gets there too, and in less time.
"""

import gymnasium as gym

from tandem import Task

# The valley's floor is at -0.52, and the flag at 0.45.
LEFT = {"drive up the left slope": -0.7, "drive to the top of the left hill": -0.95}
RIGHT = {"drive up the right slope": -0.3, "drive to the top of the right hill": 0.0}
RIGHT["drive to the flag"] = 0.45


class MountainCar(Task):
    def environment(self, render_mode):
        """Random pushes cancel out unless each lasts for a few steps."""
        env = gym.make("MountainCarContinuous-v0", render_mode=render_mode, max_episode_steps=300)
        return gym.wrappers.RepeatAction(env, 4)

    def describe(self, state):
        place, speed = "in the valley", state[1]
        for subgoal in (*LEFT, *RIGHT):
            if self.met(subgoal, state):
                place = subgoal.replace("drive up", "on").replace("drive to", "at")
        pace = "fast" if abs(speed) > 0.025 else "slowly"
        return (
            f"The car must reach the flag on the right hill. It is {place}, "
            f"and rolls {pace} to the {'right' if speed > 0 else 'left'}."
        )

    def subgoals(self, state):
        return [subgoal for subgoal in (*LEFT, *RIGHT) if not self.met(subgoal, state)]

    def met(self, subgoal, state):
        return state[0] <= LEFT[subgoal] if subgoal in LEFT else state[0] >= RIGHT[subgoal]
