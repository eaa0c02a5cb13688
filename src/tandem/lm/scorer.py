"""Scores completions with a model that is not being trained, and remembers the answers."""

import hashlib
import json
import sqlite3
import warnings
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import NDArray

from tandem.fingerprint import fingerprint
from tandem.lm.hub import model_identity

if TYPE_CHECKING:
    from tandem.lm.model import LanguageModel


class Scorer:
    """The model is loaded only when a question is new.

    Each question is scored alone, so its answer does not depend on what else was asked. That makes
    the store in `cache` a pure saving: with it or without it, results have the same bytes.
    """

    def __init__(self, name: str, adapter: Path | None, cache: Path) -> None:
        self._name, self._adapter = name, adapter
        files = sorted(adapter.glob("adapter_*")) if adapter else []
        self._identity = _digest(
            model_identity(name),
            [hashlib.sha256(file.read_bytes()).hexdigest() for file in files],
            fingerprint(),
            torch.get_num_threads(),
            torch.backends.cpu.get_cpu_capability(),
        )
        cache.mkdir(parents=True, exist_ok=True)
        self._store = cache / "scores.sqlite"

    def __call__(self, prompt: str, completions: tuple[str, ...]) -> NDArray[np.float32]:
        """The log-probability of each completion."""
        key = _digest(self._identity, prompt, completions)
        with closing(sqlite3.connect(self._store, timeout=60)) as store, store:
            store.execute("CREATE TABLE IF NOT EXISTS scores (key TEXT PRIMARY KEY, value BLOB)")
            found = store.execute("SELECT value FROM scores WHERE key = ?", (key,)).fetchone()
            if found is None:
                found = (self._compute(prompt, completions).tobytes(),)
                store.execute("INSERT OR REPLACE INTO scores VALUES (?, ?)", (key, *found))
        return np.frombuffer(found[0], dtype=np.float32)

    @torch.no_grad()
    def _compute(self, prompt: str, completions: tuple[str, ...]) -> NDArray[np.float32]:
        from tandem.lm.scoring import Question, log_probs

        return log_probs(self._lm, [Question(prompt, completions)])[0].numpy()

    @cached_property
    def _lm(self) -> "LanguageModel":
        from tandem.lm.model import load

        lm = load(self._name, self._adapter)
        if hasattr(lm.network, "merge_and_unload"):
            # PEFT warns of untied embeddings, which no adapter here touches.
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                lm.network = lm.network.merge_and_unload()
        return lm


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()
