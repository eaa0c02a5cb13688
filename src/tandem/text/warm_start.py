"""Supervised adapters for round 0."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from tandem.lm.adapter import save_adapter
from tandem.lm.finetune import imitate
from tandem.lm.model import load
from tandem.lm.scoring import Question
from tandem.lm.tuner import Tuner
from tandem.params import Imitation
from tandem.progress import say
from tandem.text.params import TextModel
from tandem.text.swaps import Swaps


def teach(
    model: TextModel,
    examples: Sequence[Question],
    settings: Imitation,
    seed: int,
    out: Path,
    tools: str = "",
    warm_up: float = 0,
    swaps: bool = False,
) -> int:
    """`out` is named after the model's role. Returns how many examples were too long for it.

    The examples teach it the `tools`, so it is shown those only if its template has a format.
    """
    if not (model.trains and examples):
        return 0
    lm = load(model.model, None, model.max_tokens, model.int8)
    lm.known_tools = "" if lm.has_call_format else tools
    fitting = [x for x in examples if lm.holds(x.prompt, x.completions, x.verbatim)]
    say(f"    Warm start of the {out.name}: {len(fitting):,} of {len(examples):,} examples fit")
    if fitting:
        tuner = Tuner(lm, model.lora_rank, settings.learning_rate, None, seed)
        steps, size = settings.steps, settings.batch_prompts
        vary = partial(Swaps(fitting if swaps else [], seed).vary, lm)
        imitate(
            tuner, fitting, steps=steps, batch_prompts=size, seed=seed, warm_up=warm_up, vary=vary
        )
        save_adapter(lm, out)
    return len(examples) - len(fitting)
