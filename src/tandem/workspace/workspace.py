"""A workspace: a git and DVC repository that holds rounds."""

import json
import re
import shlex
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tandem import machine, runtime
from tandem.cluster.connection import require_ray
from tandem.datasets.records import file_to_write, read_json
from tandem.errors import BadInput
from tandem.lm.hub import find_revision, folder_of
from tandem.params import Params, ParamsFile
from tandem.recipes import resolve
from tandem.recipes.interface import Job, Pair
from tandem.users import working_in
from tandem.workspace import layout, outcome, state
from tandem.workspace.git import Git
from tandem.workspace.history import History, read_history, round_numbers, tag_name
from tandem.workspace.inputs import find_inputs
from tandem.workspace.layout import CACHE, FINGERPRINT, MARKER, PARAMS, PRIVATE, UNFINISHED
from tandem.workspace.lock import hold
from tandem.workspace.pins import Pins, pins_in, resolve_pinned
from tandem.workspace.pipeline import read_pipeline

FORMAT = 2
_START_ANEW = "or start a new workspace with 'tandem init'."


class Workspace:
    """Opens a folder that `tandem init` made."""

    def __init__(self, directory: str | Path = ".") -> None:
        self.root = Path(directory).expanduser().resolve()
        marker = self.root / MARKER
        if not marker.is_file():
            where = "DIR" if (self.root / "dvc.yaml").exists() else shlex.quote(str(directory))
            raise BadInput(
                f"{self.root} is not a Tandem workspace: it has no {MARKER}. "
                f"Name a workspace, or make one with 'tandem init {where}'."
            )
        try:
            about = read_json(marker)
            version, self.name = int(about["format"]), str(about["name"])
        except (ValueError, KeyError, TypeError):
            raise BadInput(f"{marker} is damaged. Restore it: git checkout -- {MARKER}") from None
        if version > FORMAT:
            raise BadInput(
                f"{marker}: this workspace has format {version}, and this Tandem reads up to "
                f"format {FORMAT}. Upgrade Tandem."
            )
        if not (self.root / ".git").exists():
            raise BadInput(f"{self.root} has lost its .git folder, which holds the rounds.")
        self.git = Git(self.root)
        self.slug = re.sub(r"[^\w.-]", "-", self.name)  # for a registered model or a deployment

    def status(self) -> dict[str, Any]:
        """What `tandem status --json` prints."""
        history = self.history()
        keys = ("round", "promoted", "reason", "seconds", "score", "low", "high")
        return {
            "recipe": self.last_params().get("recipe"),
            "champion": history.champion,
            "baseline": history.baseline,
            "rounds": [{key: getattr(record, key) for key in keys} for record in history.rounds],
        }

    def play(self, out: str | Path | None = None) -> Path:
        """Show the champion at work, in a file whose path is returned."""
        recipe, params = resolve_pinned(self.last_params(), self.pins(), self.root)
        target = file_to_write(out) if out else self.root / recipe.shown_as
        with tempfile.TemporaryDirectory() as scratch, working_in(self.root, params):
            recipe.check(params)
            self.copy_outcome(parent := Path(scratch, "parent"))
            start = parent / state.START
            training, champion = (
                state.with_weights(Pair.inside(parent / x), start)
                for x in (state.TRAINING, state.CHAMPION)
            )
            places = (self.root / CACHE, self.root, Pair.inside(start))
            job = Job(
                params,
                self.last_round(),
                "play",
                training,
                *places,
                None,
                self.root / layout.INTAKE,
            )
            recipe.steps.play(job, champion, target)
        return target

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Be the only writer, and clear up after one that was killed."""
        with hold(self.root / PRIVATE / "lock", f"{self.root} is in use"):
            self.git.free_locks()
            self.drop_loose_tag()
            yield

    def drop_loose_tag(self) -> None:
        """A round that was cut off between its tag and the move of the branch did not happen."""
        if (self.root / UNFINISHED).exists():
            tag = tag_name(number := read_json(self.root / UNFINISHED)["round"])
            loose = tag in self.git.tags() and number > self.last_round()
            if loose and not self.git(
                "for-each-ref", "--contains", tag, "refs/heads", "refs/remotes"
            ):
                with self.git.writing():
                    self.git("tag", "--delete", tag)

    def history(self) -> History:
        return read_history(self.git)

    def last_round(self) -> int:
        return max(round_numbers(self.git), default=0)

    def current_params(self) -> Params:
        return resolve(ParamsFile.read(self.root / PARAMS), self.root)[1]

    def last_params(self) -> ParamsFile:
        """The parameters of the last round; before the first, those on disk."""
        if number := self.last_round():
            name = f"{tag_name(number)}:{PARAMS}"
            return ParamsFile(self.git.read([name])[0] or "", name)
        return ParamsFile.read(self.root / PARAMS)

    def pins(self) -> Pins:
        """The pinned revisions, whatever `dvc repro` has done here since the last round."""
        revision = tag_name(number) if (number := self.last_round()) else "HEAD"
        text = self.git.read([f"{revision}:{FINGERPRINT}"])[0] or "{}"
        return pins_in(json.loads(text))

    def copy_outcome(self, target: Path) -> None:
        outcome.copy_outcome(self.root, self.history(), target)

    def check(self) -> None:
        """Refuse, with the reason, if the next round could not run."""
        self.check_settings()
        find_inputs(self.root, read_pipeline(self.root))
        file = ParamsFile.read(self.root / PARAMS)
        recipe, params = resolve_pinned(file, self.pins(), self.root)
        with tempfile.TemporaryDirectory() as scratch, working_in(self.root, params):
            self.copy_outcome(Path(scratch, "parent"))
            try:
                recipe.check(params)
            except BadInput as error:
                raise BadInput(f"{file.name}: {error}") from None

    def check_settings(self) -> None:
        """The part of `check` that a round does not find out by itself. It calls no task."""
        for path in layout.REQUIRED:
            if not (self.root / path).exists():
                in_dvc = (self.root / f"{path}.dvc").exists()
                cure = "dvc pull" if in_dvc else f"git checkout -- {path}"
                raise BadInput(f"{self.root / path} is missing. Restore it: {cure}")
        self.require_latest()
        file, last = ParamsFile.read(self.root / PARAMS), self.last_params()
        recipe, params = resolve(file, self.root)
        file.refuse_secrets()
        for key in ("recipe", *recipe.structural):
            if file.get(key) != last.get(key):
                raise BadInput(
                    f"{file.where(key.split('.'))}: {key} is {file.get(key)}, but the models were "
                    f"trained with {last.get(key)}, and would not fit. Set it back, {_START_ANEW}"
                )
        if params.cluster.address:
            require_ray()
        if params.device in ("cuda", "mps") or params.processes > 1:
            machine.find(params.device, params.processes)
        pins = self.pins() if self.last_round() else {}
        with runtime.using(runtime.Runtime(self.root)):
            for key in pins.keys() & recipe.models(params):
                name = file.get(key)
                is_same_folder = pins[key]["name"] == name and folder_of(name)
                if is_same_folder and find_revision(name, key) != pins[key]["revision"]:
                    raise BadInput(
                        f"{file.name}: {key}: the files in '{name}' have changed since the models "
                        f"were trained on them. Put the old ones back, {_START_ANEW}"
                    )

    def require_branch(self) -> str:
        if (branch := self.git.branch()) is None:
            raise BadInput(f"{self.root} is on no branch. Go back to one: git switch main")
        return branch

    def require_latest(self) -> None:
        self.require_branch()
        if (tag := tag_name(self.last_round() + 1)) in self.git.tags():
            raise BadInput(
                f"The tag {tag} exists, but not on this branch. Switch to the branch that has the "
                f"latest round, or give the later rounds up: git tag --delete {tag}"
            )
