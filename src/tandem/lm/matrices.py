"""Multiplies by a fixed matrix in 8-bit integers, at three times the speed of float32.

A few channels of a language model are far larger than the rest, and would leave those no digits.
So both factors are first turned by a Hadamard matrix, which spreads them out (arXiv 2404.00456).
It takes the operators of torch's compiler.
"""

import math
from functools import cache

import torch
from scipy.linalg import hadamard
from torch import Tensor

from tandem import machine

_BLOCK = 64  # channels that are turned together, if they divide into such blocks
_ROWS = 64  # of a matrix that are rounded at once, and stay in the CPU's cache
_MIDDLE = torch.tensor(128.5)  # of a byte, and the half by which cutting off rounds
_FEW_BLOCKS = 512  # below which oneDNN takes longer to start than MKL to finish


class Matrix:
    """Of layers that have one input. Each may have two factors, whose product its weights gain."""

    @torch.no_grad()
    def __init__(self, *layers: tuple[Tensor, tuple[Tensor, Tensor] | None]) -> None:
        # Without VNNI, sums of two products are kept in 16 bits, which leaves a weight only 7.
        top, self._sizes = 127 if machine.has_vnni() else 63, [len(x) for x, _ in layers]
        digits, scales = [], []
        for weight, gain in layers:
            for part in (slice(first, first + _ROWS) for first in range(0, len(weight), _ROWS)):
                rows = weight[part].float()
                turned, largest = _turned(rows.addmm(gain[0][part], gain[1]) if gain else rows)
                digits.append(turned.mul_(top / largest).round_().char())
                scales.append(largest[:, 0] / top / 127)
        packed = torch.ops.onednn.qlinear_prepack(torch.cat(digits), None)
        self._given = packed, torch.cat(scales), torch.zeros(sum(self._sizes), dtype=torch.long)
        self._inputs: Tensor | None = None
        self._products: dict[int, Tensor] = {}

    def __call__(self, inputs: Tensor, place: int = 0) -> Tensor:
        """[rows, outputs] of one layer. The others' wait for their turn."""
        if inputs is not self._inputs or place not in self._products:
            turned, largest = _turned(inputs)
            digits = torch.add(_MIDDLE, turned.div_(largest), alpha=127, out=turned).short().byte()
            product = torch.ops.onednn.qlinear_pointwise.default(
                digits, 1.0, 128, *self._given, None, 1.0, 0, torch.float32, "none", [], ""
            )
            # To autograd these are no views, so one may be changed after another was saved.
            parts = product.mul_(largest).unsafe_split_with_sizes(self._sizes, 1)
            self._products = dict(enumerate(parts))
        own = self._products.pop(place)
        self._inputs = inputs if self._products else None
        return own


def _turned(rows: Tensor) -> tuple[Tensor, Tensor]:
    """With the size of each row's largest number."""
    blocks = rows.reshape(-1, size := math.gcd(width := rows.shape[-1], _BLOCK))
    if blocks.shape[0] < _FEW_BLOCKS:
        turned = blocks.mm(_turn(size))
    else:
        turned = torch.ops.mkldnn._linear_pointwise(blocks, _turn(size), None, "none", [], "")
    turned = turned.view(-1, width)
    return turned, turned.abs().amax(1, True).clamp_min_(1e-30)


@cache
def _turn(size: int) -> Tensor:
    return torch.tensor(hadamard(size) / size**0.5, dtype=torch.float32)
