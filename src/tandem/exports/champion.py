"""A pair in a folder of its own, which needs no workspace. Export and the registry write one."""

import shutil
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tandem import runtime
from tandem.credentials import is_secret_file
from tandem.datasets.records import new_folder, read_json, write_json
from tandem.errors import BadInput
from tandem.learning.statistics import Estimate, estimate
from tandem.params import Params, ParamsFile
from tandem.recipes import resolve
from tandem.recipes.interface import ROLES, Job, Pair, Recipe
from tandem.users import working_in
from tandem.workspace import state
from tandem.workspace.archive import Archive
from tandem.workspace.layout import CACHE, DATA, PARAMS, ROUND, TASK
from tandem.workspace.outcome import copy_outcome, fetch_outcome
from tandem.workspace.pins import pinned, pins_in
from tandem.workspace.workspace import Workspace

FORMAT = 1
ABOUT = "champion.json"
_DISTILLED = ("student.", "train_student.")


class Champion:
    """Loads a folder that `tandem export` wrote. The user's own code runs from its task/."""

    def __init__(self, folder: str | Path) -> None:
        folder = Path(folder).expanduser().resolve()
        self._cache = tempfile.TemporaryDirectory()
        recipe, params = open_export(folder)
        pair = Pair.inside(folder)
        job = Job(params, 0, "predict", pair, Path(self._cache.name), folder)
        with runtime.using(runtime.Runtime(folder)) as self._runtime:
            self._predict = recipe.steps.predictor(job, pair)

    def predict(self, rows: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
        """One answer for each row. The recipe's page says what both hold."""
        with runtime.using(self._runtime):
            return [self._predict(dict(row)) for row in rows]


def pack(archive: Archive, outcome: Path, about: dict[str, Any], out: Path) -> None:
    """Fill an empty folder with an outcome's champion, and what it needs from a round's inputs."""
    file = pinned(archive.params, pins_in(archive.fingerprint))
    (out / PARAMS).write_text(file.text(), encoding="utf-8")
    pair = state.with_weights(state.champion_pair(outcome), outcome / state.START)
    for role in ROLES:
        state.copy_model(getattr(pair, role), out / role)
        for unused in (out / role).rglob("optimizer.safetensors"):
            unused.unlink()
    names = [Path(pin["name"]) for pin in archive.fingerprint["models"].values()]
    names += [Path(str(file.get(key))) for key in ("task.system", "task.tools")]
    adapters = map(read_json, out.glob("*/adapter_config.json"))  # the base may have changed since
    names += [Path(adapter.get("base_model_name_or_path") or "") for adapter in adapters]
    archive.restore((TASK, *(name for name in names if name.is_relative_to(DATA))), out)
    for path in [path for path in (out / TASK).rglob("*") if is_secret_file(path, out)]:
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)  # from format 1
    write_json(out / ABOUT, {"format": FORMAT, **about, "versions": archive.fingerprint})


def export(workspace: Workspace, out: Path, number: int | None = None) -> Path:
    """The champion, or a round's candidate. champion.json comes last, so it shows a whole one."""
    with new_folder(out, last=ABOUT) as folder:
        _write_untrained(unpack(workspace, folder, number), folder)
    return out.expanduser().resolve()


def unpack(workspace: Workspace, folder: Path, number: int | None = None) -> Archive:
    """`pack` the champion, or the models that a round trained. Returns whose inputs they have."""
    history = workspace.history()
    if not history.rounds:
        raise BadInput("No round has run yet, so there is no champion. Train with 'tandem run'.")
    archive = Archive(workspace.root, history.record(number or history.last).round)
    with tempfile.TemporaryDirectory() as scratch:
        outcome = Path(scratch, "outcome")
        if number:
            fetch_outcome(archive, outcome)
            for role, model in vars(state.champion_pair(outcome)).items():
                shutil.rmtree(model, ignore_errors=True)
                archive.fetch(ROUND / f"train_{role}", model)
            score = archive.metrics("evaluate").get("fixed_new_teacher_new_student")
        else:
            copy_outcome(workspace.root, history, outcome)
            score = history.score
        pack(archive, outcome, {"round": number or history.champion, "score": score}, folder)
    return archive


def distill(
    workspace: Workspace, out: Path, steps: int, overrides: Mapping[str, Any]
) -> tuple[Estimate, Estimate]:
    """Write a student that acts alone, as `export` would. Returns the pair's score, and its own."""
    history = workspace.history()
    if not history.champion:
        raise BadInput("No round has been promoted yet, so there is nothing to distill.")
    if others := [key for key in overrides if not key.startswith(_DISTILLED)]:
        raise BadInput(f"--set {others[0]}: only {' and '.join(_DISTILLED)} can change here.")
    with new_folder(out, last=ABOUT) as folder:
        (packed := folder.with_name("pair")).mkdir()
        unpack(workspace, packed)
        recipe, params = open_export(packed)
        if not recipe.alone:
            raise BadInput(f"The recipe {params.recipe} cannot distill. Use 'tandem export'.")
        file = ParamsFile((packed / PARAMS).read_text(encoding="utf-8"))
        file.update({**recipe.alone, **overrides})
        alone, new = resolve(file, packed)[1], Pair.inside(folder)
        new.student.mkdir()
        job = Job(params, 0, "distill", Pair.inside(packed), workspace.root / CACHE, packed)
        with working_in(workspace.root, params):
            pair, score = map(estimate, recipe.steps.distill(job, alone, steps, new))
        (folder / PARAMS).write_text(file.text(), encoding="utf-8")
        (packed / "task").rename(folder / "task")
        about = {"round": history.champion, "score": score.score, "distilled_from": pair.score}
        write_json(folder / ABOUT, read_json(packed / ABOUT) | about)
    return pair, score


def _write_untrained(archive: Archive, folder: Path) -> None:
    """A bare base model has no files in the record. Here it gets them, for plain PEFT to load."""
    recipe, params = resolve(ParamsFile.read(folder / PARAMS), archive.root)
    job = Job(params, 0, "export", Pair.inside(folder), archive.root / CACHE, folder)
    with working_in(folder, params):
        for role in ROLES:
            if not state.origin(folder / role) and not any((folder / role).glob("*.safetensors")):
                recipe.steps.write_untrained(job, role, folder / role)


def open_export(folder: Path) -> tuple[Recipe, Params]:
    if not (folder / ABOUT).is_file():
        raise BadInput(f"{folder} has no {ABOUT}. Name a folder that 'tandem export' wrote.")
    if (version := read_json(folder / ABOUT)["format"]) > FORMAT:
        raise BadInput(f"{folder} has format {version}, which is too new. Upgrade Tandem.")
    return resolve(ParamsFile.read(folder / PARAMS), folder)
