"""Keeps what endpoints and tools replied among a stage's outputs, for any clone to replay."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from tandem.lm.server import Reply
from tandem.store import Store


class Kind(NamedTuple):
    file: str
    store: str
    metric: str  # which counts them, in a stage that has the file


REPLIES = Kind("replies.jsonl", "replies.sqlite", "endpoint_replies")
RESULTS = Kind("tool_results.jsonl", "tool_results.sqlite", "tool_results")
READ, WRITTEN = "endpoint_tokens_read", "endpoint_tokens_written"
_BETWEEN = "\0"


def pack(reply: Reply) -> str:
    return _BETWEEN.join(str(part).replace(_BETWEEN, "") for part in reply)


def unpack(stored: str) -> Reply:
    """A reply of format 1 is only its text."""
    parts = stored.split(_BETWEEN)
    return Reply(parts[0], "".join(parts[1:2]), *map(int, parts[2:]))


def usage(replies: Mapping[str, str]) -> dict[str, int]:
    """A stored reply counts too, so that no metric depends on the cache."""
    found = list(map(unpack, replies.values()))
    return {
        REPLIES.metric: len(found),
        READ: sum(reply.read for reply in found),
        WRITTEN: sum(reply.written for reply in found),
    }


def record(kind: Kind, replies: Mapping[str, str], folder: Path) -> None:
    rows = (json.dumps({"key": key, "reply": replies[key]}) + "\n" for key in sorted(replies))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / kind.file).write_text("".join(rows), encoding="utf-8")


def replay(kind: Kind, file: Path, cache: Path) -> None:
    """Endpoints or tools that use `cache` will give these replies without being asked."""
    with file.open(encoding="utf-8") as lines:
        rows = map(json.loads, lines)
        Store(cache / kind.store, None).adopt((row["key"], row["reply"].encode()) for row in rows)
