"""Generalised advantage estimation (arXiv 1506.02438)."""

import torch
from torch import Tensor


def gae(
    rewards: Tensor,
    values: Tensor,
    next_values: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    gamma: float,
    lam: float,
) -> Tensor:
    """Advantages. All tensors are [time, batch].

    `next_values[t]` is the value of the state that step t led to, before any reset. A true ending
    (`terminated`) is worth nothing more; a time-out (`truncated`) keeps that value. Neither lets
    later steps, which belong to another episode, flow back.
    """
    deltas = rewards + gamma * next_values * ~terminated - values
    carry = gamma * lam * ~(terminated | truncated)
    advantages = torch.empty_like(deltas)
    later = torch.zeros_like(deltas[0])
    for t in reversed(range(len(deltas))):
        later = advantages[t] = deltas[t] + carry[t] * later
    return advantages
