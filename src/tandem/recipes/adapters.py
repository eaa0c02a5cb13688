"""A text recipe's models by their folders: which adapter each has, and how healthy a new one is."""

import hashlib
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from tandem.lm.adapter import write_new_adapter
from tandem.lm.model import LanguageModel, if_filled, load, load_frozen
from tandem.lm.served import Served, served
from tandem.lm.tree import Tokens
from tandem.lm.tuner import Tuner
from tandem.recipes.interface import Health, Job
from tandem.text import guards

UNCHANGED = Health(0.0, 0.0, 0.0)


def find_adapter(job: Job[Any], role: str, folder: Path | None) -> Path | None:
    """The adapter in a model's folder, or with no folder round 0's. None is the bare model."""
    is_usable = job.params.model(role).trains and not is_outdated(job, role, folder)
    return if_filled(job.folder(role, folder)) if is_usable else None


def is_outdated(job: Job[Any], role: str, folder: Path | None) -> bool:
    """Whether the user has named another base model since it was trained."""
    adapter = if_filled(job.folder(role, folder))
    return bool(job.params.base(role, adapter) != job.params.model(role).model)


def frozen(job: Job[Any], role: str, folder: Path | None, exact: bool = False) -> LanguageModel:
    """If `exact`, it answers as it does outside Tandem, whatever `int8` says."""
    model, adapter = job.params.model(role), if_filled(job.folder(role, folder))
    base = job.params.base(role, adapter)
    return load_frozen(base, adapter, model.max_tokens, model.int8 and not exact)


def tuner_for(job: Job[Any], role: str) -> Tuner:
    """It goes on from the parent, at the rate in the section `train_ROLE`."""
    model, adapter = job.params.model(role), find_adapter(job, role, getattr(job.parent, role))
    lm = load(model.model, adapter, model.max_tokens, model.int8)
    rate = getattr(job.params, f"train_{role}").learning_rate
    return Tuner(lm, model.lora_rank, rate, adapter, job.seed("adapter"), job.params.processes)


def sampler(
    job: Job[Any], role: str, folder: Path, server: str | None
) -> AbstractContextManager[LanguageModel | Served]:
    """As `frozen`, but in the server that a command starts, if one is given."""
    if not (server and (adapter := if_filled(job.folder(role, folder)))):
        return nullcontext(frozen(job, role, folder))
    base = job.params.base(role, adapter)
    return served(server, base, adapter, job.params.model(role).max_tokens)


def weights(job: Job[Any], role: str, folder: Path | None) -> bytes:
    adapter = if_filled(job.folder(role, folder)) if job.params.model(role).trains else None
    return (adapter / "adapter_model.safetensors").read_bytes() if adapter else b""


def digest(job: Job[Any], role: str, folder: Path | None) -> str:
    return hashlib.sha256(weights(job, role, folder)).hexdigest()


def is_new(job: Job[Any], role: str, folder: Path) -> bool:
    return weights(job, role, folder) != weights(job, role, getattr(job.parent, role))


def drifts(
    job: Job[Any],
    role: str,
    folder: Path | None,
    rows: Sequence[Tokens],
    anchors: Sequence[Path | None],
    temperature: float = 1.0,
) -> list[float]:
    """From each of the anchors, on `rows` that the model in `folder` wrote."""
    own, model = weights(job, role, folder), job.params.model(role)
    others = {key: x for x in anchors if (key := weights(job, role, x)) != own}
    found = {own: 0.0}
    if others:
        new, *old = (find_adapter(job, role, x) for x in (folder, *others.values()))
        lm = load(model.model, None, model.max_tokens, model.int8)
        found |= zip(others, guards.drifts(lm, new, old, rows, temperature), strict=True)
    return [found[weights(job, role, anchor)] for anchor in anchors]


def health(
    job: Job[Any],
    role: str,
    folder: Path,
    rows: Sequence[Tokens],
    collapse: float,
    temperature: float = 1.0,
) -> Health:
    anchors = getattr(job.parent, role), None
    from_parent, from_start = drifts(job, role, folder, rows, anchors, temperature)
    return Health(from_parent, from_start, collapse)


def write_untrained(job: Job[Any], role: str, out: Path) -> None:
    if (model := job.params.model(role)).trains:
        write_new_adapter(model.model, model.lora_rank, job.seed("adapter"), out)
