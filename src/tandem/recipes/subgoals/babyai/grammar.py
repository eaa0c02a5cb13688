"""Which subgoals exist, and when one is met."""

import re
from functools import lru_cache

from tandem.recipes.subgoals.babyai.grid import (
    BESIDE_FRONT,
    FRONT,
    HANDS,
    NOTHING,
    OPEN,
    THINGS,
    State,
    is_door,
    name,
    state_at,
    thing_at,
)

_BY_NAME = {name(thing): thing for thing in range(THINGS)}


@lru_cache(maxsize=4096)
def options(held: int, things: tuple[tuple[int, int], ...]) -> tuple[str, ...]:
    """Every subgoal about these things, less the impossible. The mission has no say."""
    found = ["explore"]
    if held != NOTHING:
        found.append(f"drop the {name(held)}")
    for thing, state in things:
        found.append(f"go to the {name(thing)}")
        if is_door(thing) and state != OPEN:
            found.append(f"open the {name(thing)}")
        if not is_door(thing) and held == NOTHING:
            found.append(f"pick up the {name(thing)}")
        if held != NOTHING:
            found.append(f"put the {name(held)} next to the {name(thing)}")
    return tuple(found)


def is_met(subgoal: str, state: State) -> bool:
    (verb, things), view = _parse(subgoal), state["view"]
    if verb == "explore":
        return state["discovered"]
    holding, facing = thing_at(view, HANDS) == things[0], thing_at(view, FRONT) == things[0]
    match verb:
        case "go":
            return facing
        case "pick":
            return holding
        case "open":
            return facing and state_at(view, FRONT) == OPEN and state["handled"]
        case "drop":
            return not holding
    return facing and not holding and any(thing_at(view, x) == things[1] for x in BESIDE_FRONT)


@lru_cache(maxsize=4096)
def _parse(subgoal: str) -> tuple[str, list[int]]:
    return subgoal.split()[0], [_BY_NAME[x] for x in re.findall(r"the (\w+ \w+)", subgoal)]
