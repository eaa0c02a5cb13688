"""The finished rounds, read from their tags."""

import json
import re
from dataclasses import dataclass

from tandem.errors import BadInput
from tandem.rounds.git import Git
from tandem.rounds.layout import DETAILS, METRICS, REPORTS, TIMING


def tag_name(number: int) -> str:
    return f"round-{number:04}"


@dataclass(frozen=True)
class Record:
    """One round. `champion` and its score are as they stood after it."""

    round: int
    promoted: bool
    reason: str
    seconds: float
    score: float | None  # None if it is not finite
    low: float | None
    high: float | None
    champion: int
    baseline: float | None

    @property
    def tag(self) -> str:
        return tag_name(self.round)


def round_numbers(git: Git) -> list[int]:
    """The rounds that led to HEAD."""
    tags = git("tag", "--list", "--merged", "HEAD", "round-*").splitlines()
    numbers = (int(tag.removeprefix("round-")) for tag in tags if re.fullmatch(r"round-\d+", tag))
    return sorted({number for number in numbers if tag_name(number) in tags})


def read_history(git: Git) -> list[Record]:
    numbers = round_numbers(git)
    files = (REPORTS / "promote" / METRICS, REPORTS / "promote" / DETAILS, TIMING)
    columns = [git.read([f"{tag_name(n)}:{file.as_posix()}" for n in numbers]) for file in files]
    records = []
    for number, *texts in zip(numbers, *columns, strict=True):
        if None in texts:
            tag = tag_name(number)
            raise BadInput(f"The tag {tag} holds no round. Remove it: git tag --delete {tag}")
        metrics, details, timing = map(json.loads, texts)
        records.append(
            Record(
                round=number,
                promoted=bool(metrics["promoted"]),
                reason=details["note"],
                seconds=timing["round"],
                champion=metrics["champion"],
                **{key: metrics.get(key) for key in ("score", "low", "high", "baseline")},
            )
        )
    return records
