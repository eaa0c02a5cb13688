"""BabyAI episodes on envpool, with a memory of what the agent has seen in each."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# Minigrid's encoding. A view is [7, 7, 3]: column, row, then (kind, colour, door state).
KINDS = ("unseen", "empty", "wall", "floor", "door", "key", "ball", "box", "goal", "lava", "agent")
COLOURS = ("red", "green", "blue", "purple", "yellow", "grey")
DOOR_STATES = ("open", "closed", "locked")
DOOR, BOX = KINDS.index("door"), KINDS.index("box")
ACTION_NAMES = ("left", "right", "forward", "pick up", "drop", "toggle", "done")
ACTIONS, FORWARD = len(ACTION_NAMES), ACTION_NAMES.index("forward")
NO_ACTION = ACTIONS
HANDS, FRONT = (3, 6), (3, 5)  # the agent's own cell shows what it carries
BESIDE_FRONT = ((2, 5), (4, 5), (3, 4))

# A thing is a kind and a colour in one number. Two red balls are one thing.
THINGS = len(KINDS) * len(COLOURS)
NOTHING = -1
UNSEEN = -1


def things(views: Array) -> Array:
    """[..., 3] cells to [...] things. All but doors, keys, balls and boxes are NOTHING."""
    kinds = views[..., 0].astype(np.int64)
    return np.where((kinds >= DOOR) & (kinds <= BOX), kinds * len(COLOURS) + views[..., 1], NOTHING)


def is_door(thing: int) -> bool:
    return thing // len(COLOURS) == DOOR


def name(thing: int) -> str:
    kind, colour = divmod(thing, len(COLOURS))
    return f"{COLOURS[colour]} {KINDS[kind]}"


@cache
def levels() -> dict[str, str]:
    """envpool's id for each level, by that id and by its short name."""
    import envpool

    ids = [id_ for id_ in envpool.list_all_envs() if id_.startswith("BabyAI-")]
    return {id_.split("-")[1]: id_ for id_ in ids} | {id_: id_ for id_ in ids}


class Situation(NamedTuple):
    """All that the teacher is told. It comes from the agent's own observations."""

    mission: str
    carrying: int
    seen: tuple[tuple[int, int], ...]  # each other thing, with a door's state when last in view


class Transition(NamedTuple):
    reward: Array
    terminated: Array
    truncated: Array
    discovered: Array  # whether a thing came into view for the first time
    handled: Array  # whether a thing was picked up, dropped, opened or closed


class Sight:
    """What each of some agents sees now, and has seen in its episode."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.views = np.zeros((size, 7, 7, 3), np.uint8)
        self.missions = [""] * size
        self.seen = np.full((size, THINGS), UNSEEN, np.int8)  # for a door, its last state

    def look(self, ids: Array, views: Array) -> Array:
        """Take in new views, and say which of them hold a thing that was not seen before."""
        self.views[ids] = views
        cells = views.reshape(len(ids), -1, 3)
        rows, places = np.nonzero((cells[..., 0] >= DOOR) & (cells[..., 0] <= BOX))
        found = cells[rows, places]
        where = ids[rows], things(found)
        discovered = np.zeros(len(ids), bool)
        discovered[rows[self.seen[where] == UNSEEN]] = True
        self.seen[where] = found[:, 2]
        return discovered

    def situation(self, i: int) -> Situation:
        kind, colour, _ = self.views[i][HANDS].tolist()
        carrying = kind * len(COLOURS) + colour if DOOR < kind <= BOX else NOTHING
        known = np.flatnonzero(self.seen[i] != UNSEEN).tolist()
        seen = tuple((thing, int(self.seen[i, thing])) for thing in known if thing != carrying)
        return Situation(self.missions[i], carrying, seen)


def was_handled(actions: Array, before: Array, after: Array) -> Array:
    """Whether each step picked up, dropped, opened or closed a thing, by its two views."""
    return np.asarray((actions > FORWARD) & (before != after).any((1, 2, 3)))


class World(Sight):
    """One environment for each seed. Methods take the ids of the environments to act on.

    An ended episode must be reset before its next step: envpool would spend that step on a reset.
    Only an environment's first episode is fixed by its seed alone.
    """

    def __init__(self, level: str, seeds: Sequence[int], render: bool = False) -> None:
        import envpool

        super().__init__(size := len(seeds))
        self._envs = envpool.make(
            levels()[level],
            env_type="gymnasium",
            num_envs=size,
            num_threads=1,
            env_seed=list(seeds),
            **({"render_mode": "rgb_array"} if render else {}),
        )
        self.last_actions = np.zeros(size, np.int64)
        self.reset(np.arange(size))

    def reset(self, ids: Array) -> None:
        observation, _ = self._envs.reset(ids.astype(np.int32))
        for i, text in zip(ids, observation["mission"], strict=True):
            self.missions[i] = text.tobytes().partition(b"\0")[0].decode()
        self.seen[ids] = UNSEEN
        self.last_actions[ids] = NO_ACTION
        self.look(ids, observation["image"])

    def step(self, ids: Array, actions: Array) -> Transition:
        observation, reward, terminated, truncated, _ = self._envs.step(
            actions.astype(np.int32), ids.astype(np.int32)
        )
        self.last_actions[ids] = actions
        # A mission can be fulfilled on the last step allowed.
        terminated = terminated | (reward > 0)
        handled = was_handled(actions, self.views[ids], observation["image"])
        discovered = self.look(ids, observation["image"])
        return Transition(reward, terminated, truncated & ~terminated, discovered, handled)

    def frame(self) -> Array:
        """A picture of a world of one environment, [height, width, 3]."""
        return np.asarray(self._envs.render()).squeeze(0)
