"""Supervised adapters for round 0. Their inputs define them, so a cache may hold them."""

import json
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from tandem import machine
from tandem.fingerprint import fingerprint
from tandem.lm.adapter import save_adapter
from tandem.lm.finetune import imitate
from tandem.lm.model import LanguageModel
from tandem.lm.scoring import Question
from tandem.lm.tuner import Tuner
from tandem.params import Imitation
from tandem.seeds import derive


def cached(cache: Path, inputs: object, fill: Callable[[Path], None]) -> Path:
    """The folder that `fill` writes. `inputs` is all that it depends on, as plain JSON values."""
    identity = json.dumps([inputs, fingerprint(), machine.identity()])
    target = cache / "warm-starts" / f"{derive(identity):x}"
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            (folder := Path(scratch, "new")).mkdir()
            fill(folder)
            with suppress(OSError):  # another process was first
                folder.rename(target)
    return target


def teach(
    lm: LanguageModel,
    examples: Sequence[Question],
    settings: Imitation,
    rank: int,
    seed: int,
    out: Path,
) -> None:
    tuner = Tuner(lm, rank, settings.learning_rate, out, seed)
    imitate(tuner, examples, steps=settings.steps, batch_prompts=settings.batch_prompts, seed=seed)
    out.mkdir(exist_ok=True)
    save_adapter(lm, out)
