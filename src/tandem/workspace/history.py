"""The finished rounds, read from their tags, and the rollbacks between them."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from tandem.errors import BadInput
from tandem.workspace.git import Git
from tandem.workspace.layout import CURVE, DETAILS, METRICS, REPORTS, TIMING

_TRAILER = "Tandem-Rollback"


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
    rescored: bool  # the cases or the reward changed, so earlier scores do not compare

    @property
    def tag(self) -> str:
        return tag_name(self.round)


class Rollback(NamedTuple):
    after: int
    to: int
    commit: str


def rollback_message(after: int, to: int) -> str:
    return f"Roll back to round {to}\n\n{_TRAILER}: after {after} to {to}"


@dataclass(frozen=True)
class History:
    rounds: list[Record]
    rollbacks: list[Rollback]

    @property
    def last(self) -> int:
        return self.rounds[-1].round if self.rounds else 0

    @property
    def restored(self) -> int | None:
        """The round that the champion was rolled back to, if no round has run since."""
        return next((x.to for x in reversed(self.rollbacks) if x.after == self.last), None)

    @property
    def champion(self) -> int:
        if self.restored is not None:
            return self.restored
        return self.rounds[-1].champion if self.rounds else 0

    @property
    def baseline(self) -> float | None:
        return self.rounds[-1].baseline if self.rounds else None

    @property
    def score(self) -> float | None:
        """The champion's, when it was last measured."""
        reign = [record.score for record in self.rounds if record.champion == self.champion]
        return reign[-1] if self.champion else self.baseline

    def undone(self, rollback: Rollback) -> list[int]:
        """The rounds whose champions it set aside."""
        return [x.round for x in self.rounds if rollback.to < x.round <= rollback.after]

    def record(self, number: int) -> Record:
        for record in self.rounds:
            if record.round == number:
                return record
        there = f"The last is round {self.last}." if self.rounds else "None has run yet."
        raise BadInput(f"There is no round {number}. {there}")


def numbers_of(tags: Iterable[str]) -> list[int]:
    found = {
        int(tag.removeprefix("round-")): tag for tag in tags if re.fullmatch(r"round-\d+", tag)
    }
    return sorted(number for number, tag in found.items() if tag == tag_name(number))


def round_numbers(git: Git) -> list[int]:
    """The rounds that led to HEAD.

    An amend or a rebase leaves a round's tag on the first commit, which still has what the round
    really read. The branch's files show that it has that round all the same.
    """
    last = max(numbers_of(git.tags("--merged", "HEAD")), default=0)
    timing, curve = git.read([f"HEAD:{TIMING}", f"HEAD:{REPORTS / 'promote' / CURVE}"])
    steps = re.findall(r"(?m)^(\d+),", curve or "")
    if timing and steps and (shown := int(steps[-1])) > last:
        if git.read([f"{(tag := tag_name(shown))}:{TIMING}"]) != [timing]:
            commit = git("rev-list", "--abbrev-commit", "-1", "HEAD", "--", TIMING)
            raise BadInput(
                f"This branch has round {shown}, but the tag {tag} is missing or elsewhere. Get it "
                f"with 'git fetch --tags', or set it: git tag --force {tag} {commit}"
            )
        last = shown
    return [number for number in numbers_of(git.tags()) if number <= last]


def read_history(git: Git) -> History:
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
                rescored=bool(metrics["rescored"]),
                **{key: metrics.get(key) for key in ("score", "low", "high", "baseline")},
            )
        )
    search = ("--reverse", "--fixed-strings", f"--grep={_TRAILER}: ", "--format=%B", "HEAD")
    pattern = rf"^commit (\w+)$(?s:.*?)^{_TRAILER}: after (\d+) to (\d+)$"
    found = re.findall(pattern, git("rev-list", *search), re.MULTILINE)
    return History(records, [Rollback(int(after), int(to), commit) for commit, after, to in found])
