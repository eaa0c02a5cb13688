"""A private DVC repository, in which a round's stages run away from the user's files."""

import json
import os
import selectors
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from subprocess import PIPE
from typing import Any

from tandem.datasets.records import read_json, replace_file
from tandem.errors import BadInput, Failure, require_space
from tandem.rounds.entry import ERROR_FILE
from tandem.rounds.layout import LOCK, PRIVATE
from tandem.rounds.tether import tethered

GOOD_LOCK = Path("dvc.lock.good")  # DVC rewrites dvc.lock in place, so a kill can leave half of it


class Sandbox:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._error = folder / PRIVATE / "error.json"
        self._tether = ExitStack()
        self._worker: Any = None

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

    def add(self, path: Path) -> None:
        if self._dvc(["add", "--quiet", str(path)]) != 0:
            require_space(self.folder)
            raise Failure(f"DVC could not store {self.folder / path}.")

    def run(self, stage: str, title: str, minutes: float | None = None) -> None:
        """Bring one stage up to date, with its progress on show."""
        lock, good = self.folder / LOCK, self.folder / GOOD_LOCK
        for leftover in (lock, self._error, self.folder / ".dvc/tmp/rwlock"):
            leftover.unlink(missing_ok=True)
        if good.exists():
            lock.write_bytes(good.read_bytes())
        try:
            status = self._dvc(["repro", "--single-item", "--quiet", stage], minutes)
        except TimeoutError:
            raise Failure(
                f"The stage '{stage}' of {title} was stopped after {minutes:g} minutes. "
                "If it needs longer, raise night.stage_minutes in params.yaml."
            ) from None
        if status == 0:
            replace_file(good, lock.read_text(encoding="utf-8"))
            return
        require_space(self.folder)
        told = {"bad_input": False, "message": "It gave no reason. Was it killed for its memory?"}
        with suppress(OSError, ValueError):
            told = read_json(self._error)
        kind = BadInput if told["bad_input"] else Failure
        raise kind(f"The stage '{stage}' of {title} failed. {told['message']}")

    def close(self) -> None:
        """End DVC's process, and whatever the stages left running."""
        self._worker = None
        self._tether.close()

    def _dvc(self, args: list[str], minutes: float | None = None) -> int | None:
        """The exit status, or None if DVC died. After any but 0 the next command starts afresh."""
        if self._worker is None:
            command = [sys.executable, "-P", "-m", "tandem.rounds.dvc_worker"]
            # The stages call `python`, which must be this one even if it is not on the PATH.
            path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
            env = {"PATH": path, "SHELL": "/bin/sh", ERROR_FILE: str(self._error)}
            start = tethered(command, env, cwd=self.folder, stdin=PIPE, stdout=PIPE, bufsize=0)
            self._worker = self._tether.enter_context(start)
        worker, status = self._worker, None
        try:
            with suppress(BrokenPipeError), selectors.DefaultSelector() as selector:
                worker.stdin.write(json.dumps(args).encode() + b"\n")
                selector.register(worker.stdout, selectors.EVENT_READ)
                if not selector.select(minutes and 60 * minutes):
                    raise TimeoutError
                status = int(reply) if (reply := worker.stdout.readline()) else None
            return status
        finally:
            if status != 0:
                self.close()
