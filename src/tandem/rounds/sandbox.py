"""A private DVC repository, in which a round's stages run away from the user's files."""

import json
import os
import selectors
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from subprocess import PIPE
from typing import Any

from tandem.datasets.records import read_json, replace_file
from tandem.errors import BadInput, Failure, require_space
from tandem.machine import thread_settings
from tandem.rounds.entry import ERROR_FILE
from tandem.rounds.layout import LOCK, PRIVATE
from tandem.tether import tethered

GOOD_LOCK = Path("dvc.lock.good")  # DVC rewrites dvc.lock in place, so a kill can leave half of it


class Sandbox:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._error = folder / PRIVATE / "error.json"
        self._tether = ExitStack()
        self._worker: Any = None
        self._imports: Sequence[str] = ()
        self._env: dict[str, str] = {}

    def share_imports(self, modules: Sequence[str], threads: int) -> None:
        """Have these imported once for all stages. Libraries settle their threads on import."""
        self._imports = ("tandem.rounds.entry", "tandem.rounds.stages", *modules)
        self._env = thread_settings(threads)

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
        if complaint := self._dvc(["add", str(path)]):
            require_space(self.folder)
            raise Failure(f"DVC could not store {self.folder / path}. {complaint}")

    def run(self, stage: str, title: str, minutes: float | None = None) -> None:
        """Bring one stage up to date, with its progress on show."""
        lock, good = self.folder / LOCK, self.folder / GOOD_LOCK
        for leftover in (lock, self._error, self.folder / ".dvc/tmp/rwlock"):
            leftover.unlink(missing_ok=True)
        if good.exists():
            lock.write_bytes(good.read_bytes())
        try:
            complaint = self._dvc(["repro", "--single-item", stage], minutes)
        except TimeoutError:
            raise Failure(
                f"The stage '{stage}' of {title} was stopped after {minutes:g} minutes. "
                "If it needs longer, raise night.stage_minutes in params.yaml."
            ) from None
        if not complaint:
            replace_file(good, lock.read_text(encoding="utf-8"))
            return
        require_space(self.folder)
        told = {"bad_input": False, "message": complaint}
        if complaint.endswith((" -9", " 137")):
            told["message"] = "It was killed, perhaps for its memory."
        with suppress(OSError, ValueError):
            told = read_json(self._error)
        kind = BadInput if told["bad_input"] else Failure
        raise kind(f"The stage '{stage}' of {title} failed. {told['message']}")

    def close(self) -> None:
        """End DVC's process, and whatever the stages left running."""
        self._worker = None
        self._tether.close()

    def _dvc(self, args: list[str], minutes: float | None = None) -> str:
        """What went wrong, or nothing. After a failure the next command starts afresh."""
        if self._worker is None:
            command = [sys.executable, "-P", "-m", "tandem.rounds.dvc_worker", *self._imports]
            # The stages call `python`, which must be this one even if it is not on the PATH.
            path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
            env = {"PATH": path, "SHELL": "/bin/sh", ERROR_FILE: str(self._error), **self._env}
            start = tethered(command, env, cwd=self.folder, stdin=PIPE, stdout=PIPE, bufsize=0)
            self._worker = self._tether.enter_context(start)
        worker, status, said = self._worker, None, "DVC ended without a word."
        try:
            with suppress(BrokenPipeError), selectors.DefaultSelector() as selector:
                worker.stdin.write(json.dumps(args).encode() + b"\n")
                selector.register(worker.stdout, selectors.EVENT_READ)
                if not selector.select(minutes and 60 * minutes):
                    raise TimeoutError
                if reply := worker.stdout.readline():
                    status, said = json.loads(reply)
            return "" if status == 0 else " ".join(said.split())[-600:] or "DVC failed."
        finally:
            if status != 0:
                self.close()
