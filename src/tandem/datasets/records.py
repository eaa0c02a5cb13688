"""Dataclasses to and from Parquet, and JSON files with stable bytes."""

import json
import math
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from tandem.datasets.conversation import Chat, Prompt
from tandem.errors import BadInput

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

_CHAT = "_chat"  # a conversation's column has its text, and one with this ending the whole of it
Record = TypeVar("Record", bound="DataclassInstance")


@dataclass(frozen=True)
class Preference:
    """Two completions of one prompt, in the columns that TRL uses, and how far apart they were."""

    prompt: Prompt
    chosen: str
    rejected: str
    gap: float
    gap_error: float
    origin: str = "rollouts"


@dataclass(frozen=True)
class Labelled:
    """One completion and whether it is desirable, in the columns that TRL's KTO uses."""

    prompt: Prompt
    completion: str
    label: bool
    origin: str


def write_records(path: Path, kind: type[Record], records: Iterable[Record]) -> None:
    """The columns keep their types even when there is no row."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    types: dict[Any, Any] = {
        str: pa.string(),
        int: pa.int64(),
        float: pa.float64(),
        float | None: pa.float64(),
        bool: pa.bool_(),
        list[str]: pa.list_(pa.string()),
        list[int]: pa.list_(pa.int64()),
        list[float]: pa.list_(pa.float64()),
    }
    rows, columns = [dict(vars(record)) for record in records], {}
    for field in fields(kind):
        columns[field.name] = pa.string() if field.type == Prompt else types[field.type]
    for row in rows:
        for name in [name for name, cell in row.items() if isinstance(cell, Chat)]:
            row[name], row[name + _CHAT] = str(row[name]), row[name].as_json()
            columns[name + _CHAT] = pa.string()
    table = pa.Table.from_pylist(rows, pa.schema(columns.items()))
    pq.write_table(table, path, compression="zstd")


def read_records(path: Path, kind: type[Record]) -> list[Record]:
    import pyarrow.parquet as pq

    rows = pq.ParquetFile(path).read().to_pylist()
    for row in rows:
        for name in [name for name in row if name.endswith(_CHAT)]:
            if chat := row.pop(name):
                row[name.removesuffix(_CHAT)] = Chat.from_json(chat)
    return [kind(**row) for row in rows]


def write_json(path: Path, value: object) -> None:
    """A number that is not finite becomes null, which every JSON reader accepts."""
    path.write_text(json.dumps(_finite(value), indent=2) + "\n", encoding="utf-8")


def file_to_write(out: str | Path) -> Path:
    target = Path(out).expanduser().resolve()
    if target.is_dir() or not target.parent.is_dir():
        raise BadInput(f"--out {out}: name a file in a folder that exists.")
    return target


@contextmanager
def new_folder(out: Path, last: str) -> Iterator[Path]:
    """A scratch folder whose files move to `out` when the block ends well, `last` at the end."""
    target = out.expanduser().resolve()
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise BadInput(f"--out {out}: that exists. Name a folder that is new or empty.")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        aside = tempfile.TemporaryDirectory(dir=target.parent, prefix=".tandem-")
    except OSError as error:
        raise BadInput(f"--out {out}: cannot write there: {error.strerror}.") from None
    with aside as scratch:
        (folder := Path(scratch, "new")).mkdir()
        yield folder
        target.mkdir(exist_ok=True)
        for path in sorted(folder.iterdir(), key=lambda path: path.name == last):
            shutil.move(path, target)


def replace_file(path: Path, text: str) -> None:
    """After a kill, a power cut or on a full disk, it holds all the old text or all the new."""
    aside = path.with_name(f".{path.name}.new")
    try:
        aside.write_text(text, "utf-8", "surrogateescape")
        force_to_disk(aside)
        aside.replace(path)
    finally:
        aside.unlink(missing_ok=True)


def replace_json(path: Path, value: object) -> None:
    replace_file(path, json.dumps(value, indent=2) + "\n")


def force_to_disk(path: Path) -> None:
    """A file's content, or a folder's list of names."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def read_json(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8"))


def read_numbers(path: Path) -> Any:
    """A JSON file of numbers, with NaN back in the place of null."""
    return json.loads(path.read_text(encoding="utf-8").replace("null", "NaN"))


def _finite(value: object) -> object:
    if isinstance(value, Chat):  # in a report's samples
        return str(value)
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
