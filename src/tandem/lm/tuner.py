"""Takes gradient steps on a language model's adapter, whatever the batch's size and the model's.

A batch is cut into parts of few tokens. Their gradients add up to the whole batch's, so they may
be computed one after another, or by several processes.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

import torch

from tandem.learning.optimizer import resume_adam, save_adam
from tandem.lm import distributed
from tandem.lm.adapter import ensure_adapter, save_adapter
from tandem.lm.batching import BATCH_TOKENS, batches
from tandem.lm.distributed import Figures, Share
from tandem.lm.model import LanguageModel

MAX_NORM = 1.0
Item = TypeVar("Item")


class Tuner:
    """The optimiser resumes from `parent`. With several processes, use it in a `with` block."""

    def __init__(
        self,
        lm: LanguageModel,
        rank: int,
        learning_rate: float,
        parent: Path | None,
        seed: int,
        processes: int = 1,
    ) -> None:
        ensure_adapter(lm, rank, seed)
        self.lm, self.optimizer = lm, resume_adam(lm.network, learning_rate, parent)
        self._processes, self._held = processes, ExitStack()
        self._backward: distributed.Backward = partial(distributed.backward, lm)

    def __enter__(self) -> Self:
        if self._processes > 1:
            self._backward = self._held.enter_context(distributed.lead(self.lm, self._processes))
        return self

    def __exit__(self, *error: Any) -> None:
        self._held.__exit__(*error)

    def step(self, share: Share, items: Sequence[Item], sizes: Sequence[int]) -> Figures:
        """`sizes` are in tokens. Returns the sum of each figure over the parts."""
        self.optimizer.zero_grad()
        rows = max(1, len(items) // self._processes)  # so that each process gets a part
        parts = [[items[i] for i in part] for part in batches(sizes, BATCH_TOKENS, rows=rows)]
        figures = self._backward(share, parts)
        torch.nn.utils.clip_grad_norm_(self.optimizer.param_groups[0]["params"], MAX_NORM)
        self.optimizer.step()
        return figures

    def save(self, out: Path) -> None:
        save_adapter(self.lm, out)
        save_adam(self.optimizer, out)
