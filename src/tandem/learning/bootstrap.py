"""An interval for a score that has both the luck of a few seeds and that of the cases."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import special

from tandem.learning.statistics import Estimate, estimate

_DRAWS = 2_000
Scores = Sequence[Sequence[float]]  # for each seed, a score for each case


def over_seeds(scores: Scores, others: Scores | None = None) -> Estimate:
    """The mean with its 95% bootstrap interval, or the mean gain over `others`, seed by seed.

    Seeds are resampled, then the cases of each. A plain bootstrap of three seeds misses about a
    quarter of the time, so their spread is widened as Student's t widens a normal interval.
    """
    rng, count = np.random.default_rng(0), len(scores)
    if others is None:
        each = [_resample(rng, x) for x in scores]
    else:
        each = [_resample_gain(rng, *pair) for pair in zip(scores, others, strict=True)]
    means, noise = map(np.array, zip(*each, strict=True))
    mean, wider = float(means.mean()), 0.0
    if count > 1:
        wider = (count / (count - 1)) ** 0.5 * special.stdtrit(count - 1, 0.975) / 1.96
    picked = rng.integers(count, size=(_DRAWS, count))
    luck = noise[picked, rng.integers(_DRAWS, size=picked.shape)]
    draws = mean + (wider * (means[picked] - mean) + luck).mean(1)
    low, high = map(float, np.quantile(draws, [0.025, 0.975]))
    values = np.concatenate([*scores, *(others or [])])
    if low == high and np.isin(values, (0, 1)).all():  # one outcome alone has nothing to resample
        unseen = estimate(np.zeros(len(scores[0]))).high
        low, high = mean - unseen, mean + unseen
    if values.min() >= 0 and values.max() <= 1:
        low, high = max(low, 0.0 if others is None else -1.0), min(high, 1.0)
    return Estimate(mean, low, high)


def _resample(
    rng: np.random.Generator, cases: Sequence[float] | NDArray[np.float64]
) -> tuple[float, NDArray[np.float64]]:
    """The mean, and by how much each resample's differs from it."""
    values, counts = np.unique(cases, return_counts=True)
    mean = float(np.mean(cases))
    drawn = rng.multinomial(len(cases), counts / len(cases), _DRAWS)
    return mean, drawn @ values / len(cases) - mean


def _resample_gain(
    rng: np.random.Generator, ours: Sequence[float], theirs: Sequence[float]
) -> tuple[float, NDArray[np.float64]]:
    """The cases are paired, unless judges abstained on more of one arm's."""
    if len(ours) == len(theirs):
        return _resample(rng, np.subtract(ours, theirs, dtype=float))
    (a, noise), (b, more) = _resample(rng, ours), _resample(rng, theirs)
    return a - b, noise - more
