"""Fine-tunes a language model's adapter on preference pairs."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR

from tandem.datasets.records import Preference
from tandem.learning.dpo import dpo_loss
from tandem.learning.optimizer import descend
from tandem.lm.model import LanguageModel
from tandem.lm.scoring import Question, log_probs
from tandem.progress import Ticker


def train_dpo(
    lm: LanguageModel,
    optimizer: torch.optim.Adam,
    pairs: Sequence[Preference],
    *,
    steps: int,
    batch_prompts: int,
    beta: float,
    choice_weight: float,
    likelihood_weight: float,
    seed: int,
) -> list[dict[str, float]]:
    """Train in place, and return the learning curve.

    The reference is the model as it is handed over, adapter included. DPO only asks for a gain on
    that reference, so two terms join it: one asks that the chosen completion come first among its
    prompt's completions, and one keeps it likely among all texts. The learning rate falls to 0
    over the second half, so that the last few prompts do not decide the result.
    """
    groups = _group(pairs)
    rng = np.random.default_rng(seed)
    size = min(batch_prompts, len(groups))
    epochs = -(-steps * size // len(groups))
    order = np.concatenate([rng.permutation(len(groups)) for _ in range(epochs)])[: steps * size]
    used = sorted(set(order.tolist()))
    with torch.no_grad():
        reference = dict(zip(used, log_probs(lm, [groups[i].question for i in used]), strict=True))

    schedule = LambdaLR(optimizer, lambda done: min(1.0, 2 * (1 - done / steps)))
    curve, ticker = [], Ticker(steps, "DPO steps")
    for step, batch in enumerate(order.reshape(steps, size).tolist(), start=1):
        scores = log_probs(lm, [groups[i].question for i in batch])
        scored = [(row, groups[i].sides) for row, i in zip(scores, batch, strict=True)]
        current = torch.cat([row[sides] for row, sides in scored])
        before = torch.cat([reference[i][groups[i].sides] for i in batch])
        loss, margins = dpo_loss(current, before, beta)
        choice = torch.stack(
            [row.log_softmax(0)[sides[:, 0]].mean() for row, sides in scored]
        ).mean()
        likelihood = current[:, 0].mean()
        descend(optimizer, loss - choice_weight * choice - likelihood_weight * likelihood, 1.0)
        schedule.step()
        curve.append(
            {
                "step": step,
                "loss": loss.item(),
                "margin": margins.mean().item(),
                "chosen_log_prob": likelihood.item(),
                "accuracy": (current[:, 0] > current[:, 1]).float().mean().item(),
            }
        )
        ticker.tick(step, f"loss {loss.item():.3f}")
    return curve


class _Group(NamedTuple):
    """The pairs of one prompt. A completion that several of them share is scored once."""

    question: Question
    sides: Tensor  # [pairs, 2]: which of the question's completions is chosen, and which rejected


def _group(pairs: Sequence[Preference]) -> list[_Group]:
    by_prompt: dict[str, list[str]] = defaultdict(list)
    for pair in pairs:
        by_prompt[pair.prompt] += [pair.chosen, pair.rejected]
    groups = []
    for prompt, sides in by_prompt.items():
        texts = tuple(dict.fromkeys(sides))
        places = torch.tensor([texts.index(text) for text in sides]).view(-1, 2)
        groups.append(_Group(Question(prompt, texts), places))
    return groups
