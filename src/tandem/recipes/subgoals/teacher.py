"""The teacher: a language model that chooses among subgoals and rates what the student did."""

from pathlib import Path

import numpy as np
import torch

from tandem.lm.local import LocalModel
from tandem.recipes.subgoals import params
from tandem.recipes.subgoals.environments import Array
from tandem.recipes.subgoals.prompts import VERDICTS


class Teacher:
    """`folder` holds the adapter; with None, or with no adapter in it, the model is untrained."""

    def __init__(self, settings: params.Teacher, folder: Path | None, cache: Path) -> None:
        self.settings = settings
        is_model = settings.kind == "model"
        self._model = LocalModel(settings.model, folder, cache) if is_model else None
        self._answers: dict[tuple[str, tuple[str, ...]], tuple[Array, Array]] = {}

    def log_probs(self, prompt: str, completions: tuple[str, ...]) -> Array:
        """The model's own log-probability of each completion, among all possible texts."""
        return self._answer(prompt, completions)[0]

    def choices(self, prompt: str, instructions: tuple[str, ...]) -> Array:
        """The probability with which the teacher gives each instruction."""
        return self._answer(prompt, instructions)[1]

    def rate(self, prompt: str) -> float:
        """The probability of yes against no."""
        return float(torch.tensor(self.log_probs(prompt, VERDICTS)).softmax(0)[0])

    def _answer(self, prompt: str, completions: tuple[str, ...]) -> tuple[Array, Array]:
        key = prompt, completions
        if key not in self._answers:
            even = np.zeros(len(completions), np.float32)
            scores = self._model.score(*key) if self._model else even
            scaled = torch.tensor(scores, dtype=torch.float64) / self.settings.temperature
            self._answers[key] = scores, scaled.softmax(0).numpy()
        return self._answers[key]
