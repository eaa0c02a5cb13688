"""A whole step of sampling, reward and update, against TRL's GRPOTrainer.

Both have the same student and adapter. The reward is the length, so that every group is trained on.
"""

import tempfile
from itertools import count

from peers.defaults import CAUSAL
from peers.questions import ANSWERS, PROMPTS, TOKENS, messages
from peers.race import Done, Work

ASKED, RANK, LEARNING_RATE = PROMPTS[::4], 16, 1e-4
_SEEDS = count()  # each run draws anew, so that neither side keeps a lucky set of lengths


def tandem() -> Work:
    from tandem.lm.model import load
    from tandem.lm.sampling import Request, sample
    from tandem.lm.scoring import Question, log_probs
    from tandem.lm.tuner import Tuner
    from tandem.recipes.tutor import datasets, learning
    from tandem.recipes.tutor.params import TrainStudent
    from tandem.recipes.tutor.records import Judged

    tuner = Tuner(load(CAUSAL, None, 2048, int8=True), RANK, LEARNING_RATE, None, seed=0)
    # A first pass back rounds the weights for that direction, which is a part of loading.
    log_probs(tuner.lm, [Question("a", ("b",))])[0].sum().backward()
    sizes = {"steps": 1, "batch_prompts": len(ASKED), "max_repeats": 1}
    settings = TrainStudent(**sizes, learning_rate=LEARNING_RATE, policy_weight=1, clip=0.2)

    def work() -> Done:
        requests = [Request(prompt, 1.0, next(_SEEDS)) for prompt in ASKED * ANSWERS]
        pairs = zip(requests, sample(tuner.lm, requests, TOKENS), strict=True)
        judged = [Judged(x.prompt, y.text, False, len(y.text), "", False) for x, y in pairs]
        learning.train(tuner, [], list(datasets.advantages(judged)), settings, 0)
        return Done(len(requests))

    return work


def trl() -> Work:
    """In bfloat16 where the CPU has that, and without checkpointing, which is its fastest."""
    from datasets import Dataset
    from trl.trainer.grpo_config import GRPOConfig
    from trl.trainer.grpo_trainer import GRPOTrainer

    from tandem.lm.adapter import ensure_adapter
    from tandem.lm.model import load
    from tandem.lm.precision import suits_bfloat16

    def reward(completions: list[list[dict[str, str]]], **_: object) -> list[float | None]:
        return [len(completion[0]["content"]) for completion in completions]

    ensure_adapter(lm := load(CAUSAL), RANK, seed=0)
    scratch = tempfile.TemporaryDirectory()
    config = GRPOConfig(
        scratch.name,
        max_steps=1,
        seed=next(_SEEDS),
        learning_rate=LEARNING_RATE,
        num_generations=ANSWERS,
        per_device_train_batch_size=len(ASKED) * ANSWERS,
        max_completion_length=TOKENS,
        use_cpu=True,
        bf16=suits_bfloat16(CAUSAL),
        activation_checkpointing=False,
        save_strategy="no",
        report_to="none",
    )
    data = Dataset.from_list([{"prompt": messages(prompt)} for prompt in ASKED])
    trainer = GRPOTrainer(lm.network, reward, config, data, processing_class=lm.tokenizer)

    def work() -> Done:
        with scratch:
            trainer.train()
        return Done(len(ASKED) * ANSWERS)

    return work
