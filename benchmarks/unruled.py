"""The Taxi example with its `met` taken away, so that only the teacher can judge."""

import runpy
from pathlib import Path
from typing import Any

from tandem import Task

_TAXI = runpy.run_path(str(Path(__file__).parents[1] / "examples/taxi/task/taxi.py"))


class Taxi(_TAXI["Taxi"]):  # type: ignore[misc, valid-type]
    met = Task.met

    def subgoals(self, state: Any) -> list[str]:
        drives = [f"drive to the {name} stop" for name in _TAXI["STOPS"]]
        return [*drives, "pick up the passenger", "drop off the passenger"]

    def narrate(self, states: Any) -> str:
        (*was, waited, _), (*place, passenger, _) = states
        stop = {spot: name for name, spot in _TAXI["STOPS"].items()}.get(tuple(place))
        if passenger != waited:
            verb = "picked up" if passenger == _TAXI["IN_TAXI"] else "dropped off"
            return f"The student {verb} the passenger."
        deed = f"drove to the {stop} stop" if stop and place != was else "did nothing"
        return f"The student {deed}."
