"""The paired test and the intervals behind the gate and the reported score."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

RESAMPLES = 20_000


class Estimate(NamedTuple):
    score: float
    low: float
    high: float

    def named(self, name: str) -> dict[str, float]:
        return {name: self.score, f"{name}_low": self.low, f"{name}_high": self.high}


def estimate(scores: ArrayLike) -> Estimate:
    """The mean and its 95% interval: Wilson's for successes and failures, else Student's."""
    from scipy import stats

    values = np.asarray(scores, dtype=float)
    if not np.isin(values, (0, 1)).all():
        return mean_interval(values)
    interval = stats.binomtest(int(values.sum()), len(values)).proportion_ci(method="wilson")
    return Estimate(float(values.mean()), float(interval.low), float(interval.high))


def mean_interval(samples: ArrayLike) -> Estimate:
    """The mean and Student's 95% interval."""
    from scipy import stats

    values = np.asarray(samples, dtype=float)
    mean = float(values.mean())
    half = float(stats.t.ppf(0.975, len(values) - 1) * stats.sem(values))
    return Estimate(mean, mean - half, mean + half)


def p_better(scores: ArrayLike, others: ArrayLike, seed: int) -> float:
    """The one-sided p-value of a paired sign-flip test that `scores` are higher than `others`.

    Where all differences have one size, as with successes, it is McNemar's exact test.
    """
    from scipy import stats

    differences = np.subtract(scores, others, dtype=float)
    differences = differences[differences != 0]
    if not len(differences):
        return 1.0
    if np.ptp(np.abs(differences)) == 0:
        return float(stats.binom.sf((differences > 0).sum() - 1, len(differences), 0.5))
    rng = np.random.default_rng(seed)
    # Flipping some signs gives as high a sum exactly when the flipped ones add up to at most 0.
    as_high = sum(
        int(differences[rng.random(len(differences)) < 0.5].sum() <= 1e-12)
        for _ in range(RESAMPLES)
    )
    return (as_high + 1) / (RESAMPLES + 1)
