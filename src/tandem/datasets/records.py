"""Dataclasses to and from Parquet, and JSON files with stable bytes."""

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from tandem.errors import BadInput

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Record = TypeVar("Record", bound="DataclassInstance")


@dataclass(frozen=True)
class Preference:
    """Two completions of one prompt, in the columns that TRL uses, and how far apart they were."""

    prompt: str
    chosen: str
    rejected: str
    gap: float
    gap_error: float


def write_records(path: Path, kind: type[Record], records: Iterable[Record]) -> None:
    """The columns keep their types even when there is no row."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    types: dict[Any, Any] = {
        str: pa.string(),
        int: pa.int64(),
        float: pa.float64(),
        bool: pa.bool_(),
        bytes: pa.binary(),
        list[int]: pa.list_(pa.int64()),
        list[float]: pa.list_(pa.float64()),
    }
    schema = pa.schema([(field.name, types[field.type]) for field in fields(kind)])
    table = pa.Table.from_pylist([vars(record) for record in records], schema)
    pq.write_table(table, path, compression="zstd")


def read_records(path: Path, kind: type[Record]) -> list[Record]:
    import pyarrow.parquet as pq

    return [kind(**row) for row in pq.ParquetFile(path).read().to_pylist()]


def write_json(path: Path, value: object) -> None:
    """A number that is not finite becomes null, which every JSON reader accepts."""
    path.write_text(json.dumps(_finite(value), indent=2) + "\n", encoding="utf-8")


def file_to_write(out: str | Path) -> Path:
    target = Path(out).expanduser().resolve()
    if target.is_dir() or not target.parent.is_dir():
        raise BadInput(f"--out {out}: name a file in a folder that exists.")
    return target


def replace_file(path: Path, text: str) -> None:
    """After a kill or on a full disk, the file holds either all the old text or all the new."""
    aside = path.with_name(f".{path.name}.new")
    try:
        aside.write_text(text, encoding="utf-8")
        aside.replace(path)
    finally:
        aside.unlink(missing_ok=True)


def read_json(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8"))


def read_numbers(path: Path) -> Any:
    """A JSON file of numbers, with NaN back in the place of null."""
    return json.loads(path.read_text(encoding="utf-8").replace("null", "NaN"))


def _finite(value: object) -> object:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
