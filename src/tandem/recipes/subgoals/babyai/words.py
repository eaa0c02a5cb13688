"""Puts what the agent knows, and what it did, into words for the teacher."""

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


def deed(before: bytes, after: bytes) -> str:
    """What one step did, by the views."""
    had, has = thing_at(before, HANDS), thing_at(after, HANDS)
    if had != has and not is_door(had) and not is_door(has):
        return f"dropped the {name(had)}" if has == NOTHING else f"picked up the {name(has)}"
    faced, state = thing_at(after, FRONT), state_at(after, FRONT)
    if is_door(faced) and faced == thing_at(before, FRONT) and state != state_at(before, FRONT):
        return f"{'opened' if state == OPEN else 'closed'} the {name(faced)}"
    if faced != NOTHING:
        return f"went to the {name(faced)}"
    new = set(in_view(after)).difference(in_view(before))
    return f"explored and found the {name(max(new))}" if new else "did nothing"
