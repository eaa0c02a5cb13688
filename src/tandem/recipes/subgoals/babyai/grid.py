"""Minigrid's encoding, and what an agent knows of its episode."""

import re
from functools import lru_cache
from typing import Any, TypedDict

# A view is [7, 7, 3]: column, row, then (kind, colour, door state).
KINDS = ("unseen", "empty", "wall", "floor", "door", "key", "ball", "box", "goal", "lava", "agent")
COLOURS = ("red", "green", "blue", "purple", "yellow", "grey")
DOOR_STATES = ("open", "closed", "locked")
DOOR, BOX = KINDS.index("door"), KINDS.index("box")
OPEN, CLOSED, LOCKED = range(len(DOOR_STATES))
ACTION_NAMES = ("left", "right", "forward", "pick up", "drop", "toggle", "done")
FORWARD = ACTION_NAMES.index("forward")
Cell = tuple[int, int]
HANDS, FRONT = (3, 6), (3, 5)  # the agent's own cell shows what it carries
BESIDE_FRONT = ((2, 5), (4, 5), (3, 4))

# A thing is a door, key, ball or box, with its colour, in one number. Two red balls are one thing.
THINGS = len(KINDS) * len(COLOURS)
NOTHING = -1
DOORS = tuple((DOOR * len(COLOURS) + colour, CLOSED) for colour in range(len(COLOURS)))
LOOSE = tuple((thing, 0) for thing in range((DOOR + 1) * len(COLOURS), (BOX + 1) * len(COLOURS)))
_THING = re.compile(b"[%c-%c]" % (DOOR, BOX))


class State(TypedDict):
    """It comes from the agent's own observations."""

    mission: str
    view: bytes
    seen: dict[int, int]  # each thing so far, with a door's state when last in view
    discovered: bool  # the last step brought a thing into view for the first time
    handled: bool  # it picked up, dropped, opened or closed one


def track(state: State | None, action: int | None, observation: Any) -> State:
    things = in_view(view := observation["image"].tobytes())
    if state is None or action is None:
        mission = observation["mission"]
        if not isinstance(mission, str):  # envpool's is bytes
            mission = mission.tobytes().partition(b"\0")[0].decode()
        return {
            "mission": mission,
            "view": view,
            "seen": dict(things),
            "discovered": False,
            "handled": False,
        }
    seen = state["seen"] | things
    return {
        "mission": state["mission"],
        "view": view,
        "seen": seen,
        "discovered": len(seen) > len(state["seen"]),
        "handled": action > FORWARD and view != state["view"],
    }


@lru_cache(maxsize=16384)
def in_view(view: bytes) -> dict[int, int]:
    places = [3 * match.start() for match in _THING.finditer(view[::3])]
    return {view[at] * len(COLOURS) + view[at + 1]: view[at + 2] for at in places}


def thing_at(view: bytes, cell: Cell) -> int:
    at = 21 * cell[0] + 3 * cell[1]
    return view[at] * len(COLOURS) + view[at + 1] if DOOR <= view[at] <= BOX else NOTHING


def state_at(view: bytes, cell: Cell) -> int:
    return view[21 * cell[0] + 3 * cell[1] + 2]


def carried(state: State) -> int:
    thing = thing_at(state["view"], HANDS)
    return NOTHING if is_door(thing) else thing


def others(state: State) -> tuple[tuple[int, int], ...]:
    """Each thing that was seen and is not carried, with its state."""
    held = carried(state)
    return tuple(sorted(item for item in state["seen"].items() if item[0] != held))


def locked(state: State) -> tuple[tuple[int, int], ...]:
    return tuple(sorted(item for item in state["seen"].items() if item[1] == LOCKED))


def is_door(thing: int) -> bool:
    return thing // len(COLOURS) == DOOR


def name(thing: int) -> str:
    kind, colour = divmod(thing, len(COLOURS))
    return f"{COLOURS[colour]} {KINDS[kind]}"
