"""An exploration bonus by counts, which gives a student with no teacher a dense reward too."""

from collections import Counter, defaultdict

import torch
from torch import Tensor


class Novelty:
    """One over the root of the episodes that have seen an observation (arXiv 1606.01868), but only
    once in each (arXiv 2012.08621), or it would pay to stand still.
    """

    def __init__(self) -> None:
        self._counts: Counter[int] = Counter()
        self._seen: dict[int, set[int]] = defaultdict(set)  # in each environment's episode

    def of(self, observations: Tensor, fresh: Tensor) -> Tensor:
        """[time, envs], for the observations that steps led to. `fresh` ones began an episode."""
        bonuses = []
        for rows, starts in zip(observations.numpy(), fresh.tolist(), strict=True):
            for env, key in enumerate(hash(row.tobytes()) for row in rows):
                if starts[env]:
                    self._seen[env].clear()
                is_new = key not in self._seen[env]
                self._seen[env].add(key)
                self._counts[key] += is_new
                bonuses.append(is_new * self._counts[key] ** -0.5)
        return torch.tensor(bonuses).view(fresh.shape)
