"""Puts what the agent knows, and what it did, into words for the teacher."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

from tandem.recipes.subgoals.babyai.grid import (
    DOOR_STATES,
    FRONT,
    HANDS,
    NOTHING,
    OPEN,
    in_view,
    is_door,
    name,
    state_at,
    thing_at,
)


@lru_cache(maxsize=4096)
def describe(mission: str, held: int, seen: tuple[tuple[int, int], ...], only_doors: bool) -> str:
    named = [
        f"the {DOOR_STATES[state]} {name(thing)}" if is_door(thing) else f"the {name(thing)}"
        for thing, state in seen
    ]
    return (
        f"Mission: {mission}.\n"
        f"You carry {'nothing' if held == NOTHING else f'the {name(held)}'}.\n"
        f"You have seen {', '.join(named) or ('no door' if only_doors else 'nothing')}."
    )


def obstacles(blocked: Mapping[int, int]) -> str:
    return "".join(f"\nThe {name(blocked[x])} blocks the {name(x)}." for x in sorted(blocked))


def last_deed(views: Sequence[bytes]) -> str:
    held, faced = ([thing_at(view, cell) for view in views] for cell in (HANDS, FRONT))
    state = [state_at(view, FRONT) for view in views]
    for t in reversed(range(1, len(views))):
        if held[t] != held[t - 1] and not is_door(held[t]) and not is_door(held[t - 1]):
            if held[t] == NOTHING:
                return f"dropped the {name(held[t - 1])}"
            return f"picked up the {name(held[t])}"
        if is_door(faced[t]) and faced[t] == faced[t - 1] and state[t] != state[t - 1]:
            return f"{'opened' if state[t] == OPEN else 'closed'} the {name(faced[t])}"
        if t == len(views) - 1 and faced[t] != NOTHING:
            return f"went to the {name(faced[t])}"
    new = set(in_view(views[-1])).difference(*map(in_view, views[:-1]))
    return f"explored and found the {name(max(new))}" if new else "did nothing"
