"""PPO on fresh episodes, with imitation of the stretches that the teacher endorsed."""

from collections.abc import Sequence
from itertools import islice

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from tandem.learning.gae import gae
from tandem.learning.optimizer import descend
from tandem.learning.ppo import clipped_loss, entropy
from tandem.progress import Ticker
from tandem.recipes.subgoals.episodes import shards
from tandem.recipes.subgoals.lesson import Lesson, Step
from tandem.recipes.subgoals.params import TrainStudent
from tandem.recipes.subgoals.records import Stretch
from tandem.recipes.subgoals.student import Student, encode, features

VALUE_WEIGHT = 0.5
IMITATION_BATCH = 64


def train_ppo(
    student: Student,
    optimizer: torch.optim.Adam,
    lesson: Lesson,
    endorsed: Sequence[Stretch],
    settings: TrainStudent,
    seed: int,
) -> list[dict[str, float]]:
    """Train in place, and return the learning curve.

    To the student each stretch is an episode of its own. If bonuses added up across stretches, it
    would pay to put off the mission and collect more of them.
    """
    generator = torch.Generator().manual_seed(seed)
    shown = _demonstrations(endorsed) if endorsed and settings.imitation_weight else None
    curve, done, ticker = [], 0, Ticker(settings.steps, "steps")
    success = float("nan")
    for _, horizon in shards(settings.steps // settings.envs, settings.horizon):
        episodes_before = len(lesson.successes)
        steps = [lesson.step() for _ in range(horizon)]
        batch = Step._make(map(torch.stack, zip(*steps, strict=True)))
        advantages = _advantages(student, batch, settings).flatten()
        inputs, actions = batch.inputs.flatten(0, 1), batch.actions.flatten()
        old_log_probs, returns = batch.log_probs.flatten(), advantages + batch.values.flatten()
        advantages = (advantages - advantages.mean()) / (advantages.std(correction=0) + 1e-8)

        # The endorsed stretches are the parent's, which the student outgrows during the round.
        imitation_weight = settings.imitation_weight * (1 - done / settings.steps)
        for _ in range(settings.epochs):
            for rows in torch.randperm(len(inputs), generator=generator).split(settings.minibatch):
                log_probs, values = student(inputs[rows])
                taken = log_probs.gather(1, actions[rows, None]).squeeze(1)
                policy_loss = clipped_loss(
                    taken, old_log_probs[rows], advantages[rows], settings.clip
                )
                value_loss = (values - returns[rows]).square().mean()
                spread = entropy(log_probs)
                loss = policy_loss + VALUE_WEIGHT * value_loss - settings.entropy_weight * spread
                if shown is not None:
                    some = torch.randint(len(shown[0]), (IMITATION_BATCH,), generator=generator)
                    seen, did = (part[some] for part in shown)
                    loss = loss + imitation_weight * F.nll_loss(student(seen)[0], did)
                descend(optimizer, loss, max_norm=0.5)

        done += len(inputs)
        if ended := list(islice(lesson.successes.values(), episodes_before, None)):
            success = float(np.mean(ended))
        stretches = int((batch.terminated | batch.truncated).sum())
        curve.append(
            {
                "step": done,
                "reward": success,
                "subgoals_met": int(batch.met.sum()) / max(stretches, 1),
                "value_loss": value_loss.item(),
                "entropy": spread.item(),
            }
        )
        ticker.tick(done, f"success {success:.2f}")
    return curve


@torch.no_grad()
def _advantages(student: Student, batch: Step, settings: TrainStudent) -> Tensor:
    rewards = batch.reward + settings.subgoal_bonus * batch.met
    return gae(
        rewards,
        batch.values,
        next_values=student(batch.next_inputs)[1],
        terminated=batch.terminated,
        truncated=batch.truncated,
        gamma=settings.gamma,
        lam=settings.gae_lambda,
    )


def _demonstrations(stretches: Sequence[Stretch]) -> tuple[Tensor, Tensor]:
    """What the student saw at each step of the stretches, and what it did."""
    inputs = [
        features(
            stretch.view_array()[:-1],
            np.tile(encode(stretch.instruction), (len(stretch.actions), 1)),
            np.array([stretch.action_before, *stretch.actions[:-1]]),
        )
        for stretch in stretches
    ]
    return torch.cat(inputs), torch.tensor([a for s in stretches for a in s.actions])
