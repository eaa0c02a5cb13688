"""The report's charts, as SVG."""

import io
from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

Rows = Sequence[Mapping[str, float]]
_BLUE, _ORANGE = "#2166ac", "#d95f02"


def champion_chart(rows: Rows) -> bytes:
    axes = _axes("round", "score")
    rows = [row for row in rows if {"score", "low", "high"} <= row.keys()]
    steps, score, low, high = ([r[key] for r in rows] for key in ("step", "score", "low", "high"))
    axes.fill_between(steps, low, high, color=_BLUE, alpha=0.2, linewidth=0)
    axes.plot(steps, score, color=_BLUE, marker="o" if len(rows) < 40 else "")
    for count, step in enumerate(row["step"] for row in rows if row["rescored"]):
        axes.axvline(step, color=_ORANGE, linestyle="--", label="" if count else "rescored")
        axes.legend(frameon=False)
    return _svg(axes)


def curve_chart(rows: Rows, column: str) -> bytes:
    axes = _axes("step", column)
    rows = [row for row in rows if column in row]
    steps, values = ([row[key] for row in rows] for key in ("step", column))
    axes.plot(steps, values, color=_BLUE, marker="o" if len(rows) < 10 else "")
    return _svg(axes)


def interval_chart(estimates: Mapping[str, Sequence[float | None]]) -> bytes:
    """One line for each score with its low and high bound."""
    axes = _axes("score", "")
    axes.xaxis.set_major_locator(MaxNLocator(5))
    for place, (score, low, high) in enumerate(estimates.values()):
        if score is not None and low is not None and high is not None:
            axes.plot([low, high], [place, place], color=_BLUE)
            axes.plot(score, place, "o", color=_BLUE)
    axes.set_yticks(range(len(estimates)), list(estimates))
    axes.set_ylim(len(estimates) - 0.5, -0.5)
    return _svg(axes)


def _axes(x: str, y: str) -> Axes:
    axes = Figure(figsize=(5, 2.8), layout="constrained").subplots()
    axes.set(xlabel=x, ylabel=y)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    return axes


def _svg(axes: Axes) -> bytes:
    figure, out = axes.figure, io.BytesIO()
    assert isinstance(figure, Figure)
    figure.savefig(out, format="svg", metadata={"Date": None, "Creator": None})
    return out.getvalue()
