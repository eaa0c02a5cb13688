"""PPO on fresh episodes."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from tandem.learning.gae import gae
from tandem.learning.optimizer import descend
from tandem.learning.ppo import clipped_loss
from tandem.progress import Ticker, plot
from tandem.recipes.subgoals.curriculum import Course
from tandem.recipes.subgoals.episodes import shards
from tandem.recipes.subgoals.novelty import Novelty
from tandem.recipes.subgoals.params import TrainStudent
from tandem.recipes.subgoals.rollout import Step
from tandem.recipes.subgoals.student import Student, Thought

VALUE_WEIGHT = 0.5


def train_ppo(
    student: Student,
    optimizer: torch.optim.Adam,
    course: Course,
    settings: TrainStudent,
    seed: int,
) -> list[dict[str, float]]:
    """Train in place, and return the learning curve.

    To the student each stretch is an episode of its own. If bonuses added up across stretches, it
    would pay to put off the mission and collect more of them.
    """
    generator = torch.Generator().manual_seed(seed)
    curve, done, ticker = list[dict[str, float]](), 0, Ticker(settings.steps, "steps")
    success, kinds, novelty = float("nan"), student.actions, Novelty()
    for _, horizon in shards(settings.steps // settings.envs, settings.horizon):
        episodes_before = len(course.successes)
        steps = [course.step() for _ in range(horizon)]
        batch = Step._make(map(torch.stack, zip(*steps, strict=True)))
        advantages = _advantages(student, batch, settings, novelty).flatten()
        actions, returns = batch.actions.flatten(0, 1), advantages + batch.values.flatten()
        old_log_probs = kinds.log_prob(batch.policy, batch.actions).flatten()
        advantages = (advantages - advantages.mean()) / (advantages.std(correction=0) + 1e-8)

        for _ in range(settings.epochs):
            passes = minibatches(student, batch.inputs, batch.fresh, settings.minibatch, generator)
            for rows, (policy, values, _) in passes:
                taken = kinds.log_prob(policy, actions[rows])
                policy_loss = clipped_loss(
                    taken, old_log_probs[rows], advantages[rows], settings.clip
                )
                value_loss = (values - returns[rows]).square().mean()
                spread = kinds.entropy(policy)
                loss = policy_loss + VALUE_WEIGHT * value_loss - settings.entropy_weight * spread
                descend(optimizer, loss, max_norm=0.5)

        done += len(actions)
        if ended := list(islice(course.successes.values(), episodes_before, None)):
            success = float(np.mean(ended))
        stretches = int((batch.terminated | batch.truncated).sum())
        plot(
            curve,
            {
                "step": done,
                "reward": success,
                "subgoals_met": int(batch.met.sum()) / max(stretches, 1),
                "value_loss": value_loss.item(),
                "entropy": spread.item(),
            },
        )
        ticker.tick(done, f"success {success:.2f}")
    return curve


def minibatches(
    student: Student, inputs: Tensor, fresh: Tensor, size: int, generator: torch.Generator
) -> Iterator[tuple[Tensor, Thought]]:
    """One pass over [time, envs] steps: each minibatch's flat indices, and the student's thoughts.

    A student with a memory gets each environment's steps together and in order.
    """
    steps, envs = fresh.shape
    if not student.units:
        flat = inputs.flatten(0, 1)
        for rows in torch.randperm(steps * envs, generator=generator).split(size):
            yield rows, student(flat.index_select(0, rows))  # far quicker than flat[rows]
        return
    for some in torch.randperm(envs, generator=generator).split(max(1, size // steps)):
        thought = student.unroll(inputs[:, some], fresh[:, some])
        rows = envs * torch.arange(steps)[:, None] + some
        yield rows.flatten(), Thought._make(part.flatten(0, 1) for part in thought)


@torch.no_grad()
def _advantages(student: Student, batch: Step, settings: TrainStudent, novelty: Novelty) -> Tensor:
    rewards = settings.reward_weight * batch.reward + settings.subgoal_bonus * batch.met
    if settings.novelty_bonus:
        seen = batch.next_inputs[..., : -4 * student.units or None]  # less its float32 memory
        rewards += settings.novelty_bonus * novelty.of(seen, batch.fresh)
    # Where a stretch goes on, the next step has valued what this one led to.
    next_values, unseen = batch.values.roll(-1, 0), batch.truncated.clone()
    unseen[-1] = True
    next_values[unseen] = student(batch.next_inputs[unseen]).value
    return gae(
        rewards,
        batch.values,
        next_values,
        terminated=batch.terminated,
        truncated=batch.truncated,
        gamma=settings.gamma,
        lam=settings.gae_lambda,
    )
