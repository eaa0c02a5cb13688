"""BabyAI's levels (arXiv 1810.08272), as a task like any user's."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from tandem.errors import BadInput
from tandem.params import suggest
from tandem.recipes.subgoals.babyai import grammar, grid, words
from tandem.recipes.subgoals.babyai.features import features
from tandem.recipes.subgoals.babyai.grid import State
from tandem.recipes.subgoals.task import Task

FEW_THINGS = 4
_HANGS = "SynthS5R2"


class BabyAI(Task):
    """In a crowded level no list of what was seen would ever recur. There the teacher is told only
    of locked doors, and may name any thing, whether the episode has it or not.
    """

    interchangeable = grid.COLOURS
    action_names = grid.ACTION_NAMES

    def __init__(self, level: str) -> None:
        if _HANGS in level:
            raise BadInput(f"task.level: for some seeds, envpool never finishes making {_HANGS}.")
        if level not in levels():
            names = [name for name in levels() if not name.startswith("BabyAI-")]
            raise BadInput(
                f"task.level: there is no BabyAI level '{level}', and a task of your own is named "
                f"as module:Class. {suggest(level, names)}"
            )
        self._id = levels()[level]
        self._any = _things_if_crowded(self._id)
        self._none = {(): "nothing", grid.LOOSE: "no door"}.get(self._any, "no locked door")

    def environment(self, render_mode: str | None) -> str:
        return self._id

    def describe(self, state: State) -> str:
        seen = grid.locked(state) if self._any else grid.others(state)
        return words.describe(state["mission"], grid.carried(state), seen, self._none)

    def subgoals(self, state: State) -> Sequence[str]:
        return grammar.options(grid.carried(state), self._any or grid.others(state))

    def met(self, subgoal: str, state: State) -> bool:
        return grammar.is_met(subgoal, state)

    def track(self, state: State | None, action: int | None, observation: Any) -> State:
        return grid.track(state, action, observation)

    def broken(self, subgoal: str, state: State) -> bool:
        return state["handled"]

    def mission(self, state: State) -> str:
        return state["mission"]

    def narrate(self, states: Sequence[State]) -> str:
        return f"The student {words.deed(*states)}."

    def features(self, observations: Sequence[Any], instructions: Sequence[str]) -> Any:
        return features(np.array([seen["image"] for seen in observations]), instructions)


@cache
def _things_if_crowded(level: str) -> tuple[tuple[int, int], ...]:
    """All that there could be, if any of many first views holds more than a few."""
    import envpool

    pool = envpool.make(level, env_type="gymnasium", num_envs=128, num_threads=1, seed=0)
    views = [grid.in_view(view.tobytes()) for view in pool.reset()[0]["image"]]
    has_doors = any(grid.is_door(thing) for view in views for thing in view)
    return grid.DOORS * has_doors + grid.LOOSE if max(map(len, views)) > FEW_THINGS else ()


@cache
def levels() -> dict[str, str]:
    """envpool's id for each level, by that id and by its short name."""
    import envpool

    ids = [id_ for id_ in envpool.list_all_envs() if id_.startswith("BabyAI-")]
    return {id_.split("-")[1]: id_ for id_ in ids} | {id_: id_ for id_ in ids}
