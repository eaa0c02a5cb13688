"""Where a round's files are, relative to the workspace. dvc.yaml names the same paths."""

from collections.abc import Iterable
from pathlib import Path

STAGES = (
    "rollouts",
    "feedback",
    "preferences",
    "train_teacher",
    "train_student",
    "evaluate",
    "promote",
)
# These come first, and compute nothing in most rounds.
FINGERPRINT_STAGE, START_STAGE, INTAKE_STAGE = "fingerprint", "warm_start", "intake"
OWN_STAGES = (FINGERPRINT_STAGE, START_STAGE, INTAKE_STAGE, *STAGES)

PARAMS = Path("params.yaml")
MARKER = Path("workspace.json")
FINGERPRINT = Path("fingerprint.json")
PARENT = Path("parent")  # the output of the last round's `promote`
PARENT_POINTER = Path("parent.dvc")
PIPELINE, LOCK = Path("dvc.yaml"), Path("dvc.lock")
ROUND = Path("round")  # a folder of data or weights for each stage, kept by DVC
START, INTAKE, OUTCOME = ROUND / START_STAGE, ROUND / INTAKE_STAGE, ROUND / "promote"
# The outcome that the next round starts from. `dvc repro` leaves it alone, so `dvc gc` spares it.
KEPT, KEPT_POINTER = ROUND / "outcome", Path("outcome.dvc")
REPORTS = Path("reports")  # a folder of metrics for each stage, kept by git
METRICS, CURVE, DETAILS = "metrics.json", "curve.csv", "details.json"
SHOW = ROUND / "evaluate/show"  # the candidate at work: what `play` writes, and EPISODES
EPISODES = "episodes.json"
CASES = ROUND / "evaluate/cases.json"
EXAMPLE = REPORTS / "evaluate/example.json"  # an input for the champion, for the registry
TIMING = REPORTS / "timing.json"
PRIVATE = Path(".tandem")  # this machine's locks, caches and unfinished work
CACHE = PRIVATE / "cache"
COMPARISONS = PRIVATE / "compare"  # a folder for each arm and seed
UNFINISHED = PRIVATE / "unfinished.json"  # the `round` in the making, and the `seconds` spent on it
FAILURE = PRIVATE / "failure.json"  # a failed night's `round`, `message` and `time`, for MLflow

DVC_CONFIG = Path(".dvc/config")
FLOW = Path("flows/rounds.py")
ARMS, CURVES = Path("arms.yaml"), Path("compare.png")  # what `tandem compare` reads and draws

TASK, DATA = USERS = (Path("task"), Path("data"))  # the user's code and data
INBOX, TAKEN = Path("inbox"), DATA / "intake"  # logs that wait, and what rounds took from them
TEMPLATE = (PIPELINE, Path("stages"), FLOW.parent)  # what `init` copies
REQUIRED = (PARAMS, *TEMPLATE, *USERS)


def is_within(path: Path, places: Iterable[Path]) -> bool:
    return any(path.is_relative_to(place) for place in places)


def overlap(one: Path, other: Path) -> bool:
    return one.is_relative_to(other) or other.is_relative_to(one)
