"""Fine-tunes a language model's adapter: by DPO, by KTO or on examples.

Each method has a function for what a part of a batch adds to the whole batch's figures.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR

from tandem.datasets.conversation import Prompt
from tandem.datasets.records import Labelled, Preference
from tandem.learning.dpo import dpo_loss
from tandem.learning.kto import kto_loss
from tandem.lm.distributed import Figures
from tandem.lm.model import LanguageModel
from tandem.lm.scoring import Question, log_probs, own_sizes
from tandem.lm.tuner import Tuner
from tandem.progress import Ticker, plot

Curve = list[dict[str, float]]


class _Pairs(NamedTuple):
    """Those of one prompt. A completion that several of them share is scored once."""

    question: Question
    sides: Tensor  # [pairs, 2]: which of the question's completions is chosen, and which rejected
    reference: Tensor  # [completions]


class _Row(NamedTuple):
    question: Question
    desirable: bool
    reference: Tensor  # [1]


def train_dpo(
    tuner: Tuner,
    pairs: Sequence[Preference],
    *,
    steps: int,
    batch_prompts: int,
    beta: float,
    choice_weight: float,
    likelihood_weight: float,
    seed: int | None,
    openings: bool = False,
) -> Curve:
    """Train in place, and return the learning curve.

    The reference is the model as it is handed over, adapter included. DPO only asks for a gain on
    that reference, so two terms join it: one asks that the chosen completion come first among its
    prompt's completions, and one keeps it likely among all texts. With `openings`, the texts are
    verbatim beginnings of completions.
    """
    groups = _group(pairs, openings)
    batches = plan(len(groups), steps, batch_prompts, seed)
    reference = _reference(tuner.lm, [groups[i][0] for batch in batches for i in batch])

    def step(batch: list[int]) -> Figures:
        asked = [_Pairs(*groups[i], reference[groups[i][0]]) for i in batch]
        count, weights = sum(len(x.sides) for x in asked), (choice_weight, likelihood_weight)
        share = partial(_dpo_share, beta, *weights, len(asked), count)
        return tuner.step(share, asked, _sizes(tuner.lm, [x.question for x in asked]))

    return optimise(tuner, batches, step, "DPO steps")


def _dpo_share(
    beta: float,
    choice_weight: float,
    likelihood_weight: float,
    all_prompts: int,
    all_pairs: int,
    lm: LanguageModel,
    part: list[_Pairs],
) -> dict[str, Tensor]:
    scored = list(zip(log_probs(lm, [x.question for x in part]), part, strict=True))
    current = torch.cat([row[x.sides] for row, x in scored])
    before = torch.cat([x.reference[x.sides] for x in part])
    loss, margins = dpo_loss(current, before, beta)
    means = {
        "dpo_loss": loss,
        "margin": margins.mean(),
        "reward": beta * (current - before)[:, 0].mean(),  # DPO's implicit one, of the chosen
        "chosen_log_prob": current[:, 0].mean(),
        "accuracy": (current[:, 0] > current[:, 1]).float().mean(),
    }
    shares = {name: mean * len(current) / all_pairs for name, mean in means.items()}
    choice = sum(row.log_softmax(0)[x.sides[:, 0]].mean() for row, x in scored) / all_prompts
    gains = choice_weight * choice, likelihood_weight * shares["chosen_log_prob"]
    return {"loss": shares["dpo_loss"] - gains[0] - gains[1], **shares}


def train_kto(
    tuner: Tuner,
    rows: Sequence[Labelled],
    *,
    steps: int,
    batch_prompts: int,
    beta: float,
    likelihood_weight: float,
    seed: int | None,
) -> Curve:
    """As `train_dpo`, from completions that are labelled one by one."""

    def own(batch: list[int]) -> list[Question]:
        return [Question(rows[i].prompt, (rows[i].completion,)) for i in batch]

    def unrelated(batch: list[int]) -> list[Question]:
        """Each prompt with its neighbour's completion."""
        neighbours = zip(batch, [*batch[1:], batch[0]], strict=True)
        return [Question(rows[i].prompt, (rows[j].completion,)) for i, j in neighbours]

    lm, batches = tuner.lm, plan(len(rows), steps, max(batch_prompts, 2), seed)
    reference = _reference(lm, [x for batch in batches for x in own(batch) + unrelated(batch)])

    def step(batch: list[int]) -> Figures:
        now = _reference(lm, unrelated(batch))
        drifts = torch.cat([now[x] - reference[x] for x in unrelated(batch)])
        asked = [
            _Row(x, rows[i].label, reference[x]) for i, x in zip(batch, own(batch), strict=True)
        ]
        counts = len(asked), max(1, sum(row.desirable for row in asked))
        share = partial(_kto_share, beta, likelihood_weight, drifts, *counts)
        return tuner.step(share, asked, _sizes(lm, [row.question for row in asked]))

    return optimise(tuner, batches, step, "KTO steps")


def _kto_share(
    beta: float,
    likelihood_weight: float,
    drifts: Tensor,
    all_rows: int,
    all_desirable: int,
    lm: LanguageModel,
    part: list[_Row],
) -> dict[str, Tensor]:
    current = torch.cat(log_probs(lm, [row.question for row in part]))
    gains = current - torch.cat([row.reference for row in part])
    desirable = torch.tensor([row.desirable for row in part])
    loss = kto_loss(gains, desirable, drifts, beta) * len(part) / all_rows
    likelihood = current[desirable].sum() / all_desirable
    return {
        "loss": loss - likelihood_weight * likelihood,
        "kto_loss": loss,
        "reward": beta * gains[desirable].sum() / all_desirable,
        "chosen_log_prob": likelihood,
    }


def imitate(
    tuner: Tuner,
    examples: Sequence[Question],
    *,
    steps: int,
    batch_prompts: int,
    seed: int,
    warm_up: float = 0,
    vary: Callable[[Question], Question] = lambda example: example,
) -> Curve:
    """Supervised training on each example's completions. It may `vary` each time it comes up."""

    def step(batch: list[int]) -> Figures:
        asked = [vary(examples[i]) for i in batch]
        share = partial(_imitation_share, sum(len(x.completions) for x in asked))
        return tuner.step(share, asked, _sizes(tuner.lm, asked))

    batches = plan(len(examples), steps, batch_prompts, seed)
    return optimise(tuner, batches, step, "supervised steps", warm_up)


def _imitation_share(
    completions: int, lm: LanguageModel, part: list[Question]
) -> dict[str, Tensor]:
    return {"loss": -torch.cat(log_probs(lm, part)).sum() / completions}


def plan(count: int, steps: int, batch: int, seed: int | None) -> list[list[int]]:
    """The indices for each step, in shuffled epochs. With no seed they keep their order."""
    rng, batch = np.random.default_rng(seed), min(batch, count)
    epoch: Any = np.arange if seed is None else rng.permutation
    order = np.concatenate([epoch(count) for _ in range(-(-steps * batch // count))])
    return list(order[: steps * batch].reshape(steps, batch).tolist())


def schedule(optimizer: torch.optim.Adam, steps: int, warm_up: float = 0) -> LambdaLR:
    """The learning rate falls to 0 over the second half, so the last few prompts decide little.

    It rises over the first `warm_up` of the steps.
    """
    rising = max(1.0, warm_up * steps)
    return LambdaLR(optimizer, lambda done: min(1.0, (done + 1) / rising, 2 * (1 - done / steps)))


@torch.no_grad()
def _reference(lm: LanguageModel, questions: list[Question]) -> dict[Question, Tensor]:
    distinct = list(dict.fromkeys(questions))
    scores = log_probs(lm, distinct)
    return {question: x.clone() for question, x in zip(distinct, scores, strict=True)}


def _sizes(lm: LanguageModel, questions: list[Question]) -> list[int]:
    return own_sizes(lm, [question.rows(lm) for question in questions])


def optimise(
    tuner: Tuner,
    batches: list[list[int]],
    step: Callable[[list[int]], Figures],
    unit: str,
    warm_up: float = 0,
) -> Curve:
    rate, ticker = schedule(tuner.optimizer, len(batches), warm_up), Ticker(len(batches), unit)
    curve: Curve = []
    for number, batch in enumerate(batches, start=1):
        plot(curve, {"step": number, **step(batch)})
        rate.step()
        ticker.tick(number, f"loss {curve[-1]['loss']:.3f}")
    return curve


def _group(pairs: Sequence[Preference], openings: bool) -> list[tuple[Question, Tensor]]:
    by_prompt: dict[Prompt, list[str]] = defaultdict(list)
    for pair in pairs:
        by_prompt[pair.prompt] += [pair.chosen, pair.rejected]
    groups = []
    for prompt, sides in by_prompt.items():
        texts = tuple(dict.fromkeys(sides))
        places = torch.tensor([texts.index(text) for text in sides]).view(-1, 2)
        groups.append((Question(prompt, texts, not openings, openings), places))
    return groups
