"""DPO with LoRA on a default round's pairs, against TRL's DPOTrainer.

Both get the same first weights, optimiser and batches, so every step's loss must agree. The time
covers tokenising, the reference's log-probabilities and the steps.
"""

import random
import tempfile
from collections.abc import Sequence
from typing import Any

from peers.defaults import default_job
from peers.race import Done, Work
from tandem.datasets.records import Preference

MODEL = "distilbert/distilgpt2"
PROMPTS, EPOCHS = 8, 2
SETTINGS, RANK = default_job().params.train_teacher, default_job().params.teacher.lora_rank
STEPS = EPOCHS * PROMPTS // SETTINGS.batch_prompts
LEARNING_RATE = 2e-4


def some_of(pairs: Sequence[Preference]) -> list[Preference]:
    """All pairs of a few prompts, which are picked at random."""
    prompts = random.Random(0).sample(sorted({pair.prompt for pair in pairs}), PROMPTS)
    return [pair for prompt in prompts for pair in pairs if pair.prompt == prompt]


def tandem(pairs: Sequence[Preference]) -> Work:
    from tandem.lm.finetune import train_dpo
    from tandem.lm.model import load
    from tandem.lm.tuner import Tuner

    tuner = Tuner(load(MODEL), RANK, LEARNING_RATE, None, seed=0)
    plain: dict[str, Any] = dict(beta=SETTINGS.beta, choice_weight=0, likelihood_weight=0, seed=0)

    def work() -> Done:
        size = SETTINGS.batch_prompts
        curve = train_dpo(tuner, pairs, steps=STEPS, batch_prompts=size, **plain)
        return Done(EPOCHS * len(pairs), [row["dpo_loss"] for row in curve])

    return work


def trl(pairs: Sequence[Preference], bf16: bool) -> Work:
    """Without checkpointing and with the reference computed once, which is its fastest."""
    import datasets
    import torch
    import transformers
    from trl.trainer.dpo_config import DPOConfig
    from trl.trainer.dpo_trainer import DPOTrainer

    from tandem.learning.optimizer import resume_adam
    from tandem.lm.adapter import ensure_adapter
    from tandem.lm.finetune import plan, schedule
    from tandem.lm.model import LanguageModel

    network = transformers.AutoModelForCausalLM.from_pretrained(MODEL)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    ensure_adapter(lm := LanguageModel.of(network, tokenizer, 512), RANK, seed=0)
    optimizer = resume_adam(lm.network, LEARNING_RATE, None)
    rows = [
        dict(
            prompt=tokenizer.bos_token + x.prompt, chosen=f" {x.chosen}", rejected=f" {x.rejected}"
        )
        for x in pairs
    ]
    prompts = list(dict.fromkeys(pair.prompt for pair in pairs))
    batches = [
        [i for i, pair in enumerate(pairs) if prompts.index(pair.prompt) in batch]
        for batch in plan(PROMPTS, STEPS, SETTINGS.batch_prompts, seed=0)
    ]

    class SameBatches(DPOTrainer):
        def get_train_dataloader(self) -> Any:
            data: Any = self.train_dataset
            return torch.utils.data.DataLoader(
                data, batch_sampler=batches, collate_fn=self.data_collator
            )

    def work() -> Done:
        with tempfile.TemporaryDirectory() as scratch:
            config = DPOConfig(
                scratch,
                beta=SETTINGS.beta,
                max_steps=STEPS,
                per_device_train_batch_size=max(map(len, batches)),
                use_cpu=True,
                bf16=bf16,
                activation_checkpointing=False,
                precompute_ref_log_probs=True,
                logging_steps=1,
                save_strategy="no",
                report_to="none",
                disable_tqdm=True,
            )
            trainer = SameBatches(
                lm.network,
                args=config,
                train_dataset=datasets.Dataset.from_list(rows),
                processing_class=tokenizer,
                optimizers=(optimizer, schedule(optimizer, STEPS)),
            )
            trainer.remove_callback(transformers.PrinterCallback)
            trainer.train()
        losses = [row["loss"] for row in trainer.state.log_history if "loss" in row]
        return Done(EPOCHS * len(pairs), losses)

    datasets.disable_progress_bars()
    return work
