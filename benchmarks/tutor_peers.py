"""TRL's trainers on the tutor's tasks, with its student, adapter and reward, on one core.

They also train on the gate's cases, and are charged only their own CPU time. Of two learning rates,
the one with the better test score is reported.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from arms import Run
from datasets import Dataset
from peers.questions import messages
from transformers import TrainerCallback
from trl.trainer.grpo_config import GRPOConfig
from trl.trainer.grpo_trainer import GRPOTrainer
from trl.trainer.sft_config import SFTConfig
from trl.trainer.sft_trainer import SFTTrainer

from tandem.datasets.prompts import read_prompts
from tandem.datasets.records import read_json, write_json
from tandem.lm.adapter import ensure_adapter, save_adapter
from tandem.lm.model import LanguageModel, load
from tandem.lm.precision import suits_bfloat16
from tandem.recipes.interface import Job
from tandem.recipes.tutor.answering import answers
from tandem.recipes.tutor.records import Attempt
from tandem.recipes.tutor.task import Course
from tandem.text.checkers import right_answer

MARKS, EPOCHS = 4, 10
_QUIET: dict[str, Any] = {"report_to": "none", "save_strategy": "no", "disable_tqdm": True}
_ON_A_CPU: dict[str, Any] = {"use_cpu": True, "gradient_checkpointing": False}


class Point(NamedTuple):
    minutes: float
    scores: Sequence[float]


def grpo(course: Course, lm: LanguageModel, **settings: Any) -> Any:
    """From the same warm start on the five queries."""
    prompts = [x.prompt for split in ("training", "gate") for x in course.cases.whole(split)]

    def reward(completions: Any, case: list[int], **_: Any) -> list[float | None]:
        texts = (completion[0]["content"].strip() for completion in completions)
        given = [Attempt(prompts[i], text, False) for i, text in zip(case, texts, strict=True)]
        return [outcome.reward for outcome in course.reward(given)]

    rows = [{"prompt": messages(prompt), "case": i} for i, prompt in enumerate(prompts)]
    settings |= {"num_generations": 4, "per_device_train_batch_size": 16, "max_steps": 10**6}
    config = GRPOConfig(
        **settings, max_completion_length=course.task.tokens, lr_scheduler_type="constant"
    )
    data = Dataset.from_list(rows)
    return GRPOTrainer(lm.network, reward, config, data, processing_class=lm.tokenizer)


def sft(course: Course, lm: LanguageModel, **settings: Any) -> Any:
    """On all examples. Without the schemas, which never change, a step is five times as fast."""
    assert course.task.examples
    rows = [
        {"prompt": messages(prompt), "completion": [{"role": "assistant", "content": answer}]}
        for prompt, row, _ in read_prompts(course.task.examples, {}, None)
        for answer in [right_answer(row.cells)]
    ]
    config = SFTConfig(**settings, num_train_epochs=EPOCHS, per_device_train_batch_size=8)
    data = Dataset.from_list(rows)
    return SFTTrainer(lm.network, config, train_dataset=data, processing_class=lm.tokenizer)


PEERS = {"geoquery": (grpo, (1e-4, 3e-4)), "snips": (sft, (1e-3, 3e-3))}


class _Marks(TrainerCallback):
    """Keeps the adapter at even shares of the minutes, and stops at the last."""

    def __init__(self, lm: LanguageModel, minutes: float, out: Path) -> None:
        self._lm, self._minutes, self._out, self._started = lm, minutes, out, time.process_time()
        self.kept: dict[Path, float] = {}

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        spent = (time.process_time() - self._started) / 60
        is_last = state.global_step == state.max_steps
        if is_last or spent >= self._minutes * (len(self.kept) + 1) / MARKS:
            (folder := self._out / str(len(self.kept))).mkdir(parents=True, exist_ok=True)
            save_adapter(self._lm, folder)
            self.kept[folder] = spent
            control.should_training_stop |= len(self.kept) == MARKS


def trl_curve(task: str, warm: Run, minutes: float) -> list[Point]:
    """`warm` is the arm `sft`."""
    (trainer, rates), curves = PEERS[task], []
    if trainer is sft:
        overrides = {**warm.overrides, "task.tools": None, "task.warm_start.epochs": 0}
        warm = replace(warm, overrides=overrides)
    list(warm.trial.run(1))
    for rate in rates:
        out = warm.trial.folder / f"trl-{rate}-{minutes}"
        if not (file := out / "curve.json").exists():
            write_json(file, _train(trainer, warm.job("evaluate"), rate, minutes, out))
        curves.append([Point(0, warm.trial.scores(0)), *(Point(*x) for x in read_json(file))])
        print(f"TRL at a learning rate of {rate}: {fmean(curves[-1][-1].scores):.1%}")
    return max(curves, key=lambda points: fmean(points[-1].scores))


def _train(
    trainer: Callable[..., Any], job: Job[Any], rate: float, minutes: float, out: Path
) -> list[Point]:
    course, student, seed = Course(job.params, job.cache), job.params.student, job.params.seed
    ensure_adapter(lm := load(student.model, job.folder("student", None)), student.lora_rank, seed)
    settings = {"output_dir": str(out), "learning_rate": rate, "seed": seed}
    settings["bf16"] = suits_bfloat16(student.model)
    (training := trainer(course, lm, **settings, **_QUIET, **_ON_A_CPU)).add_callback(
        marks := _Marks(lm, minutes, out)
    )
    training.train()
    fixed = course.fixed(job.start_folder)
    return [
        Point(spent, [x.reward or 0.0 for x in answers(job, course, folder, fixed)])
        for folder, spent in marks.kept.items()
    ]
