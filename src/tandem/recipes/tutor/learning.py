"""The student's part: it rehearses verified answers, and follows a clipped policy gradient."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from more_itertools import chunked, map_reduce
from torch import Tensor

from tandem.learning.ppo import clipped_loss
from tandem.lm.distributed import Figures
from tandem.lm.finetune import Curve, optimise
from tandem.lm.model import LanguageModel
from tandem.lm.scoring import own_sizes, read
from tandem.lm.tree import Tokens
from tandem.lm.tuner import Tuner
from tandem.recipes.tutor.attempts import as_written, to_imitate
from tandem.recipes.tutor.params import TrainStudent
from tandem.recipes.tutor.records import Advantage, Rehearsal
from tandem.text.swaps import Swaps
from tandem.text.warm_start import teach

WARM_UP = 0.1  # of the steps. At the full rate, the first ones undo much of what it has learned.
warm = partial(teach, warm_up=WARM_UP, swaps=True)  # either model's warm start


class Item(NamedTuple):
    """One answer to rehearse, or else one case's attempts. Each turn is a row."""

    rows: list[Tokens]
    answers: int = 1
    advantages: Sequence[float] = ()
    before: Sequence[Tensor] = ()  # the parent's log-probabilities, unless no step has been taken


def train(
    tuner: Tuner,
    rehearsals: Sequence[Rehearsal],
    attempts: Sequence[Advantage],
    settings: TrainStudent,
    seed: int,
) -> Curve:
    """Each group of attempts is used once, and rehearsal fills the rest of the steps."""
    lm, luck, size = tuner.lm, np.random.default_rng(seed), settings.batch_prompts
    places = settings.steps * size
    groups = map_reduce(attempts if settings.policy_weight else (), lambda x: x.prompt)
    drawn = list(groups.values())[: places // 4 if rehearsals else places]
    items = [item for group in drawn if (item := _attempts(lm, group)).rows]
    weights = [rehearsal.weight for rehearsal in rehearsals]
    known = [to_imitate(x.prompt, x.answer) for x in rehearsals]
    swaps = Swaps([turn for turns in known for turn in turns], seed)
    for turns, count in zip(known, repeats(weights, places - len(items), luck), strict=True):
        if count and turns and all(lm.holds(x.prompt, x.completions) for x in turns):
            for _ in range(min(count, settings.max_repeats)):
                items.append(Item([row for x in turns for row in swaps.vary(lm, x).rows(lm)]))

    def step(batch: list[int]) -> Figures:
        chosen = [items[i] for i in batch]
        tokens = sum(len(row.completion) / x.answers for x in chosen for row in x.rows)
        share = partial(loss_share, settings, tokens, sum(not x.advantages for x in chosen))
        return tuner.step(share, chosen, own_sizes(lm, [item.rows for item in chosen]))

    order = luck.permutation(len(items)).tolist()
    batches = list(chunked(order, size))
    later = [i for i in sorted(order[size:]) if items[i].advantages]
    with torch.no_grad():
        readings = read(lm, [row for i in later for row in items[i].rows])
        for i in later:
            items[i] = items[i]._replace(before=[next(readings).chosen for _ in items[i].rows])
    return optimise(tuner, batches, step, "steps", WARM_UP) if batches else []


def repeats(weights: Sequence[float], total: int, luck: np.random.Generator) -> list[int]:
    """Counts that add up to `total`, each within 1 of its weight's share."""
    edges = np.cumsum([0, *weights]) * total / (sum(weights) or 1)
    return list(np.diff(np.floor(edges + luck.random())).astype(int).tolist())


def loss_share(
    settings: TrainStudent, tokens: float, answers: int, lm: LanguageModel, part: Sequence[Item]
) -> dict[str, Tensor]:
    """Both terms are for each token of the batch, where a group counts as one answer.

    `reward` is the student's chance of writing one of the batch's `answers`, and is only shown.
    """
    readings = read(lm, [row for item in part for row in item.rows])
    rehearsal = policy = chance = torch.zeros(())
    for item in part:
        now = [next(readings).chosen for _ in item.rows]
        if not item.advantages:
            whole = torch.cat(now).sum()
            rehearsal, chance = rehearsal - whole / tokens, chance + whole.exp() / answers
        parents = item.before or [own.detach() for own in now]
        for own, before, advantage in zip(now, parents, item.advantages, strict=False):
            each = clipped_loss(own, before, torch.tensor(advantage), settings.clip)
            policy = policy + each * len(own) / item.answers / tokens
    loss = rehearsal + settings.policy_weight * policy
    return {"loss": loss, "reward": chance, "rehearsal_loss": rehearsal, "policy_loss": policy}


def _attempts(lm: LanguageModel, group: Sequence[Advantage]) -> Item:
    """A failed call gets no credit for how its episode ended."""
    turns = (to_imitate(x.prompt, x.text) if x.advantage > 0 else as_written(x) for x in group)
    each = [(y.rows(lm)[0], x.advantage) for x, own in zip(group, turns, strict=True) for y in own]
    return Item([row for row, _ in each], len(group), [x for _, x in each])
