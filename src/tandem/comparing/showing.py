"""A comparison for people: a table, a verdict for each arm, and the curves."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from rich import box
from rich.console import Console
from rich.table import Table

from tandem.progress import number

Summary = Mapping[str, Any]


def rows(summary: Summary) -> list[list[str]]:
    """The header comes first."""
    header = [
        "Arm",
        "Score",
        "95% interval",
        "As trained",
        summary["unit"].capitalize(),
        "Model calls",
        "Minutes",
    ]
    return [header] + [
        [
            name,
            number(arm["score"]),
            f"{number(arm['low'])} to {number(arm['high'])}",
            number(arm["as_trained"]),
            f"{arm['steps']:,.0f}",
            f"{arm['model_calls']:,.0f}",
            f"{arm['minutes']:.1f}",
        ]
        for name, arm in summary["arms"].items()
    ]


def verdicts(summary: Summary) -> list[str]:
    first, *others = summary["arms"]
    lines = []
    for name in others:
        gain, low, high = (summary["arms"][name][f"gain{end}"] for end in ("", "_low", "_high"))
        if gain is None:
            lines.append(f"{name} has other cases or another reward than {first}: do not compare.")
            continue
        verdict = "better" if low > 0 else "worse" if high < 0 else "not clearly better or worse"
        lines.append(f"{name} is {verdict} than {first}: {gain:+.3f} ({low:+.3f} to {high:+.3f}).")
    if len(summary["seeds"]) == 1:
        lines.append("With one seed, the intervals leave out the luck of training.")
    return lines


def print_summary(summary: Summary) -> None:
    header, *body = rows(summary)
    table = Table(*header, box=box.SIMPLE_HEAD)
    for row in body:
        table.add_row(*row)
    Console(markup=False, highlight=False, emoji=False).print(table)
    print(*verdicts(summary), sep="\n")


def draw(summary: Summary, path: Path) -> None:
    """The champion's score against the steps, and against the minutes."""
    figure = Figure(figsize=(9, 3.8), dpi=130, layout="constrained")
    counted = any(arm["steps"] for arm in summary["arms"].values())
    labels = {"steps": summary["unit"]} if counted else {"round": "round"}
    labels["minutes"] = "minutes"
    for axes, (key, label) in zip(figure.subplots(1, 2, sharey=True), labels.items(), strict=True):
        for arm in summary["arms"].values():
            x, score, low, high = (
                [point[k] for point in arm["curve"]] for k in (key, "score", "low", "high")
            )
            axes.plot(x, score, marker="o" if len(x) < 40 else "")
            axes.fill_between(x, low, high, alpha=0.15)
        axes.set_xlabel(label)
        axes.locator_params("x", nbins=5, integer=key != "minutes")
        axes.xaxis.set_major_formatter("{x:,.10g}")
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    left = figure.axes[0]
    left.set_ylabel("the champion's held-out score")
    legend = figure.legend(
        left.lines, list(summary["arms"]), loc="outside right center", frameon=False
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    seeds = len(summary["seeds"])
    figure.suptitle(f"Mean of {seeds} seed{'s' * (seeds > 1)}, with 95% intervals", size=11)
    figure.savefig(path)
