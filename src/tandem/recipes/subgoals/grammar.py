"""Which subgoals exist, and when one is met."""

from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tandem.recipes.subgoals.world import (
    BESIDE_FRONT,
    DOOR_STATES,
    FRONT,
    HANDS,
    NOTHING,
    Array,
    Situation,
    is_door,
    name,
    things,
)

OPEN = DOOR_STATES.index("open")


class Verb(IntEnum):
    EXPLORE = 0
    GO_TO = 1
    PICK_UP = 2
    OPEN = 3
    DROP = 4
    PUT_NEXT = 5
    MISSION = 6  # with no teacher; it is never met, so only the task rewards it


class Subgoal(NamedTuple):
    text: str
    verb: Verb
    thing: int = NOTHING
    other: int = NOTHING


@lru_cache(maxsize=4096)
def options(situation: Situation) -> tuple[Subgoal, ...]:
    """Every subgoal about the things seen so far, less the impossible. The mission has no say."""
    held = situation.carrying
    found = [Subgoal("explore", Verb.EXPLORE)]
    if held != NOTHING:
        found.append(Subgoal(f"drop the {name(held)}", Verb.DROP, held))
    for thing, state in situation.seen:
        found.append(Subgoal(f"go to the {name(thing)}", Verb.GO_TO, thing))
        if is_door(thing) and state != OPEN:
            found.append(Subgoal(f"open the {name(thing)}", Verb.OPEN, thing))
        if not is_door(thing) and held == NOTHING:
            found.append(Subgoal(f"pick up the {name(thing)}", Verb.PICK_UP, thing))
        if held != NOTHING:
            text = f"put the {name(held)} next to the {name(thing)}"
            found.append(Subgoal(text, Verb.PUT_NEXT, held, thing))
    return tuple(found)


def is_met(subgoals: Array, views: Array, discovered: Array) -> Array:
    """`subgoals` is [n, 3]: verb, thing and other. `views` show the world after the last step."""
    verb, thing, other = subgoals.T
    columns, rows = zip(HANDS, FRONT, *BESIDE_FRONT, strict=True)
    cells = things(views[:, columns, rows])
    holding, facing = cells[:, 0] == thing, cells[:, 1] == thing
    tests = {
        Verb.EXPLORE: discovered,
        Verb.GO_TO: facing,
        Verb.PICK_UP: holding,
        Verb.OPEN: facing & (views[:, *FRONT, 2] == OPEN),
        Verb.DROP: ~holding,
        Verb.PUT_NEXT: facing & ~holding & (cells[:, 2:] == other[:, None]).any(1),
        Verb.MISSION: np.zeros_like(holding),
    }
    return np.asarray(np.choose(verb, [tests[v] for v in Verb]))
