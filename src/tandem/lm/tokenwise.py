"""What a model makes of each token of a completion. Keeps gradients."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from tandem.lm.model import BATCH_TOKENS, LanguageModel


class Tokens(NamedTuple):
    prompt: list[int]
    completion: list[int]  # at least one

    @property
    def size(self) -> int:
        return len(self.prompt) + len(self.completion)


class Reading(NamedTuple):
    """At each token of one completion, from the tokens before it."""

    choices: Tensor  # [tokens, vocabulary] of log-probabilities, on the model's device
    states: Tensor  # [tokens, width], of the last layer
    chosen: Tensor  # [tokens] of the completion's own log-probabilities


def read(lm: LanguageModel, rows: Sequence[Tokens], temperature: float = 1.0) -> Iterator[Reading]:
    """In batches, and lazily, since the `choices` of many rows would fill the memory."""
    size = max(1, BATCH_TOKENS // max((row.size for row in rows), default=1))
    for first in range(0, len(rows), size):
        batch = rows[first : first + size]
        logits, states = _forward(lm, batch)
        for row, own, state in zip(batch, logits, states, strict=True):
            choices = (own[: len(row.completion)].float() / temperature).log_softmax(-1)
            chosen = choices.gather(-1, torch.tensor(row.completion).to(lm.device)[:, None])[:, 0]
            yield Reading(choices, state[: len(row.completion)].float().cpu(), chosen.cpu())


def _forward(lm: LanguageModel, rows: Sequence[Tokens]) -> tuple[Tensor, Tensor]:
    """A causal model's prompts are padded on the left, so that all completions start together."""
    prompts, mask = _pad([row.prompt for row in rows], "left" if lm.is_causal else "right")
    completions, written = _pad([row.completion for row in rows], "right")
    steps, shared = completions.shape[1], {"use_cache": False, "output_hidden_states": True}
    if not lm.is_causal:
        start = torch.full((len(rows), 1), lm.network.config.decoder_start_token_id)
        inputs = torch.cat([start, completions[:, :-1]], 1)
        output = lm.run(input_ids=prompts, attention_mask=mask, decoder_input_ids=inputs, **shared)
        return output.logits, output.decoder_hidden_states[-1]
    mask = torch.cat([mask, written[:, :-1]], 1)
    output = lm.run(
        input_ids=torch.cat([prompts, completions[:, :-1]], 1),
        attention_mask=mask,
        position_ids=(mask.cumsum(1) - 1).clamp(0, lm.max_tokens - 1),
        logits_to_keep=steps,
        **shared,
    )
    return output.logits[:, -steps:], output.hidden_states[-1][:, -steps:]


def _pad(rows: list[list[int]], side: str) -> tuple[Tensor, Tensor]:
    """The ids and their mask."""
    ids = pad_sequence(list(map(torch.tensor, rows)), True, -1, side)
    return ids.clamp(min=0), (ids >= 0).long()
