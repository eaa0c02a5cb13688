"""The terms of PPO's objective (arXiv 1707.06347)."""

import torch
from torch import Tensor


def clipped_loss(
    log_probs: Tensor, old_log_probs: Tensor, advantages: Tensor, clip: float
) -> Tensor:
    """The clipped policy loss, averaged over [samples]."""
    ratio = (log_probs - old_log_probs).exp()
    return -torch.minimum(ratio * advantages, ratio.clamp(1 - clip, 1 + clip) * advantages).mean()


def entropy(log_probs: Tensor) -> Tensor:
    """The mean entropy of distributions given as [samples, choices]."""
    return -(log_probs.exp() * log_probs).sum(-1).mean()


def kl(log_probs: Tensor, other: Tensor) -> Tensor:
    """The mean KL(first || other) of distributions given as [samples, choices]."""
    return (log_probs.exp() * (log_probs - other)).sum(-1).mean()
