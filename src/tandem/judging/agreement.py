"""How verdicts agree with labels, with each other across orders, and with mere length."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tandem.datasets.comparisons import SIDES, Comparison, Side
from tandem.judging.panels import Verdict
from tandem.learning.statistics import estimate

RESAMPLES = 2_000
_OUTCOMES = (*SIDES, None)
_MIRROR = [1, 0, 2, 3]


def longer(pair: Comparison) -> Side:
    """The baseline. Length is counted in characters."""
    lead = len(pair.a.strip()) - len(pair.b.strip())
    return "a" if lead > 0 else "b" if lead < 0 else "tie"


def summarise(pairs: Sequence[Comparison], verdicts: Sequence[Verdict]) -> dict[str, Any]:
    winners = [verdict.winner for verdict in verdicts]
    orders = [verdict.orders for verdict in verdicts if verdict.orders]
    summary = {
        "pairs": len(pairs),
        "judged": len(pairs) - winners.count(None),
        "abstained": winners.count(None),
        "ties": winners.count("tie"),
        "cut": sum(verdict.cut for verdict in verdicts),
        "failures": dict(Counter(why for verdict in verdicts for why in verdict.failures)),
        "consistency": _share([first == second for first, second in orders]),
        "longer_wins": _longer_wins(pairs, winners),
    }
    labelled = [(pair, winner) for pair, winner in zip(pairs, winners, strict=True) if pair.label]
    if not labelled:
        return summary
    labels = [pair.label for pair, _ in labelled]
    found, baseline = [w for _, w in labelled], [longer(pair) for pair, _ in labelled]
    kappas, longer_kappas = _kappas(labels, found, baseline)
    decided = [(pair, w) for pair, w in labelled if "tie" not in (pair.label, longer(pair))]
    halves = [
        _share([w == pair.label for pair, w in decided if (pair.label == longer(pair)) == won])
        for won in (True, False)
    ]
    return summary | {
        "labelled": len(labelled),
        **estimate([w == pair.label for pair, w in labelled]).named("accuracy"),
        **_interval("kappa", kappas),
        "balanced_accuracy": None if None in halves else sum(x or 0 for x in halves) / 2,
        "longer_wins_by_label": _longer_wins(pairs, [pair.label for pair in pairs]),
        "longer_accuracy": _share([longer(pair) == pair.label for pair, _ in labelled]),
        **_interval("longer_kappa", longer_kappas),
        **_interval("kappa_over_longer", kappas - longer_kappas),
    }


def _share(outcomes: list[bool]) -> float | None:
    return sum(outcomes) / len(outcomes) if outcomes else None


def _longer_wins(pairs: Sequence[Comparison], winners: list[Side | None]) -> float | None:
    """Among the decided pairs whose answers differ in length."""
    both = zip(map(longer, pairs), winners, strict=True)
    return _share([x == y for x, y in both if x != "tie" and y in ("a", "b")])


def _kappas(*sides: Sequence[Side | None]) -> tuple[NDArray[np.float64], ...]:
    """Cohen's kappa of two judges with the labels: as it is, then in each bootstrap sample."""
    counts = np.zeros((4, 4, 4))  # label, one judge, the other
    np.add.at(counts, tuple([_OUTCOMES.index(x) for x in each] for each in sides), 1)
    total = int(counts.sum())
    samples = np.random.default_rng(0).multinomial(total, counts.ravel() / total, RESAMPLES)
    tables = np.concatenate([counts[None], samples.reshape(-1, 4, 4, 4)])
    # Where the chosen answer is always `a`, chance agreement needs each pair both ways round.
    if len(set(sides[0])) == 1:
        tables = tables + tables[:, _MIRROR][:, :, _MIRROR][:, :, :, _MIRROR]
    return _kappa(tables.sum(axis=3)), _kappa(tables.sum(axis=2))


def _kappa(tables: NDArray[np.float64]) -> NDArray[np.float64]:
    """[samples] from [samples, labels, verdicts]. It is 0 where chance explains all."""
    shares = tables / tables.sum(axis=(1, 2), keepdims=True)
    agreed, chance = shares.trace(axis1=1, axis2=2), (shares.sum(1) * shares.sum(2)).sum(1)
    return np.asarray((agreed - chance) / np.maximum(1 - chance, 1e-12))


def _interval(name: str, values: NDArray[np.float64]) -> dict[str, float]:
    low, high = np.quantile(values[1:], (0.025, 0.975))
    return {name: float(values[0]), f"{name}_low": float(low), f"{name}_high": float(high)}
