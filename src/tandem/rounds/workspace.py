"""A workspace: a git and DVC repository that holds rounds."""

import os
import shlex
import socket
import tempfile
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from tandem.datasets.records import read_json
from tandem.errors import BadInput
from tandem.params import ParamsFile
from tandem.recipes import resolve
from tandem.recipes.interface import Job
from tandem.rounds import dvc, state
from tandem.rounds.entry import use_threads
from tandem.rounds.git import Git
from tandem.rounds.history import read_history, round_numbers, tag_name
from tandem.rounds.layout import CACHE, MARKER, OUTCOME, PARAMS, PRIVATE, REQUIRED

FORMAT = 1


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

    def status(self) -> dict[str, Any]:
        """What `tandem status --json` prints."""
        history = read_history(self.git)
        keys = ("round", "promoted", "reason", "seconds", "score", "low", "high")
        return {
            "recipe": self._last_params().get("recipe"),
            "champion": history[-1].champion if history else 0,
            "baseline": history[-1].baseline if history else None,
            "rounds": [{key: getattr(record, key) for key in keys} for record in history],
        }

    def play(self, out: str | Path | None = None) -> Path:
        """Show the champion at work, in a file whose path is returned."""
        recipe, params = resolve(self._last_params(), self.root)
        target = Path(out).expanduser().resolve() if out else self.root / recipe.shown_as
        if target.is_dir() or not target.parent.is_dir():
            raise BadInput(f"--out {out}: name a file in a folder that exists.")
        use_threads(params.threads)
        with tempfile.TemporaryDirectory() as scratch, chdir(self.root):
            recipe.check(params)
            outcome = Path(scratch) / "outcome"
            self.copy_outcome(outcome)
            job = Job(params, self.last_round(), "play", state.training_pair(outcome), CACHE)
            recipe.steps.play(job, state.champion_pair(outcome), target)
        return target

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Be the only writer. The system frees the lock when its holder dies."""
        (self.root / PRIVATE).mkdir(exist_ok=True)
        lock, holder = FileLock(self.root / PRIVATE / "lock"), self.root / PRIVATE / "holder"
        try:
            lock.acquire(blocking=False)
        except Timeout:
            who = holder.read_text() if holder.exists() else "another process"
            raise BadInput(f"{self.root} is in use by {who}. Wait for it, or stop it.") from None
        try:
            holder.write_text(f"process {os.getpid()} on {socket.gethostname()}")
            yield
        finally:
            lock.release()

    def last_round(self) -> int:
        return max(round_numbers(self.git), default=0)

    def copy_outcome(self, target: Path) -> None:
        """Write out what the last round handed on, whatever `dvc repro` has done here since."""
        if number := self.last_round():
            dvc.fetch(self.root, tag_name(number), OUTCOME, target)
        else:
            state.State().save(target)

    def check(self) -> None:
        """Refuse, with the reason, if the next round could not run."""
        for path in REQUIRED:
            if not (self.root / path).exists():
                raise BadInput(f"{self.root / path} is missing. Restore it: git checkout -- {path}")
        file = ParamsFile.read(self.root / PARAMS)
        recipe, params = resolve(file, self.root)
        last, number = self._last_params(), self.last_round()
        for key in ("recipe", *recipe.structural):
            if file.get(key) != last.get(key):
                raise BadInput(
                    f"{file.where(key.split('.'))}: {key} is {file.get(key)}, but the models were "
                    f"trained with {last.get(key)}. Set it back, or start a new workspace."
                )
        if self.git.ask("symbolic-ref", "--quiet", "HEAD") is None:
            raise BadInput(f"{self.root} is on no branch. Go back to one: git switch main")
        if self.git("tag", "--list", tag_name(number + 1)):
            raise BadInput(
                f"The tag {tag_name(number + 1)} exists, but not on this branch. "
                "Switch to the branch that has the latest round."
            )
        try:
            with chdir(self.root):
                recipe.check(params)
        except BadInput as error:
            raise BadInput(f"{file.name}: {error}") from None

    def _last_params(self) -> ParamsFile:
        """The parameters of the last round; before the first, those on disk."""
        if number := self.last_round():
            name = f"{tag_name(number)}:{PARAMS}"
            return ParamsFile(self.git.read([name])[0] or "", name)
        return ParamsFile.read(self.root / PARAMS)
