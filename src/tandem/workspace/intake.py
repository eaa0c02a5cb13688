"""data/intake/ has a file for each round that took something in, so DVC keeps it as data.

A row's `key` tells that it has been taken. A forgotten row keeps that, and nothing else.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from tandem.datasets.conversation import request_in
from tandem.datasets.logs import Heard, read_heard
from tandem.datasets.records import replace_file
from tandem.errors import BadInput
from tandem.workspace.history import tag_name
from tandem.workspace.inbox import Arrival, Inbox
from tandem.workspace.layout import TAKEN

MAX_ROWS = 100_000  # in one round. Feedback goes first, and the rest waits.
Rows = list[dict[str, Any]]


def take(inbox: Inbox, arrivals: Iterable[Arrival], number: int) -> None:
    """Add the new ones to a round's file."""
    if new := _new(inbox, arrivals, files := _files(inbox.root)):
        _write(file := _file(inbox, number), files.get(file, []) + new)


def _new(inbox: Inbox, arrivals: Iterable[Arrival], files: dict[Path, Rows]) -> Rows:
    """A request is kept once, unanswered."""
    known, new = {row["key"] for rows in files.values() for row in rows}, Rows()
    for heard, when in sorted(arrivals, key=lambda x: (not x.heard.is_feedback, x.time)):
        if not heard.is_feedback:
            heard, when = replace(heard, answer=""), 0
        key = hashlib.sha256(json.dumps([heard.as_row(), when]).encode()).hexdigest()[:32]
        if key not in known and len(new) < MAX_ROWS and (kept := inbox.filtered(heard)):
            new.append({"key": key, "source": heard.source, **kept.as_row()})
        known.add(key)
    return new


def taken(root: Path) -> Iterator[Heard]:
    """Oldest first."""
    for file, rows in _files(root).items():
        yield from filter(None, (_heard(file, row) for row in rows))


def forget(
    inbox: Inbox, arrivals: Iterable[Arrival], number: int, text: str, dry_run: bool
) -> list[Heard]:
    """Blank the rows that hold this text, in any letter case, and return them.

    The arrivals count as taken, so that none of those rows comes back.
    """
    files, gone = _files(inbox.root), list[Heard]()
    latest = _file(inbox, number)
    files[latest] = files.get(latest, []) + _new(inbox, arrivals, files)
    for file, rows in files.items():
        found = {i: x for i, row in enumerate(rows) if (x := _heard(file, row)) and _holds(x, text)}
        if found and not dry_run:
            _write(file, [{"key": x["key"]} if i in found else x for i, x in enumerate(rows)])
        gone += found.values()
    return gone


def _holds(heard: Heard, text: str) -> bool:
    texts = request_in(heard.prompt), str(heard.prompt), heard.answer, heard.correction
    return any(text.casefold() in x.casefold() for x in texts)


def _heard(file: Path, row: dict[str, Any]) -> Heard | None:
    try:
        number = int(file.stem.removeprefix("round-"))
        return read_heard(row, row["source"], number) if "source" in row else None
    except ValueError as error:
        raise BadInput(f"{file}, the row {row['key']}: {error}") from None


def _file(inbox: Inbox, number: int) -> Path:
    return inbox.root / TAKEN / f"{tag_name(number)}.jsonl"


def _files(root: Path) -> dict[Path, Rows]:
    found = {}
    for file in sorted((root / TAKEN).glob("round-*.jsonl")):
        try:
            lines = file.read_text(encoding="utf-8").split("\n")
            found[file] = [{"key": "", **json.loads(line)} for line in lines if line.strip()]
        except (TypeError, ValueError) as error:
            raise BadInput(f"{file} is damaged ({error}). Restore it: dvc checkout") from None
    return found


def _write(file: Path, rows: Rows) -> None:
    file.parent.mkdir(exist_ok=True)
    replace_file(file, "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))
