"""A private DVC repository, in which a round's stages run away from the user's files."""

import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from tandem.datasets.records import read_json, replace_file
from tandem.errors import BadInput, Failure, require_space
from tandem.rounds import dvc
from tandem.rounds.entry import ERROR_FILE
from tandem.rounds.layout import LOCK, PRIVATE
from tandem.rounds.tether import tethered

GOOD_LOCK = Path("dvc.lock.good")  # DVC rewrites dvc.lock in place, so a kill can leave half of it


class Sandbox:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def configure(self, cache: Path) -> None:
        from configobj import ConfigObj

        for name in (".dvc", PRIVATE):
            (self.folder / name).mkdir(exist_ok=True)
        config = ConfigObj(str(self.folder / ".dvc/config.local"), encoding="utf-8")
        config["core"] = {
            "no_scm": True,
            "analytics": False,
            "check_update": False,
            "site_cache_dir": str(self.folder / PRIVATE / "dvc"),  # or each round leaves one behind
        }
        config["cache"] = {"dir": str(cache)}
        config.write()

    def run(self, stage: str, title: str, minutes: float | None = None) -> None:
        """Bring one stage up to date, with its progress on show."""
        lock, good = self.folder / LOCK, self.folder / GOOD_LOCK
        error = self.folder / PRIVATE / "error.json"
        for leftover in (lock, error, self.folder / ".dvc/tmp/rwlock"):
            leftover.unlink(missing_ok=True)
        if good.exists():
            lock.write_bytes(good.read_bytes())

        command = [*dvc.COMMAND, "repro", "--single-item", "--quiet", stage]
        env = dvc.environment() | {ERROR_FILE: str(error)}
        with tethered(command, env, cwd=self.folder, stdout=sys.__stderr__) as process:
            try:
                status = process.wait(minutes and 60 * minutes)
            except subprocess.TimeoutExpired:
                raise Failure(
                    f"The stage '{stage}' of {title} was stopped after {minutes:g} minutes. "
                    "If it needs longer, raise night.stage_minutes in params.yaml."
                ) from None
        if status == 0:
            replace_file(good, lock.read_text(encoding="utf-8"))
            return
        require_space(self.folder)
        told = {"bad_input": False, "message": "It gave no reason. Was it out of memory?"}
        with suppress(OSError, ValueError):
            told = read_json(error)
        kind = BadInput if told["bad_input"] else Failure
        raise kind(f"The stage '{stage}' of {title} failed. {told['message']}")
