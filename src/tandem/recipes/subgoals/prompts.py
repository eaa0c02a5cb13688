"""Puts observations into words for the teacher."""

import re
from functools import lru_cache

import numpy as np

from tandem.recipes.subgoals.grammar import OPEN
from tandem.recipes.subgoals.world import (
    COLOURS,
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

VERDICTS = ("yes", "no")
_COLOUR = re.compile(rf"\b({'|'.join(COLOURS)})\b")


@lru_cache(maxsize=4096)
def describe(situation: Situation) -> str:
    held = "nothing" if situation.carrying == NOTHING else f"the {name(situation.carrying)}"
    seen = [
        f"the {DOOR_STATES[state]} {name(thing)}" if is_door(thing) else f"the {name(thing)}"
        for thing, state in situation.seen
    ]
    return (
        f"Mission: {situation.mission}.\n"
        f"You carry {held}.\n"
        f"You have seen {', '.join(seen) or 'nothing'}."
    )


def advice_prompt(description: str, remark: str = "") -> str:
    return "\n".join(filter(None, [description, remark, "What should you do next?"]))


def advantage_remark(advantage: float) -> str:
    """Real-time feedback. Only the sign is told, so that prompts recur and answers can be kept.

    The instruction is not repeated: naming it makes a small model's advice much worse.
    """
    sign = "positive" if advantage > 1e-6 else "negative" if advantage < -1e-6 else "zero"
    return f"The student's last advantage was {sign}."


def rating_prompt(instruction: str, views: Array) -> str:
    """Asks about what was seen to happen. It does not tell whether the subgoal counted as met."""
    return recolour(
        f"Instruction: {instruction}.\n"
        f"The student {narrate(views)}.\n"
        "Did the student follow the instruction? Answer yes or no."
    )


def narrate(views: Array) -> str:
    """The last thing that the student did in a stretch, from its [steps + 1, 7, 7, 3] views."""
    visible = things(views)
    held, faced = visible[:, *HANDS].tolist(), visible[:, *FRONT].tolist()
    state = views[:, *FRONT, 2].tolist()
    for t in reversed(range(1, len(views))):
        if held[t] != held[t - 1] and not is_door(held[t]) and not is_door(held[t - 1]):
            if held[t] == NOTHING:
                return f"dropped the {name(held[t - 1])}"
            return f"picked up the {name(held[t])}"
        if is_door(faced[t]) and faced[t] == faced[t - 1] and state[t] != state[t - 1]:
            return f"{'opened' if state[t] == OPEN else 'closed'} the {name(faced[t])}"
        if t == len(views) - 1 and faced[t] != NOTHING:
            return f"went to the {name(faced[t])}"
    new = np.setdiff1d(visible[-1], visible[:-1])
    return f"explored and found the {name(int(new[-1]))}" if len(new) else "did nothing"


@lru_cache(maxsize=16384)
def recolour(text: str) -> str:
    """Rename colours in the order of their first mention.

    Texts that differ only in which colour is which become equal, so they can share evidence.
    """
    order = list(dict.fromkeys(_COLOUR.findall(text)))
    return _COLOUR.sub(lambda match: COLOURS[order.index(match[0])], text)


def restore_colours(instruction: str, prompt: str) -> str:
    """Give an instruction that follows `recolour(prompt)` the colours of the prompt itself."""
    order = list(dict.fromkeys(_COLOUR.findall(prompt)))
    return _COLOUR.sub(lambda match: order[COLOURS.index(match[0])], instruction)
