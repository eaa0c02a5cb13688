"""The teacher: a language model that chooses among instructions."""

from functools import cache
from pathlib import Path

import numpy as np
import torch

from tandem.lm.local import LocalModel
from tandem.recipes.subgoals import params
from tandem.recipes.subgoals.environments import Array
from tandem.recipes.subgoals.prompts import Words, rename, rename_like
from tandem.recipes.subgoals.table import Table


class Teacher:
    """`folder` holds the adapter; with None, or with no adapter in it, the model is untrained."""

    def __init__(
        self, settings: params.Teacher, folder: Path | None, store: Path, words: Words
    ) -> None:
        self.settings, self._words = settings, words
        self._model: LocalModel | Table | None = None
        if settings.kind == "model":
            self._model = LocalModel(settings.model, folder, store)
        elif settings.kind == "table":
            self._model = Table(folder, words)
        self._answer, self._score = cache(self._work_out), cache(self._ask)

    def log_probs(self, prompt: str, completions: tuple[str, ...]) -> Array:
        """The model's own log-probability of each completion, among all possible texts."""
        return self._answer(prompt, completions)[0]

    def choices(self, prompt: str, instructions: tuple[str, ...]) -> Array:
        """The probability with which the teacher gives each instruction."""
        return self._answer(prompt, instructions)[1]

    def _work_out(self, prompt: str, completions: tuple[str, ...]) -> tuple[Array, Array]:
        if self.settings.rename:
            names = [rename_like(text, prompt, self._words) for text in completions]
            order = tuple(sorted(names))
            scores = self._score(rename(prompt, self._words), order)[list(map(order.index, names))]
        else:
            scores = self._score(prompt, completions)
        scaled = torch.tensor(scores, dtype=torch.float64) / self.settings.temperature
        return scores, scaled.softmax(0).numpy()

    def _ask(self, prompt: str, completions: tuple[str, ...]) -> Array:
        even = np.zeros(len(completions), np.float32)
        return self._model.score(prompt, completions) if self._model else even
