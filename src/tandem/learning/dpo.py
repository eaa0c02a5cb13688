"""Direct preference optimisation (arXiv 2305.18290)."""

import torch.nn.functional as F
from torch import Tensor


def dpo_loss(log_probs: Tensor, reference: Tensor, beta: float) -> tuple[Tensor, Tensor]:
    """The mean loss and each pair's margin.

    Both tensors are [pairs, 2]: the log-probability of the chosen and of the rejected completion.
    """
    gains = log_probs - reference
    margins = beta * (gains[:, 0] - gains[:, 1])
    return -F.logsigmoid(margins).mean(), margins
