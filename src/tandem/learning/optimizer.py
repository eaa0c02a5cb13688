"""Adam whose state passes from round to round as safetensors."""

from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

FILE = "optimizer.safetensors"


def resume_adam(
    model: torch.nn.Module, learning_rate: float, folder: Path | None
) -> torch.optim.Adam:
    """Adam over the model's trainable weights, with the state in `folder` if there is one."""
    weights = [(name, w) for name, w in model.named_parameters() if w.requires_grad]
    optimizer = torch.optim.Adam(weights, lr=learning_rate, eps=1e-6, fused=True)
    if folder and (folder / FILE).exists():
        by_name = dict(weights)
        for key, tensor in load_file(folder / FILE).items():
            name, _, slot = key.rpartition(".")
            optimizer.state[by_name[name]][slot] = tensor.to(by_name[name].device, copy=True)
    return optimizer


def save_adam(optimizer: torch.optim.Adam, folder: Path) -> None:
    (group,) = optimizer.param_groups
    state = {
        f"{name}.{slot}": tensor
        for name, weight in zip(group["param_names"], group["params"], strict=True)
        for slot, tensor in optimizer.state[weight].items()
    }
    save_file(state, folder / FILE)


def descend(optimizer: torch.optim.Adam, loss: torch.Tensor, max_norm: float) -> None:
    """One step of `resume_adam`'s optimizer down the loss, with the gradient's norm clipped."""
    weights = optimizer.param_groups[0]["params"]
    gradients = torch.autograd.grad(loss, weights, materialize_grads=True)
    for weight, gradient in zip(weights, gradients, strict=True):
        weight.grad = gradient.contiguous()
    every = torch.cat([gradient.flatten() for gradient in gradients])
    excess = (every.dot(every).sqrt() / max_norm).clamp(min=1)
    # The fused step divides by this as it goes, which is how GradScaler works too.
    optimizer.grad_scale = excess  # type: ignore[attr-defined]
    optimizer.step()
