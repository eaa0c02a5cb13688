"""The log-probability of each of several completions of a prompt.

A prompt is run once: its completions share one row, and a mask hides them from each other.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from tandem.lm import calls
from tandem.lm.model import LanguageModel

BATCH_TOKENS = 1024
_PADDING, _PROMPT = -2, -1  # a token's owner, where it is not a completion's index


class Question(NamedTuple):
    prompt: str
    completions: tuple[str, ...]
    ends: bool = True  # whether the text must end after a completion
    verbatim: bool = False  # whether a completion brings its own first space


class _Row(NamedTuple):
    prompt: list[int]
    completions: list[list[int]]

    @property
    def size(self) -> int:
        return len(self.prompt) + sum(map(len, self.completions))


def log_probs(lm: LanguageModel, questions: Sequence[Question]) -> list[Tensor]:
    """For each question, [completions] of log-probabilities summed over tokens. Keeps gradients."""
    calls.add(0 if torch.is_grad_enabled() else len(questions))
    if lm.packs is None:
        lm.packs = packing_is_exact(lm)
    rows = [row for question in questions for row in _rows(lm, question)]
    scores: dict[int, Tensor] = {}
    for batch in _batches(rows):
        scores.update(zip(batch, _forward(lm, [rows[i] for i in batch]), strict=True))
    flat = torch.cat([scores[i] for i in range(len(rows))])
    return list(flat.split([len(question.completions) for question in questions]))


def _rows(lm: LanguageModel, question: Question) -> list[_Row]:
    prompt, completions = lm.encode(question.prompt, list(question.completions), question.verbatim)
    if not question.ends:
        completions = [completion[:-1] for completion in completions]
    rows = [_Row(prompt, completions[:1])]
    for completion in completions[1:]:
        if lm.packs and rows[-1].size + len(completion) <= lm.max_tokens:
            rows[-1].completions.append(completion)
        else:
            rows.append(_Row(prompt, [completion]))
    return rows


def _batches(rows: list[_Row]) -> list[list[int]]:
    """Indices of rows of like size, so that little is padding."""
    batches: list[list[int]] = []
    for i in sorted(range(len(rows)), key=lambda i: rows[i].size):
        if not batches or (len(batches[-1]) + 1) * rows[i].size > BATCH_TOKENS:
            batches.append([])
        batches[-1].append(i)
    return batches


def _forward(lm: LanguageModel, rows: list[_Row]) -> list[Tensor]:
    tokens, positions, owners, targets = map(
        _pad, zip(*(_lay_out(lm, row) for row in rows), strict=True), (0, 0, _PADDING, 0)
    )
    packed = any(len(row.completions) > 1 for row in rows)
    mask = _packed_mask(owners) if packed else (owners != _PADDING).long()
    if lm.is_causal:
        # Logits are needed only from the first completion on.
        skip = min(len(row.prompt) for row in rows) - 1
        owners, targets = owners[:, skip:], targets[:, skip:]
        logits = lm.network(
            input_ids=tokens,
            attention_mask=mask,
            logits_to_keep=owners.shape[1],
            use_cache=False,
            **({"position_ids": positions} if packed else {}),
        ).logits[:, -owners.shape[1] :]
    else:
        logits = lm.network(
            input_ids=_pad([row.prompt for row in rows], 0),
            attention_mask=_pad([[1] * len(row.prompt) for row in rows], 0),
            decoder_input_ids=tokens,
            decoder_attention_mask=mask,
            use_cache=False,
        ).logits
    each = logits.log_softmax(-1).gather(-1, targets[..., None]).squeeze(-1)  # [rows, tokens]
    return [
        torch.stack([each[i][owners[i] == k].sum() for k in range(len(row.completions))])
        for i, row in enumerate(rows)
    ]


def _lay_out(lm: LanguageModel, row: _Row) -> tuple[list[int], list[int], list[int], list[int]]:
    """For each input token of a row: its id, position, owner and the id that it should predict."""
    if lm.is_causal:
        *shared, first = row.prompt
    else:
        shared, first = [], lm.network.config.decoder_start_token_id
    tokens, positions = list(shared), list(range(len(shared)))
    owners, targets = [_PROMPT] * len(shared), [0] * len(shared)
    for k, completion in enumerate(row.completions):
        tokens += [first, *completion[:-1]]
        positions += range(len(shared), len(shared) + len(completion))
        owners += [k] * len(completion)
        targets += completion
    return tokens, positions, owners, targets


def _pad(rows: Sequence[list[int]], value: int) -> Tensor:
    return pad_sequence([torch.tensor(row) for row in rows], batch_first=True, padding_value=value)


def _packed_mask(owners: Tensor) -> Tensor:
    """[rows, 1, queries, keys], additive: a token sees the prompt and its own completion so far."""
    keys = owners[:, None, :]
    visible = ((keys == owners[:, :, None]) | (keys == _PROMPT)).tril()
    return torch.where(visible, 0.0, torch.finfo(torch.float32).min)[:, None]


@torch.no_grad()
def packing_is_exact(lm: LanguageModel) -> bool:
    """Some architectures take positions from the place in the row, or refuse a custom mask."""
    window = getattr(lm.network.config, "sliding_window", None)
    if window and window < lm.max_tokens:
        return False
    prompt, completions = lm.encode("go to", ["the red ball", "a key", "the door"])
    apart = torch.cat(_forward(lm, [_Row(prompt, [one]) for one in completions]))
    try:
        (together,) = _forward(lm, [_Row(prompt, completions)])
    except (RuntimeError, TypeError, ValueError):
        return False
    return torch.allclose(together, apart, atol=1e-3, rtol=0)
