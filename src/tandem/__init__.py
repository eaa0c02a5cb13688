"""Tandem trains two models that teach each other. What this module exports is its Python API."""

import importlib
from typing import TYPE_CHECKING

from tandem.errors import BadInput, Failure
from tandem.rounds.layout import STAGES
from tandem.telemetry import silence

if TYPE_CHECKING:
    from tandem.nights.night import Night
    from tandem.recipes.subgoals.task import Task
    from tandem.rounds.champion import Champion
    from tandem.rounds.create import create_workspace
    from tandem.rounds.entry import run_stage
    from tandem.rounds.workspace import Workspace

__all__ = [
    "STAGES",
    "BadInput",
    "Champion",
    "Failure",
    "Night",
    "Task",
    "Workspace",
    "create_workspace",
    "run_stage",
]

_LAZY = {
    "Champion": "tandem.rounds.champion",
    "Night": "tandem.nights.night",
    "Task": "tandem.recipes.subgoals.task",
    "Workspace": "tandem.rounds.workspace",
    "create_workspace": "tandem.rounds.create",
    "run_stage": "tandem.rounds.entry",
}

silence()


def __getattr__(name: str) -> object:
    if name not in _LAZY:
        raise AttributeError(f"module 'tandem' has no attribute '{name}'")
    return getattr(importlib.import_module(_LAZY[name]), name)
