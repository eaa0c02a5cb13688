"""Whether another round tonight could still teach anything."""

from collections.abc import Sequence

from tandem.recipes.interface import ROLES
from tandem.rounds.promotion import CEILING
from tandem.workspace.archive import Archive
from tandem.workspace.workspace import Workspace

IDLE_ROUNDS = 3  # in a row, since each draws other cases


def why_stop(workspace: Workspace, tonight: Sequence[int]) -> str:
    """Or nothing. The next night starts a round all the same, for what has come in by then."""
    rounds = [Archive(workspace.root, number) for number in tonight[-IDLE_ROUNDS:]]
    if rounds[-1].metrics("promote").get("at_ceiling"):
        return f"the champion passes {CEILING:.0%} or more of the held-out cases."
    if len(rounds) == IDLE_ROUNDS and all(map(_was_idle, rounds)):
        return f"{IDLE_ROUNDS} rounds in a row found nothing new to learn from."
    return ""


def _was_idle(archive: Archive) -> bool:
    is_untrained = all(archive.metrics(f"train_{role}").get("steps") == 0 for role in ROLES)
    is_stale = is_untrained or archive.metrics("feedback").get("new_answers") == 0
    return is_stale and not archive.metrics("promote")["promoted"]
