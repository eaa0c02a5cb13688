"""A process on one of the cluster's machines. It works in its own copy of what it needs."""

import os
import pickle
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray
from filelock import FileLock, Timeout

from tandem import machine
from tandem.cluster.parcels import unpack
from tandem.errors import BadInput, Failure
from tandem.fingerprint import fingerprint
from tandem.lm import hub, store

CACHE, FOLDERS = Path(".tandem/cache"), Path(".tandem/folders")  # in its current folder
Parcels = list[Any]  # Ray's references to them
Answers = list[tuple[str, bytes]]


class Worker:
    def prepare(
        self, threads: int, device: str, workspace: Parcels, models: dict[str, Parcels]
    ) -> tuple[dict[str, str], list[object]]:
        """Returns its software and its hardware."""
        machine.use(threads, device)
        home = Path(tempfile.gettempdir(), f"tandem-workers-{os.getuid()}")
        home.mkdir(0o700, exist_ok=True)
        with FileLock(home / ".lock"):
            _sweep(home)
            self._folder = Path(tempfile.mkdtemp(dir=home))
            self._alive = FileLock(self._folder / ".lock")
            self._alive.acquire()
        os.chdir(self._folder)
        _fetch(workspace, Path())
        for number, (name, parcels) in enumerate(models.items()):
            hub.COPIES[name] = (FOLDERS / f"model-{number}").absolute()
            _fetch(parcels, hub.COPIES[name])
        return fingerprint(), machine.identity()

    def work(
        self, call: bytes, folders: dict[str, Parcels], answers: Answers
    ) -> tuple[Any, Answers]:
        """The result or an expected error, and the answers that its models have newly given."""
        for label, parcels in folders.items():
            if not (FOLDERS / label).exists():
                _fetch(parcels, FOLDERS / label)
        store.Store(CACHE / store.SCORES, None).adopt(answers)
        store.journal = {}
        try:
            work, shard = pickle.loads(call)
            return work(shard), list(store.journal.items())
        except (BadInput, Failure) as error:
            return error, []

    def leave(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)


def _fetch(parcels: Parcels, top: Path) -> None:
    unpack(map(ray.get, parcels), top)


def _sweep(home: Path) -> None:
    """Deletes the copies of workers that were killed."""
    for folder in filter(Path.is_dir, home.iterdir()):
        with suppress(OSError, Timeout), FileLock(folder / ".lock", blocking=False):
            shutil.rmtree(folder)
