"""A control for the language model: a lookup table that learns from the same pairs.

It has a score for each instruction in each situation, and knows nothing of any other.
"""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from tandem.datasets.records import Preference, read_json, write_json
from tandem.learning.dpo import dpo_loss
from tandem.recipes.subgoals.environments import Array
from tandem.recipes.subgoals.prompts import Words, pooled

FILE = "table.json"
_LEARNING_RATE = 0.1


class Table:
    def __init__(self, folder: Path | None, words: Words) -> None:
        self._words, self._scores = words, dict[str, float]()
        if folder is not None and (folder / FILE).exists():
            self._scores = read_json(folder / FILE)

    def score(self, prompt: str, instructions: tuple[str, ...]) -> Array:
        scores = [self._scores.get(self._key(prompt, x), 0.0) for x in instructions]
        return torch.tensor(scores).log_softmax(0).numpy()

    def train(self, pairs: Sequence[Preference], steps: int, beta: float) -> list[dict[str, float]]:
        """By DPO on all pairs at once. As for the model, the chosen must also come first."""
        keys = [[self._key(str(x.prompt), side) for side in (x.chosen, x.rejected)] for x in pairs]
        names, places = np.unique(keys, return_inverse=True)
        sides = torch.from_numpy(places.reshape(-1, 2))
        before = torch.tensor([self._scores.get(name, 0.0) for name in names.tolist()])
        scores, curve = before.clone().requires_grad_(), []
        optimizer = torch.optim.Adam([scores], _LEARNING_RATE)
        for step in range(steps):
            loss, margins = dpo_loss(scores[sides], before[sides], beta)
            optimizer.zero_grad()
            torch.autograd.backward(loss - scores[sides].log_softmax(1)[:, 0].mean())
            optimizer.step()
            curve.append({"step": step + 1, "loss": loss.item(), "margin": margins.mean().item()})
        self._scores |= dict(zip(names.tolist(), scores.tolist(), strict=True))
        return curve

    def save(self, folder: Path) -> None:
        write_json(folder / FILE, self._scores)

    def _key(self, prompt: str, instruction: str) -> str:
        return json.dumps(pooled(prompt, instruction, self._words))
