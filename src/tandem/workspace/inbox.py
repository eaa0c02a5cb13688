"""inbox/ holds what waits for a round: the server's log, and logs that the user puts there."""

import json
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from tandem.datasets.logs import FILES, NAMES, SERVER, Heard, read_heard
from tandem.datasets.sources import read_rows
from tandem.errors import BadInput, explain
from tandem.params import InboxSettings
from tandem.progress import say
from tandem.users import load_attribute
from tandem.workspace.inputs import add_rules
from tandem.workspace.layout import INBOX

_LOGS = "served-*.jsonl"


class Arrival(NamedTuple):
    heard: Heard
    time: float = 0.0  # at which it was said, if that is known


class Inbox:
    def __init__(self, root: Path, settings: InboxSettings) -> None:
        self.root, self._folder, self._own = root, root / INBOX, secrets.token_hex(4)
        self._filter: Any = settings.filter and load_attribute(settings.filter, root, "filter")

    def filtered(self, heard: Heard) -> Heard | None:
        """As the user's function leaves it."""
        if not self._filter:
            return heard
        try:
            return read_heard(row, heard.source) if (row := self._filter(heard.as_row())) else None
        except Exception as error:  # whose text may quote the row
            raise BadInput(
                f"inbox.filter must return a row or None, and raised {type(error).__name__}."
            ) from None

    def log(self, name: str, heard: Heard) -> bool:
        """Says whether the filter let it in. Each server has its own file for each day."""
        if kept := self.filtered(heard):
            if not self._folder.exists():
                add_rules(self.root)
                self._folder.mkdir(0o700, exist_ok=True)
            file = self._folder / _LOGS.replace("*", f"{time.strftime('%F')}-{self._own}")
            line = json.dumps({"id": name, "time": time.time(), **kept.as_row()})
            with open(file, "a", opener=lambda path, flags: os.open(path, flags, 0o600)) as log:
                log.write(f"{line}\n")
        return bool(kept)

    def find(self, name: str) -> Heard | None:
        """The completion with this id."""
        opening = json.dumps({"id": name})[:-1] + ","
        for file in sorted(self._folder.glob(_LOGS), reverse=True):
            for arrival in _logged(file, opening):
                return arrival.heard
        return None

    def arrivals(self) -> Iterator[Arrival]:
        """All, whether a round has taken them or not. What cannot be read gets a warning."""
        for file in sorted(self._folder.rglob("[!.]*")):
            if file.match(_LOGS):
                yield from _logged(file)
            elif file.is_file():
                try:
                    yield from _given(file)
                except BadInput as error:
                    say(f"Warning: {explain(error)} The rest of that file waits.")


def _logged(file: Path, opening: str = "") -> Iterator[Arrival]:
    with file.open(encoding="utf-8", errors="replace") as lines:
        for line in (x for x in lines if x.startswith(opening)):
            with suppress(ValueError):  # it is being written, or the power failed
                row = json.loads(line)
                yield Arrival(read_heard(row, SERVER), row["time"])


def _given(file: Path) -> Iterator[Arrival]:
    known, bad = {name for names in NAMES.values() for name in names}, []
    for row in read_rows(str(file), known, alone=NAMES["prompt"]):
        try:
            yield Arrival(read_heard(row.cells, FILES))
        except ValueError as error:
            bad.append(row.error(str(error)))
    if bad:
        say(f"Warning: {len(bad):,} rows cannot be taken in. The first: {bad[0]}")
