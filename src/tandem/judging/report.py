"""What `tandem judge` writes and prints."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from tandem.datasets.comparisons import Comparison
from tandem.datasets.records import replace_file
from tandem.judging.panels import Verdict
from tandem.progress import number, say

_ROWS = {
    "Pairs": "pairs",
    "Judged": "judged",
    "Abstained": "abstained",
    "Ties": "ties",
    "Cut to fit": "cut",
    "Same in both orders": "consistency",
    "The longer answer wins": "longer_wins",
    "  by the labels": "longer_wins_by_label",
    "Labelled": "labelled",
    "Accuracy": "accuracy",
    "  balanced for length": "balanced_accuracy",
    "Kappa": "kappa",
    "Picking the longer: accuracy": "longer_accuracy",
    "Picking the longer: kappa": "longer_kappa",
    "Kappa over that": "kappa_over_longer",
}


def write_verdicts(
    path: Path, pairs: Sequence[Comparison], verdicts: Mapping[str, Sequence[Verdict]]
) -> None:
    rows = (
        {"place": pair.place, "id": pair.id, "label": pair.label, "panel": name, **vars(each[at])}
        for at, pair in enumerate(pairs)
        for name, each in verdicts.items()
    )
    replace_file(path, "".join(json.dumps(row) + "\n" for row in rows))


def warn(name: str, summary: Mapping[str, Any]) -> None:
    for reason, count in summary["failures"].items():
        say(f"Warning: a judge of '{name}' abstained {count:,} times: {reason}.")
    if summary.get("kappa_over_longer_low", 1) <= 0:
        how = "no better" if summary["kappa_over_longer"] <= 0 else "not clearly better"
        say(f"Warning: '{name}' does {how} than always picking the longer answer.")


def print_summaries(summaries: Mapping[str, Mapping[str, Any]]) -> None:
    table = Table("", *summaries, box=box.SIMPLE_HEAD)
    for title, key in _ROWS.items():
        if any(key in summary for summary in summaries.values()):
            table.add_row(title, *(_cell(summary, key) for summary in summaries.values()))
    Console(markup=False, highlight=False, emoji=False).print(table)


def _cell(summary: Mapping[str, Any], key: str) -> str:
    if isinstance(value := summary[key], int):
        return f"{value:,}"
    if f"{key}_low" not in summary:
        return number(value)
    return f"{number(value)} ({summary[f'{key}_low']:.2f} to {summary[f'{key}_high']:.2f})"
