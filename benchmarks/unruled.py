"""The Taxi example with its `met` taken away, so that only the teacher can judge."""

import runpy
from pathlib import Path
from typing import Any

from tandem import Task

_TAXI = runpy.run_path(str(Path(__file__).parents[1] / "examples/taxi/task/taxi.py"))


class Taxi(_TAXI["Taxi"]):  # type: ignore[misc, valid-type]
    met = Task.met

    def track(self, state: Any, action: Any, observation: Any) -> Any:
        return [*observation.tolist(), int(action or 0)]

    def describe(self, state: Any) -> str:
        return str(super().describe(state[:4]))

    def subgoals(self, state: Any) -> list[str]:
        drives = [f"drive to the {name} stop" for name in _TAXI["STOPS"]]
        return [*drives, "pick up the passenger", "drop off the passenger"]

    def narrate(self, states: Any) -> str:
        """It also tells of a try that failed, which a small judge takes for the deed."""
        (*was, waited, _, _), (*place, passenger, _, action) = states
        stop = {spot: name for name, spot in _TAXI["STOPS"].items()}.get(tuple(place))
        if passenger != waited:
            verb = "picked up" if passenger == _TAXI["IN_TAXI"] else "dropped off"
            return f"The student {verb} the passenger."
        if action >= self.action_names.index("pick up"):
            return f"The student failed to {self.action_names[action]} the passenger."
        deed = f"drove to the {stop} stop" if stop and place != was else "did nothing"
        return f"The student {deed}."
