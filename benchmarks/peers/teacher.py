"""The default teacher's corrections, against one batch of transformers' `generate`.

Each question has the notes and some solved cases. In a round, `TOGETHER` questions are shown the
same ones. Both sides load the model for each run, so that only one holds it at a time.
"""

import random
from itertools import count
from typing import Any

from tutor_tasks import EXAMPLES, NOTES, SYSTEM

from peers.questions import QUESTIONS, TOKENS, messages
from peers.race import Done, Work
from tandem.datasets.conversation import Prompt, with_system
from tandem.recipes.tutor.prompts import Solved, briefed

MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
_SOLVED = [Solved(*pair) for pair in EXAMPLES.items()]


def asked(together: int) -> list[Prompt]:
    """Another order stands for other cases."""
    shown = (random.Random(n // together).sample(_SOLVED, len(_SOLVED)) for n in count())
    return [briefed(with_system(x, SYSTEM), NOTES, next(shown)) for x in QUESTIONS]


def tandem(prompts: list[Prompt]) -> Work:
    from tandem.lm.model import load_frozen
    from tandem.lm.sampling import Request, sample

    lm = load_frozen(MODEL, None, 3072, int8=True)
    return lambda: Done(len(sample(lm, list(map(Request, prompts)), TOKENS)))


def generate(prompts: list[Prompt]) -> Work:
    """In bfloat16 where the CPU has that."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    from tandem.lm.precision import suits_bfloat16

    dtype = torch.bfloat16 if suits_bfloat16(MODEL) else torch.float32
    network: Any = AutoModelForCausalLM.from_pretrained(MODEL, dtype=dtype)
    tokenizer: Any = AutoTokenizer.from_pretrained(MODEL, padding_side="left")

    @torch.inference_mode()
    def work() -> Done:
        inputs = tokenizer.apply_chat_template(
            list(map(messages, prompts)),
            add_generation_prompt=True,
            padding=True,
            return_tensors="pt",
        )
        return Done(len(network.generate(**inputs, max_new_tokens=TOKENS)))

    return work
