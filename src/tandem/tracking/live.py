"""Sends a stage's learning curve to MLflow while the stage runs."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tandem.errors import explain
from tandem.progress import CURVE_FILE, say
from tandem.workspace.layout import PRIVATE
from tandem.workspace.workspace import Workspace

LOOK_SECONDS = 15.0  # so a short stage costs MLflow nothing


@contextmanager
def live_curve(workspace: Workspace, number: int, stage: str) -> Iterator[dict[str, str]]:
    """Gives the variables for the stage's environment."""
    (file := workspace.root / PRIVATE / "curve.jsonl").write_text("")
    is_over = threading.Event()
    watcher = threading.Thread(target=_watch, args=(workspace, number, stage, file, is_over))
    watcher.start()
    try:
        yield {CURVE_FILE: str(file)}
    finally:
        is_over.set()
        watcher.join()


def _watch(
    workspace: Workspace, number: int, stage: str, file: Path, is_over: threading.Event
) -> None:
    sent = 0
    try:
        while not is_over.wait(LOOK_SECONDS):
            if lines := file.read_text().split("\n")[sent:-1]:
                from tandem.tracking import runs, store

                with store.open_store(workspace) as opened:
                    runs.log_live(opened, number, stage, map(json.loads, lines))
                sent += len(lines)
    except Exception as error:  # each store has errors of its own
        say(f"Warning: MLflow gets this curve only after the round. {explain(error)}")
