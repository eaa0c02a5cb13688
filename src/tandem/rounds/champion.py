"""A pair in a folder of its own, which needs no workspace. Export and the registry write one."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import chdir
from pathlib import Path
from typing import Any

from tandem.datasets.records import read_json, write_json
from tandem.errors import BadInput
from tandem.params import Params, ParamsFile
from tandem.recipes import resolve
from tandem.recipes.interface import Job, Pair, Recipe
from tandem.rounds import state
from tandem.rounds.archive import Archive
from tandem.rounds.entry import use_threads
from tandem.rounds.gate import ROLES
from tandem.rounds.layout import PARAMS
from tandem.rounds.pins import pinned
from tandem.rounds.workspace import Workspace

FORMAT = 1
ABOUT = "champion.json"


class Champion:
    """Loads a folder that `tandem export` wrote. A recipe of the user's own runs from its task/."""

    def __init__(self, folder: str | Path) -> None:
        folder = Path(folder).expanduser().resolve()
        self._cache = tempfile.TemporaryDirectory()
        recipe, params = _open(folder)
        pair = Pair.inside(folder)
        self._predict = recipe.steps.predictor(
            Job(params, 0, "predict", pair, Path(self._cache.name)), pair
        )

    def predict(self, rows: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
        """One answer for each row. The recipe's page says what both hold."""
        return [self._predict(dict(row)) for row in rows]


def pack(archive: Archive, pair: Pair, about: dict[str, Any], out: Path) -> Recipe:
    """Fill an empty folder with a pair, and with what it needs from the round in `archive`."""
    file = pinned(archive.params, archive.fingerprint["models"])
    (out / PARAMS).write_text(file.text(), encoding="utf-8")
    for role in ROLES:
        state.copy_model(getattr(pair, role), out / role)
        (out / role / "optimizer.safetensors").unlink(missing_ok=True)
    names = [Path(pin["name"]) for pin in archive.fingerprint["models"].values()]
    bases = [name for name in names if name.parts[0] == "data"]
    archive.restore((Path("task"), *bases), out)
    write_json(out / ABOUT, {"format": FORMAT, **about, "versions": archive.fingerprint})
    return resolve(file, archive.root)[0]


def export(workspace: Workspace, out: Path) -> Path:
    """Write the champion. Its champion.json comes last, and shows that the folder is whole."""
    history, target = workspace.history(), out.expanduser().resolve()
    if not history.rounds:
        raise BadInput("No round has run yet, so there is no champion. Train with 'tandem run'.")
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise BadInput(f"--out {out}: that exists. Name a folder that is new or empty.")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        aside = tempfile.TemporaryDirectory(dir=target.parent, prefix=".tandem-")
    except OSError as error:
        raise BadInput(f"--out {out}: cannot write there: {error.strerror}.") from None
    with aside as scratch:
        outcome, folder = Path(scratch, "outcome"), Path(scratch, "champion")
        workspace.copy_outcome(outcome)
        folder.mkdir()
        about = {"round": history.champion, "score": history.score}
        pack(Archive(workspace.root, history.last), state.champion_pair(outcome), about, folder)
        file = ParamsFile.read(folder / PARAMS)
        recipe, params = resolve(file, workspace.root)
        use_threads(params.threads)
        job = Job(params, 0, "export", Pair.inside(folder), Path(scratch, "cache"))
        with chdir(folder):
            for role in ROLES:
                if not state.origin(folder / role):
                    recipe.steps.write_untrained(job, role, folder / role)
        target.mkdir(exist_ok=True)
        for path in sorted(folder.iterdir(), key=lambda path: path.name == ABOUT):
            shutil.move(path, target)
    return target


def _open(folder: Path) -> tuple[Recipe, Params]:
    if not (folder / ABOUT).is_file():
        raise BadInput(f"{folder} has no {ABOUT}. Name a folder that 'tandem export' wrote.")
    if (version := read_json(folder / ABOUT)["format"]) > FORMAT:
        raise BadInput(f"{folder} has format {version}, which is too new. Upgrade Tandem.")
    file = ParamsFile.read(folder / PARAMS)
    recipe, params = resolve(file, folder)
    inside = {key: folder / file.get(key) for key in recipe.models(params)}
    file.update({key: os.fspath(path) for key, path in inside.items() if path.is_dir()})
    return resolve(file, folder)
