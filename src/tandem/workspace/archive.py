"""All that is stored of one finished round."""

import csv
import json
import tempfile
from collections.abc import Sequence
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

from tandem.datasets.records import read_json
from tandem.params import ParamsFile
from tandem.workspace import dvc, layout
from tandem.workspace.cache import Cache
from tandem.workspace.git import Git
from tandem.workspace.history import tag_name
from tandem.workspace.layout import CURVE, DETAILS, METRICS, REPORTS, is_within, overlap
from tandem.workspace.pins import versions


class Archive:
    """Small files come from the round's commit; datasets and weights, by `fetch`, from DVC."""

    def __init__(self, root: Path, number: int) -> None:
        self.root, self.number, self.tag = root, number, tag_name(number)
        self._git = Git(root)
        seconds, self.commit = self._git("rev-list", "-1", "--timestamp", self.tag, "--").split()
        self.ended = int(seconds)

    def text(self, path: Path) -> str:
        return self._git.read([f"{self.commit}:{path.as_posix()}"])[0] or ""

    def metrics(self, stage: str) -> dict[str, float]:
        """The user's own stage may have none, or other values beside its numbers."""
        found = json.loads(self.text(REPORTS / stage / METRICS) or "{}")
        items = found.items() if isinstance(found, dict) else ()
        return {key: x for key, x in items if isinstance(x, int | float)}

    def curve(self, stage: str) -> list[dict[str, float]]:
        rows = csv.DictReader(self.text(REPORTS / stage / CURVE).splitlines())
        return [{key: float(value) for key, value in row.items() if value} for row in rows]

    def details(self, stage: str) -> dict[str, Any]:
        """The stage's `note` and `samples`."""
        return dict(
            json.loads(self.text(REPORTS / stage / DETAILS) or '{"note": "", "samples": []}')
        )

    @cached_property
    def params(self) -> ParamsFile:
        return ParamsFile(self.text(layout.PARAMS), f"{self.tag}:{layout.PARAMS}").without_secrets()

    @cached_property
    def fingerprint(self) -> dict[str, Any]:
        return dict(json.loads(self.text(layout.FINGERPRINT)))

    @cached_property
    def outputs(self) -> dict[Path, dict[str, str]]:
        return dvc.read_outputs(self.text(layout.LOCK))

    @cached_property
    def stages(self) -> list[str]:
        return dvc.stage_names(self.text(layout.LOCK))

    @cached_property
    def pointed_to(self) -> dict[Path, dict[str, str]]:
        """As `outputs`, for what the commit's .dvc files name."""
        pointers = (path for path in self._git.files(self.commit) if path.suffix == ".dvc")
        return {
            x.parent / path: out
            for x in pointers
            for path, out in dvc.read_outputs(self.text(x)).items()
        }

    @cached_property
    def inputs(self) -> dict[Path, dict[str, str]]:
        return dvc.read_inputs(self.text(layout.LOCK), "rollouts")

    def changes(self) -> list[str]:
        """What was different from the round before: parameters, the user's files and versions."""
        if tag_name(self.number - 1) not in self._git.tags():
            return []
        earlier = Archive(self.root, self.number - 1)
        old, new = earlier._users_files(), self._users_files()
        verbs = {(True, False): "removed", (False, True): "added", (True, True): "changed"}
        files = sorted(path for path in {*old, *new} if old.get(path) != new.get(path))
        return [
            *differences(earlier.params.flat(), self.params.flat()),
            *(f"{path}: {verbs[path in old, path in new]}" for path in files),
            *differences(versions(earlier.fingerprint), versions(self.fingerprint)),
        ]

    def _users_files(self) -> dict[Path, str]:
        """Each with its hash. A folder in DVC is one entry, if its list is not in the cache."""
        watched = (*layout.USERS, layout.PIPELINE, Path("stages"))
        files = self._git.hashes(self.commit, watched)
        for path, out in self.pointed_to.items():
            if is_within(path, watched):
                inside = Cache(self.root).contents(out["md5"])
                files |= {path / name: md5 for name, md5 in inside.items()} or {path: out["md5"]}
        return {x: md5 for x, md5 in files.items() if x.suffix != ".dvc" and x.name != ".gitkeep"}

    def fetch(self, path: Path, target: Path) -> None:
        dvc.fetch(self.root, self.tag, path, target)

    def stored_json(self, path: Path) -> Any:
        with tempfile.TemporaryDirectory() as scratch:
            self.fetch(path, file := Path(scratch, path.name))
            return read_json(file)

    def restore(self, paths: Sequence[Path], folder: Path) -> None:
        """Write out what the round had under some paths, whether git or DVC holds it."""
        self._git.extract(self.commit, paths, folder)
        for held, path in product({**self.pointed_to, **self.outputs}, paths):
            inner = max(held, path, key=lambda x: len(x.parts))
            if overlap(held, path) and not (folder / inner).exists():
                (folder / inner).parent.mkdir(parents=True, exist_ok=True)
                self.fetch(inner, folder / inner)


def differences(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    def shown(values: dict[str, Any], key: str) -> str:
        value = values.get(key)
        return value if isinstance(value, str) else json.dumps(value, default=str)

    keys = [key for key in {**old, **new} if old.get(key) != new.get(key)]
    return [f"{key}: {shown(old, key)} -> {shown(new, key)}" for key in keys]
