"""A round in the making."""

import shutil
import time

from tandem.datasets.records import read_json, write_json
from tandem.errors import Failure
from tandem.progress import say
from tandem.rounds import dvc, layout
from tandem.rounds.history import tag_name
from tandem.rounds.layout import CACHE, DETAILS, PARENT, PRIVATE, REPORTS, STAGES, TIMING
from tandem.rounds.workspace import Workspace

_OUTPUTS = (layout.LOCK, layout.PARENT_POINTER, layout.FINGERPRINT, REPORTS)


class Draft:
    """The next round, run in a private copy of its inputs. Hold the workspace's lock meanwhile.

    The workspace shows the last finished round until `commit`, and an edit made in the meantime
    waits for the next round. After an interruption the inputs are copied again, and DVC keeps the
    finished stages that they do not change.
    """

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._folder = workspace.root / PRIVATE / "draft"
        self._unfinished = workspace.root / PRIVATE / "unfinished"
        last = workspace.last_round()
        # A round that was cut off after its commit has only the last steps left.
        self._committed = self._is_unfinished(last)
        self.number = last if self._committed else last + 1
        self._started = time.monotonic()
        self._seconds: dict[str, float] = {}

    def start(self) -> None:
        """Copy the inputs, and advance the parent."""
        say(f"Round {self.number}")
        if self._committed:
            return
        root, folder = self._workspace.root, self._folder
        self._workspace.check()
        self._clear()
        for path in layout.INPUTS:
            if (root / path).is_dir():
                skip = shutil.ignore_patterns("__pycache__")
                shutil.copytree(root / path, folder / path, symlinks=True, ignore=skip)
            elif (root / path).exists():
                shutil.copy(root / path, folder / path)
        (folder / ".dvc").mkdir()
        (folder / ".dvc/config").write_text(
            "[core]\n    no_scm = true\n    analytics = false\n    check_update = false\n"
        )
        dvc.dvc(folder, "cache", "dir", dvc.dvc(root, "cache", "dir"))
        (root / CACHE).mkdir(exist_ok=True)
        (folder / PRIVATE).mkdir()
        (folder / CACHE).symlink_to(root / CACHE)
        self._workspace.copy_outcome(folder / PARENT)
        dvc.dvc(folder, "add", PARENT)
        self._reproduce(layout.FINGERPRINT_STAGE)

    def run(self, stage: str) -> None:
        if self._committed:
            return
        say(f"  [{STAGES.index(stage) + 1}/{len(STAGES)}] {stage}")
        started = time.monotonic()
        self._reproduce(stage)
        self._seconds[stage] = round(time.monotonic() - started, 1)

    def commit(self) -> None:
        """Make the round's commit and tag, then show its outputs in the workspace."""
        git, folder = self._workspace.git, self._folder
        if not self._committed:
            seconds = round(time.monotonic() - self._started, 1)
            write_json(folder / TIMING, {"round": seconds, **self._seconds})
            reason = read_json(folder / REPORTS / "promote" / DETAILS)["note"]
            ours = [p for p in layout.INPUTS if p not in layout.USERS and (folder / p).exists()]
            message = f"Round {self.number}\n\n{reason}"
            git.commit(folder, [*ours, *_OUTPUTS], layout.USERS, message, tag_name(self.number))
            self._committed = True
        git("reset", "--quiet", "--", *layout.INPUTS)
        git("checkout", "--quiet", tag_name(self.number), "--", *_OUTPUTS)
        dvc.dvc(self._workspace.root, "checkout", "--force", layout.PARENT_POINTER, "dvc.yaml")

    def track(self) -> None:
        """Tell MLflow. That ends the round."""
        from tandem.rounds.tracking import catch_up

        catch_up(self._workspace)
        shutil.rmtree(self._folder, ignore_errors=True)
        self._unfinished.unlink()

    def _clear(self) -> None:
        """Remove all but the outputs of an interrupted try at this round."""
        self._folder.mkdir(parents=True, exist_ok=True)
        lock = self._folder / layout.LOCK
        resuming = self._is_unfinished(self.number) and dvc.is_readable(lock)
        kept = (layout.LOCK, layout.ROUND, REPORTS) if resuming else ()
        for path in self._folder.iterdir():
            if path.relative_to(self._folder) not in kept:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        self._unfinished.write_text(str(self.number))

    def _is_unfinished(self, number: int) -> bool:
        return self._unfinished.is_file() and self._unfinished.read_text() == str(number)

    def _reproduce(self, stage: str) -> None:
        if not dvc.reproduce(self._folder, stage):
            raise Failure(
                f"The stage '{stage}' of round {self.number} failed. Nothing was committed, "
                "and the next 'tandem run' keeps the stages that finished."
            )
