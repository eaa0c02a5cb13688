"""Ridge regression on traits, with draws that show how much of a fit is noise."""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy import linalg, sparse
from sklearn.feature_extraction.text import CountVectorizer

from tandem.recipes.subgoals.environments import Array

DRAWS = 64
MAX_TRAITS = 3000  # the commonest
RIDGE = 10.0  # a trait counts by half once it was seen so often
Rows = Iterable[Sequence[str]]


class Regression:
    """Each amount is a row of the estimate itself and its draws, which a next fit can take on.

    A draw is the first-order change from resampling the episodes, and the prior. With `ahead`, a
    row's amount is its target plus `carried` times that of those traits, as in least-squares
    temporal differences (Bradtke and Barto 1996).
    """

    def __init__(
        self,
        rows: Rows,
        targets: Array,
        episodes: Sequence[int],
        seed: int,
        ahead: tuple[Rows, Array] | None = None,
    ) -> None:
        self._traits = CountVectorizer(analyzer=list, max_features=MAX_TRAITS, dtype=np.float64)
        steps = own = self._traits.fit_transform(rows)
        if ahead:
            steps = own - sparse.diags(ahead[1]) @ self._traits.transform(ahead[0])
        system = linalg.lu_factor((own.T @ steps).toarray() + RIDGE * np.eye(own.shape[1]))
        targets = targets.reshape(len(targets), -1) * np.ones(1 + DRAWS)
        self._weights = linalg.lu_solve(system, own.T @ targets)

        rng, episode = np.random.default_rng(seed), np.unique(episodes, return_inverse=True)[1]
        errors = targets[:, :1] - steps @ self._weights[:, :1]
        luck = own.T @ (errors * rng.standard_normal((episode.max() + 1, DRAWS))[episode])
        luck += errors.std() * RIDGE**0.5 * rng.standard_normal(luck.shape)
        self._weights[:, 1:] += linalg.lu_solve(system, luck)
        self.errors: Array = targets - steps @ self._weights

    def __call__(self, rows: Rows) -> Array:
        return np.asarray(self._traits.transform(rows) @ self._weights)

    def weights(self) -> dict[str, float]:
        names = sorted(self._traits.vocabulary_)  # numpy's texts would lose a last \0
        return dict(zip(names, self._weights[:, 0].tolist(), strict=True))


def gaps(amounts: Array) -> tuple[Array, Array]:
    """How far each row is below the best, and that gap's standard error."""
    below = amounts[amounts[:, 0].argmax()] - amounts
    return below[:, 0], below[:, 1:].std(1, ddof=1)
