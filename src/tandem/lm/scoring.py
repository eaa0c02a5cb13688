"""The log-probabilities of completions, as sums or token by token. Keeps gradients.

What they have in common is run once. They share one row as a tree, which forks where they begin to
differ, and a mask lets each token see only the path to it.
"""

import inspect
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tandem import runtime
from tandem.datasets.conversation import Prompt
from tandem.lm.batching import BATCH_TOKENS, batches, pad
from tandem.lm.framing import Framing
from tandem.lm.model import LanguageModel
from tandem.lm.tree import Tokens, Tree, additive, grow, is_worth_sharing, shared_start

# A short trial cannot show what a window does to a long row, nor a faint leak through a state.
_WINDOWS = ("sliding_window", "window_size", "attention_chunk_size")
_MASKED_LAYERS = {"full_attention", "sliding_attention", "chunked_attention"}


class Question(NamedTuple):
    prompt: Prompt
    completions: tuple[str, ...]
    ends: bool = True  # whether the text must end after a completion
    verbatim: bool = False  # whether a completion brings its own first space

    def rows(self, lm: Framing) -> list[Tokens]:
        prompt, completions = lm.encode(self.prompt, list(self.completions), self.verbatim)
        return [Tokens(prompt, ids if self.ends else ids[:-1]) for ids in completions]


class Reading(NamedTuple):
    """At each token of one completion, from the tokens before it. Only `chosen` has gradients."""

    chosen: Tensor  # [tokens] of the completion's own log-probabilities
    states: Tensor  # [tokens, width], of the last layer
    table: Tensor  # the whole pass's `choices`
    nodes: list[int]

    @property
    def choices(self) -> Tensor:
        """[tokens, vocabulary] of log-probabilities, on the model's device."""
        return self.table[self.nodes]


class _Pass(NamedTuple):
    """A node is counted here only if it predicts a completion's token."""

    choices: Tensor  # [nodes, vocabulary]
    states: Tensor  # [nodes, width], or empty
    nodes: list[list[int]]  # each completion's
    chosen: Tensor  # [completions, longest], padded with 0


def log_probs(lm: LanguageModel, questions: Sequence[Question]) -> list[Tensor]:
    """For each question, [completions] of log-probabilities summed over tokens."""
    runtime.current().journal.calls += 0 if torch.is_grad_enabled() else len(questions)
    trees = _trees(lm, (row for question in questions for row in question.rows(lm)))
    scores: dict[int, Tensor] = {}
    for batch in batches([tree.size for tree in trees], BATCH_TOKENS):
        sums = _forward(lm, [trees[i] for i in batch]).chosen.sum(1)
        scores.update(zip(batch, sums.split([len(trees[i].paths) for i in batch]), strict=True))
    flat = torch.cat([scores[i] for i in range(len(trees))])
    return list(flat.split([len(question.completions) for question in questions]))


def read(lm: LanguageModel, rows: Sequence[Tokens], temperature: float = 1.0) -> Iterator[Reading]:
    """Lazily, since the `choices` of many rows would fill the memory."""
    trees = _trees(lm, rows)
    for batch in batches([tree.size for tree in trees], BATCH_TOKENS, range(len(trees))):
        found = _forward(lm, [trees[i] for i in batch], temperature, states=True)
        for nodes, chosen in zip(found.nodes, found.chosen, strict=True):
            yield Reading(chosen[: len(nodes)], found.states[nodes], found.choices, nodes)


def own_sizes(lm: LanguageModel, items: Sequence[Sequence[Tokens]]) -> list[int]:
    """The tokens that each item's rows add to a batch, in which a system prompt is run once."""
    if len(_trees(lm, (row for rows in items for row in rows))) == 1:
        return [1] * len(items)  # one tree holds them all, so they stay together and in order
    prompts = [row.prompt for rows in items for row in rows]
    shared = shared_start(prompts)
    is_one_tree = packs(lm) and lm.is_causal and shared + BATCH_TOKENS <= lm.max_tokens
    free = (shared - 1) * (is_one_tree and is_worth_sharing(lm, shared, max(map(len, prompts))))
    return [sum(tree.size - free for tree in _trees(lm, rows)) for rows in items]


def packs(lm: LanguageModel) -> bool:
    if lm.packs is None:
        lm.packs = packing_is_exact(lm)
    return lm.packs


def widest_row(lm: LanguageModel) -> int:
    """That no window or table of positions cuts."""
    config = lm.config.get_text_config(decoder=True)
    limits = (getattr(config, key, None) or 0 for key in (*_WINDOWS, "max_position_embeddings"))
    return min((limit for limit in limits if limit > 0), default=lm.max_tokens)


def _trees(lm: LanguageModel, rows: Iterable[Tokens]) -> list[Tree]:
    return grow(lm, rows) if packs(lm) else [Tree(lm, [row]) for row in rows]


def _forward(
    lm: LanguageModel, trees: list[Tree], temperature: float = 1.0, states: bool = False
) -> _Pass:
    width = max(len(tree.tokens) for tree in trees)
    paths = [
        [(i * width + node, token) for node, token in path]
        for i, tree in enumerate(trees)
        for path in tree.paths
    ]
    wanted = sorted({place for path in paths for place, _ in path}) or [0]
    logits, hidden = _run(lm, trees, torch.tensor(wanted).to(lm.device), states)
    node_at, known = {place: node for node, place in enumerate(wanted)}, logits.shape[1]
    places, real = pad([node_at[place] * known + token for place, token in x] for x in paths)
    pick: Any = _Picked.apply
    picked, choices = pick(
        logits if temperature == 1 else logits / temperature, places.to(lm.device)
    )
    nodes = [[node_at[place] for place, _ in path] for path in paths]
    return _Pass(choices, hidden, nodes, picked.cpu().where(real > 0, 0))


class _Picked(torch.autograd.Function):
    """Log-probabilities at some flat places, then all. Autograd would need two more such tables."""

    @staticmethod
    def forward(context: Any, logits: Tensor, places: Tensor) -> tuple[Tensor, Tensor]:
        context.save_for_backward(choices := logits.log_softmax(-1), places)
        context.mark_non_differentiable(choices)
        context.set_materialize_grads(False)
        return choices.flatten()[places], choices

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Any:
        (choices, places), slope = context.saved_tensors, gradients[0].flatten()
        sums = slope.new_zeros(len(choices)).index_add_(
            0, places.flatten() // choices.shape[1], slope
        )
        back = choices.exp().mul_(-sums[:, None])
        return back.view(-1).index_add_(0, places.flatten(), slope).view_as(back), None


def _run(
    lm: LanguageModel, trees: list[Tree], wanted: Tensor, states: bool
) -> tuple[Tensor, Tensor]:
    """The logits and the last states at some places. No other place reaches the head."""
    (tokens, mask), depths = pad(x.tokens for x in trees), pad(x.depths for x in trees)[0]
    if forked := any(len(tree.paths) > 1 for tree in trees):
        visible = np.stack([tree.visible(tokens.shape[1]) for tree in trees])
        mask = additive(torch.from_numpy(visible), lm.dtype)

    def select(hidden: Tensor) -> Tensor:
        return hidden.flatten(0, 1).index_select(0, wanted)

    with ExitStack() as hooks:
        head = lm.network.get_output_embeddings()
        hooks.enter_context(head.register_forward_pre_hook(lambda _, x: select(x[0])[None]))
        inputs: dict[str, Any] = {"use_cache": False, "output_hidden_states": states}
        if lm.is_causal:
            inputs |= {"input_ids": tokens, "attention_mask": mask}
            inputs |= {"position_ids": depths} if forked else {}
        else:
            inputs["input_ids"], inputs["attention_mask"] = pad(tree.prompt for tree in trees)
            inputs |= {"decoder_input_ids": tokens, "decoder_attention_mask": mask}
            if forked:
                hooks.enter_context(_t5_positions(lm, depths.to(lm.device)))
        output = lm.run(**inputs)
    layers = output.hidden_states if lm.is_causal else output.decoder_hidden_states
    last = select(layers[-1].detach()).float().cpu() if states else torch.empty(0)
    return output.logits[0].float(), last


@contextmanager
def _t5_positions(lm: LanguageModel, depths: Tensor) -> Iterator[None]:
    """T5 takes no positions. But its first block takes their bias, and hands that on."""
    block, deepest = lm.network.get_decoder().block[0], int(depths.max()) + 1
    by_depth = block.layer[0].SelfAttention.compute_bias(deepest, deepest)[0]
    bias = by_depth[:, depths[:, :, None], depths[:, None, :]].transpose(0, 1)
    with block.register_forward_pre_hook(lambda _, given: (*given[:2], bias, *given[3:])):
        yield


@torch.no_grad()
def packing_is_exact(lm: LanguageModel) -> bool:
    """Some architectures take positions from the place in the row, or refuse a custom mask."""
    config = lm.config.get_text_config(decoder=True)
    if widest_row(lm) < lm.max_tokens:
        return False
    if set(getattr(config, "layer_types", None) or ()) - _MASKED_LAYERS:
        return False
    if lm.int8:  # its architecture is known to, and rounding could fail the trial below
        return True
    bare = getattr(lm.network, "get_base_model", lambda: lm.network)()
    if lm.is_causal and "position_ids" not in inspect.signature(bare.forward).parameters:
        return False
    rows = Question("go to", ("the red ball", "a key", "the blue door")).rows(lm)
    try:
        together = _forward(lm, [Tree(lm, rows)]).chosen.sum(1)
    except (AttributeError, RuntimeError, TypeError, ValueError):
        return False
    apart = _forward(lm, [Tree(lm, [row]) for row in rows]).chosen.sum(1)
    return torch.allclose(together, apart, atol=1e-3 if lm.dtype == torch.float32 else 1, rtol=0)
