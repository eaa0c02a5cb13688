"""A trial is one arm with one seed. Its rounds are folders, and no git or DVC is involved."""

import gc
import hashlib
import importlib
import json
import math
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from tandem import machine, runtime
from tandem.datasets.records import read_json, read_numbers, replace_file
from tandem.params import NO_EFFECT, ParamsFile
from tandem.recipes import resolve
from tandem.recipes.interface import ROLES, Recipe
from tandem.rounds import gate
from tandem.rounds.stage import Round
from tandem.users import working_in
from tandem.workspace import layout, state
from tandem.workspace.pins import Pins, pinned, pins_in, take_fingerprint

_COSTS = "costs.json"  # the `seconds` and `model_calls` of each finished stage
_TRAINING = layout.STAGES[: layout.STAGES.index("evaluate")]


@dataclass(frozen=True)
class Trial:
    """Paths in its parameters are relative to the runtime's root, which is the workspace."""

    folder: Path

    @classmethod
    def plan(cls, home: Path, file: ParamsFile, pins: Pins, users_files: str) -> Self:
        """The folder is named after all that the results depend on, so none is ever stale."""
        file.refuse_secrets()
        versions = take_fingerprint(file, pins, root := runtime.current().root)
        file = pinned(file, pins_in(versions))
        params = resolve(file, root)[1].model_dump(mode="json", exclude=NO_EFFECT)
        inputs = json.dumps([params, versions, users_files], sort_keys=True)
        folder = home.resolve() / hashlib.sha256(inputs.encode()).hexdigest()[:16]
        folder.mkdir(parents=True, exist_ok=True)
        replace_file(folder / layout.PARAMS, file.text())
        return cls(folder)

    @property
    def params(self) -> ParamsFile:
        return ParamsFile.read(self.folder / layout.PARAMS)

    def round(self, number: int) -> Path:
        """It is laid out as a workspace is, and exists once the round is finished."""
        return self.folder / f"round-{number}"

    def finished(self) -> int:
        kept = (path.name for path in self.folder.glob("round-*") if not path.suffix)
        return max((int(name.removeprefix("round-")) for name in kept), default=0)

    def run(self, rounds: int) -> Iterator[int]:
        """Do the stages that are missing. Yields each round's number before it is kept."""
        recipe, params = resolve(self.params, root := runtime.current().root)
        machine.use(params.threads)
        for module in recipe.imports(params):  # or the first stage would seem slow
            importlib.import_module(module)
        cache = self.folder / "cache"  # its own, so that no arm is spared a cost by another
        for number in range(self.finished() + 1, rounds + 1):
            draft = self.round(number).with_suffix(".draft")
            costs = read_json(draft / _COSTS) if (draft / _COSTS).exists() else {}
            if not costs:
                shutil.rmtree(draft, ignore_errors=True)
                if number == 1:
                    state.State().save(draft / layout.PARENT)
                else:
                    shutil.copytree(self.round(number - 1) / layout.OUTCOME, draft / layout.PARENT)
            for stage in layout.OWN_STAGES[1 + len(costs) :]:
                started = time.monotonic()
                with working_in(root, params):
                    (round_ := Round(draft, recipe, params, cache)).run(stage)
                seconds = time.monotonic() - started
                costs[stage] = {"seconds": seconds, "model_calls": round_.calls}
                replace_file(draft / _COSTS, json.dumps(costs))
                gc.collect()  # or the stage's models would stay beside the next one's
            yield number
            draft.rename(self.round(number))

    def metric(self, number: int, stage: str, key: str) -> float:
        path = self.round(number) / layout.REPORTS / stage / layout.METRICS
        return float(read_json(path).get(key, math.nan))

    def scores(self, number: int) -> list[float]:
        """The champion's after a round, on each fixed case."""
        fixed = read_numbers(self.round(max(number, 1)) / layout.ROUND / "evaluate/fixed.json")
        if not number or not self.metric(number, "promote", "promoted"):
            return list(fixed[gate.CHAMPION])
        champion = state.champion_pair(self.round(number) / layout.OUTCOME)
        new = tuple(x for x in ROLES if state.origin(getattr(champion, x)) == number)
        return next(list(fixed[name]) for name, roles in gate.PAIRINGS.items() if roles == new)

    def as_trained(self, number: int) -> float:
        """The score of a round's new pair, whatever the gate said."""
        return self.metric(number, "evaluate", f"fixed_{gate.CANDIDATE}")

    def yardstick(self) -> str:
        return str(read_json(self.round(1) / layout.ROUND / "evaluate/yardstick.json"))

    def stage_costs(self, number: int) -> Any:
        return read_json(self.round(number) / _COSTS)

    def cost(self, number: int, recipe: Recipe) -> dict[str, float]:
        """Of one round. The steps are those to learn from, so `evaluate` adds none."""
        stages = self.stage_costs(number).values()
        steps = (self.metric(number, stage, key) for stage in _TRAINING for key in recipe.counted)
        return {
            "steps": sum(x for x in steps if not math.isnan(x)),
            "model_calls": sum(stage["model_calls"] for stage in stages),
            "minutes": sum(stage["seconds"] for stage in stages) / 60,
        }
