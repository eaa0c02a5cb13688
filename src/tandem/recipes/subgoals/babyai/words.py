"""Puts what the agent knows, and what it did, into words for the teacher."""

from functools import lru_cache

from tandem.recipes.subgoals.babyai.grid import (
    BESIDE_FRONT,
    DOOR_STATES,
    FRONT,
    HANDS,
    NOTHING,
    OPEN,
    State,
    is_door,
    name,
    state_at,
    thing_at,
)


@lru_cache(maxsize=4096)
def describe(mission: str, held: int, seen: tuple[tuple[int, int], ...], none: str) -> str:
    named = [
        f"the {DOOR_STATES[state]} {name(thing)}" if is_door(thing) else f"the {name(thing)}"
        for thing, state in seen
    ]
    return (
        f"Mission: {mission}.\n"
        f"You carry {'nothing' if held == NOTHING else f'the {name(held)}'}.\n"
        f"You have seen {', '.join(named) or none}."
    )


def deed(last: State, now: State) -> str:
    """What one step did. Only what is new to the episode is found, or it would pay to spin."""
    before, after = last["view"], now["view"]
    had, has = thing_at(before, HANDS), thing_at(after, HANDS)
    if had != has and not is_door(had) and not is_door(has):
        if has != NOTHING:
            return f"picked up the {name(has)}"
        if (beside := max(thing_at(after, cell) for cell in BESIDE_FRONT)) != NOTHING:
            return f"put the {name(had)} next to the {name(beside)}"
        return f"dropped the {name(had)}"
    faced, state = thing_at(after, FRONT), state_at(after, FRONT)
    if is_door(faced) and faced == thing_at(before, FRONT) and state != state_at(before, FRONT):
        return f"{'opened' if state == OPEN else 'closed'} the {name(faced)}"
    if faced != NOTHING:
        return f"went to the {name(faced)}"
    new = now["seen"].keys() - last["seen"]
    return f"explored and found the {name(max(new))}" if new else "did nothing"
