"""Shares a step's gradient among processes, one for each device.

The stage's own process leads. For each step it sends the others its adapter's weights and the
parts of the batch, and all add up their gradients. Only the leader has an optimiser.
"""

import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from datetime import timedelta
from functools import partial
from pathlib import Path
from subprocess import PIPE
from typing import Any

import torch
import torch.distributed as group
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from tandem import machine, runtime
from tandem.errors import Failure, explain
from tandem.lm import integers
from tandem.lm.adapter import save_adapter
from tandem.lm.hub import folder_of
from tandem.lm.model import LanguageModel, load
from tandem.processes import child_process, module_command

Figures = dict[str, float]
# What a part of a batch adds to each figure. `total` is the loss. It is sent to other processes,
# so it must be a module's function, or a `partial` of one.
Share = Callable[[LanguageModel, Any], dict[str, Tensor]]
Backward = Callable[[Share, Sequence[Any]], Figures]


def backward(lm: LanguageModel, share: Share, parts: Sequence[Any]) -> Figures:
    """In this process alone. One part's activations are freed before the next one runs."""
    sums: Figures = {}
    for part in parts:
        with integers.quick_floats() if lm.int8 else nullcontext():
            figures = share(lm, part)
            torch.autograd.backward(figures["loss"])
        sums = {name: sums.get(name, 0.0) + x.item() for name, x in figures.items()}
    return sums


@contextmanager
def lead(lm: LanguageModel, processes: int) -> Iterator[Backward]:
    kind = machine.find(lm.device.type, processes)
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        save_adapter(lm, Path(folder))
        model, followers = str(folder_of(lm.name) or lm.name), []
        threads = machine.thread_settings(torch.get_num_threads())
        for rank in range(1, processes):
            order = json.dumps([folder, kind, rank, processes, model, lm.max_tokens])
            start = child_process(module_command(__name__, order), threads, stdout=PIPE)
            followers.append(stack.enter_context(start))
        if not all(follower.stdout and follower.stdout.readline() for follower in followers):
            raise Failure("One of the training's processes could not load the model.")
        _join(folder, kind, 0, processes)
        try:
            yield partial(_lead_step, lm)
            _announce(None, None)
        except BaseException:
            stack.close()  # or the followers would each complain of their leader
            raise
        finally:
            group.destroy_process_group()


def _lead_step(lm: LanguageModel, share: Share, parts: Sequence[Any]) -> Figures:
    try:
        return _step(lm, *_announce(share, list(parts)))
    except RuntimeError as error:
        raise Failure(f"One of the training's processes failed. {explain(error)}") from error


def _step(lm: LanguageModel, share: Share, parts: Sequence[Any]) -> Figures:
    weights = [weight for weight in lm.network.parameters() if weight.requires_grad]
    sizes, processes = [weight.numel() for weight in weights], group.get_world_size()
    group.broadcast(latest := parameters_to_vector(weights).detach(), 0)
    for weight, values in zip(weights, latest.split(sizes), strict=True):
        weight.data.copy_(values.view_as(weight))
        weight.grad = torch.zeros_like(weight)

    own = backward(lm, share, parts[group.get_rank() :: processes])
    gradients: Any = [weight.grad for weight in weights]
    group.all_reduce(total := parameters_to_vector(gradients))
    for gradient, values in zip(gradients, total.split(sizes), strict=True):
        gradient.copy_(values.view_as(gradient))
    group.all_gather_object(each := [own] * processes, own)
    return {name: sum(figures.get(name, 0.0) for figures in each) for name in own}


def _announce(*values: Any) -> list[Any]:
    """The leader's values, in every process."""
    group.broadcast_object_list(told := list(values), 0)
    return told


def _join(folder: str, kind: str, rank: int, processes: int) -> None:
    """They meet in a file, since torch's own meeting place listens on every interface."""
    for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        os.environ[name] = "lo0" if sys.platform == "darwin" else "lo"
    meeting = Path(folder, "meeting").as_uri()
    patience = timedelta(days=1)  # the leader may collect episodes between two steps
    group.init_process_group(
        "gloo" if kind == "cpu" else "nccl", meeting, patience, processes, rank
    )


def _follow(folder: str, kind: str, rank: int, processes: int, name: str, max_tokens: int) -> None:
    if kind == "cuda":
        torch.cuda.set_device(rank)
    with runtime.using(runtime.Runtime(device=kind)):
        lm = load(name, Path(folder), max_tokens)
    print("loaded", flush=True)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    _join(folder, kind, rank, processes)
    while (order := _announce(None, None))[0]:
        _step(lm, *order)
    group.destroy_process_group()


if __name__ == "__main__":
    _follow(*json.loads(sys.argv[1]))
