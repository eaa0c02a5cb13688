"""Answers of mixed lengths from a chat model, against one batch of transformers' `generate`.

Only tokens up to an answer's end count. When greedy, both sides write the very same ones.
"""

from functools import cache
from typing import Any

from peers.defaults import CAUSAL
from peers.race import Done, Work

TOKENS = 96
_SUBJECTS = ("cats", "the sea", "bread", "trains", "winter", "chess", "the moon", "coffee")
_ASKS = (
    "Give a title for a book about {}.",
    "Write one sentence about {}.",
    "Ask me a question about {}.",
    "Explain what people like about {}.",
)
PROMPTS = [ask.format(subject) for subject in _SUBJECTS for ask in _ASKS]


def tandem(temperature: float) -> Work:
    from tandem.lm.sampling import Draw, draw_tokens

    lm = _ours()

    def work() -> Done:
        draws = [
            Draw(lm.prompt_ids(prompt, TOKENS), TOKENS, temperature, seed)
            for seed, prompt in enumerate(PROMPTS)
        ]
        lengths = list(map(len, draw_tokens(lm, draws)))
        return Done(sum(lengths), lengths)

    return work


def generate(temperature: float) -> Work:
    import torch

    network, tokenizer = _theirs()
    chats = [[{"role": "user", "content": prompt}] for prompt in PROMPTS]
    hot = {"do_sample": True, "temperature": temperature, "top_k": 0} if temperature else {}

    @torch.inference_mode()
    def work() -> Done:
        torch.manual_seed(0)
        inputs = tokenizer.apply_chat_template(
            chats, add_generation_prompt=True, padding=True, return_tensors="pt"
        )
        whole = network.generate(**inputs, max_new_tokens=TOKENS, **hot)
        rows, end = whole[:, inputs.input_ids.shape[1] :].tolist(), tokenizer.eos_token_id
        lengths = [row.index(end) + 1 if end in row else TOKENS for row in rows]
        return Done(sum(lengths), lengths)

    return work


@cache
def _ours() -> Any:
    from tandem.lm.hub import MAX_TOKENS
    from tandem.lm.model import load_frozen

    return load_frozen(CAUSAL, None, MAX_TOKENS)


@cache
def _theirs() -> Any:
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    network = AutoModelForCausalLM.from_pretrained(CAUSAL, dtype=torch.float32)
    return network, AutoTokenizer.from_pretrained(CAUSAL, padding_side="left")
