"""A round's table of the fixed cases: what its candidate fixed, what it broke, and what fails."""

from collections import Counter
from collections.abc import Sequence

from more_itertools import map_reduce

from tandem.datasets.sources import plain
from tandem.errors import BadInput
from tandem.learning.statistics import known_mean
from tandem.params import suggest
from tandem.recipes.interface import Result, Row
from tandem.workspace.archive import Archive
from tandem.workspace.layout import CASES

# By whether the champion passes, and whether the candidate does. The table has this order.
CHANGES = {
    (True, False): "broken",
    (False, True): "fixed",
    (False, False): "failing",
    (True, True): "passing",
}
UNKNOWN = "unknown"  # where the reward cannot tell


def tabulate(
    champion: Sequence[Result], candidate: Sequence[Result], mark: float | None
) -> list[Row]:
    mark = known_mean(x.reward for x in champion) if mark is None else mark

    def change(old: float | None, new: float | None) -> str:
        return UNKNOWN if old is None or new is None else CHANGES[old >= mark, new >= mark]

    rows = [
        {
            "change": change(old.reward, new.reward),
            "input": new.input,
            "champion": old.answer,
            "champion_reward": old.reward,
            "candidate": new.answer,
            "candidate_reward": new.reward,
            "why": new.why,
            "columns": dict(new.columns),
        }
        for old, new in zip(champion, candidate, strict=True)
    ]
    return sorted(rows, key=lambda row: [*CHANGES.values(), UNKNOWN].index(str(row["change"])))


def failed(rows: Sequence[Row]) -> list[Row]:
    """By the candidate."""
    return [row for row in rows if row["change"] in ("broken", "failing")]


def count(rows: Sequence[Row]) -> dict[str, int]:
    found = Counter(row["change"] for row in rows)
    return {change: found[change] for change in CHANGES.values()}


def in_words(counts: dict[str, int]) -> str:
    return (
        "On the fixed cases, against the champion before it, the candidate fixed {fixed:,} and "
        "broke {broken:,}. Both fail {failing:,}, and both pass {passing:,}."
    ).format(**counts)


def counts_of(archive: Archive) -> dict[str, int]:
    """They are in git, and outlast the table. A recipe that gives no results has none."""
    metrics = archive.metrics("evaluate")
    return {x: int(metrics[f"cases_{x}"]) for x in CHANGES.values() if f"cases_{x}" in metrics}


def read_table(archive: Archive) -> list[Row]:
    if not counts_of(archive):
        raise BadInput(
            f"Round {archive.number} has no table of cases. Its recipe gives none, or Tandem 0.1.0 "
            "ran it."
        )
    return list(archive.stored_json(CASES))


def slices(rows: Sequence[Row], column: str) -> dict[str, dict[str, int]]:
    """The counts for each value in a column. Those that the candidate fails most come first."""
    names = {plain(name): name for row in rows for name in row["columns"]}
    if plain(column) not in names:
        raise BadInput(f"No case has a column '{column}'. {suggest(column, names.values())}")
    groups = map_reduce(rows, lambda row: str(row["columns"].get(names[plain(column)], "")))
    counted = {value: count(group) for value, group in groups.items()}
    return dict(sorted(counted.items(), key=lambda x: -x[1]["broken"] - x[1]["failing"]))
