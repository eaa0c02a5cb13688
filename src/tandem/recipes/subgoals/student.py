"""The student: a small policy over the grid and the instruction."""

import re
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from tandem.recipes.subgoals.world import ACTIONS, BOX, COLOURS, DOOR, KINDS, THINGS, Array
from tandem.seeds import derive

FILE = "model.safetensors"
WORDS = (
    *("explore", "go", "pick", "open", "drop", "put", "door", "key", "ball", "box", "object"),
    *("then", "after", "and", "left", "right", "front", "behind"),
)
_PHRASE = re.compile(rf"\b(?:({'|'.join(COLOURS)}) )?(door|key|ball|box|object)\b")

# Channels of a cell: empty, wall, open, closed and locked door, key, ball, box; and two that mark
# what the instruction names first and later. Colour reaches the student only through those two.
_CHANNELS = np.zeros((len(KINDS), 3, 8), np.uint8)
for _channel, _cell in enumerate([(1, 0), (2, 0), (4, 0), (4, 1), (4, 2), (5, 0), (6, 0), (7, 0)]):
    _CHANNELS[*_cell, _channel] = 1
_ACTIONS = np.eye(ACTIONS + 1, ACTIONS, dtype=np.uint8)
FEATURES = 49 * 10 + len(WORDS) + ACTIONS
ENCODED = 2 * THINGS + len(WORDS)


@lru_cache(maxsize=4096)
def encode(instruction: str) -> Array:
    """[ENCODED]: the things that the text names first and later, then the words that it holds."""
    named = np.zeros((2, len(KINDS), len(COLOURS)), np.uint8)
    for n, (colour, kind) in enumerate(_PHRASE.findall(instruction)):
        kinds = slice(DOOR + 1, BOX + 1) if kind == "object" else KINDS.index(kind)
        named[min(n, 1), kinds, COLOURS.index(colour) if colour else slice(None)] = 1
    words = re.findall(r"[a-z]+", instruction)
    return np.concatenate([named.ravel(), np.array([w in words for w in WORDS], np.uint8)])


def features(views: Array, instructions: Array, last_actions: Array) -> Tensor:
    """[n, FEATURES] of zeros and ones, from [n, 7, 7, 3] views and [n, ENCODED] instructions."""
    n = len(views)
    cells = views.reshape(n, 49, 3)
    codes = cells[..., 0] * len(COLOURS) + cells[..., 1] + ENCODED * np.arange(n)[:, None]
    parts = [
        _CHANNELS.reshape(-1, 8).take(cells[..., 0] * 3 + cells[..., 2], axis=0).reshape(n, -1),
        instructions.take(codes),
        instructions.take(codes + THINGS),
        instructions[:, 2 * THINGS :],
        _ACTIONS[last_actions],
    ]
    return torch.from_numpy(np.concatenate(parts, axis=1))


class Student(nn.Module):
    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.Linear(FEATURES, hidden), nn.ReLU(), nn.Linear(hidden, hidden), nn.ReLU()
        )
        self.policy = nn.Linear(hidden, ACTIONS)
        self.value = nn.Linear(hidden, 1)
        with torch.no_grad():  # start close to the uniform policy
            self.policy.weight.mul_(0.01)
            self.policy.bias.zero_()

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Log-probabilities of the actions, [n, ACTIONS], and values, [n]."""
        hidden = self.body(inputs.float())
        return self.policy(hidden).log_softmax(-1), self.value(hidden).squeeze(-1)


def load_student(folder: Path | None, hidden: int, seed: int) -> Student:
    """The weights in `folder`, or else the untrained student of this seed."""
    torch.manual_seed(derive(seed, "student"))
    student = Student(hidden)
    if folder is not None and (folder / FILE).exists():
        student.load_state_dict(load_file(folder / FILE))
    return student


def save_student(student: Student, folder: Path) -> None:
    save_file(student.state_dict(), folder / FILE)
