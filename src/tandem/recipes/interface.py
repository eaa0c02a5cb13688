"""What a recipe gives to the stages, and what it gets from them."""

import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Literal, Protocol, cast

from tandem.params import P, Params
from tandem.seeds import derive

if TYPE_CHECKING:
    from tandem.datasets.logs import Heard
    from tandem.recipes.tryout import Tryout
    from tandem.text.cases import Case
    from tandem.text.functions import Outcome

ROLES = ("teacher", "student")
MEMORY = "memory"
QUESTIONS = "questions.json"  # the episodes for people to correct, which `feedback` may write
# For `Recipe.imports`: what Parquet files and Adam import when they are first used.
SLOW_IMPORTS = ("pyarrow.parquet", "pandas", "torch._dynamo")


@dataclass(frozen=True)
class Pair:
    """The folders of a teacher and a student. A folder with no weights is the untrained model."""

    teacher: Path
    student: Path

    @classmethod
    def inside(cls, folder: Path) -> "Pair":
        return cls(folder / "teacher", folder / "student")


@dataclass(frozen=True)
class Job(Generic[P]):
    """One stage of one round."""

    params: P
    round: int
    stage: str
    parent: Pair
    cache: Path  # for savings only: no result may depend on what is in it
    root: Path = Path()  # where the user's task/ is
    start: Pair | None = None  # round 0's pair, which drift is measured from
    memory: Path | None = None  # what the last round's `feedback` left in its folder MEMORY
    intake: Path | None = None  # what this round's `intake` wrote

    def seed(self, *parts: object) -> int:
        return derive(self.params.seed, self.round, self.stage, *parts)

    @property
    def start_folder(self) -> Path | None:
        """It holds round 0's pair, and whatever else the warm start put beside it."""
        return self.start.student.parent if self.start else None

    def folder(self, role: str, given: Path | None) -> Path | None:
        """`given`, or with None the folder of round 0's model, if there is one."""
        return given or (getattr(self.start, role) if self.start else None)


@dataclass
class Report:
    """What a stage tells the user. It goes to git, and from there to `dvc metrics` and MLflow."""

    metrics: dict[str, float] = field(default_factory=dict)
    curve: list[dict[str, float]] = field(default_factory=list)  # each row has a `step`
    samples: list[dict[str, Any]] = field(default_factory=list)
    note: str = ""
    files: dict[str, Any] = field(default_factory=dict)  # further JSON files, by their names


def untouched(role: str, why: str) -> Report:
    """The report of a training stage that takes no step."""
    return Report({"steps": 0}, note=f"The {role} stays as it is: {why}.")


@dataclass(frozen=True)
class Health:
    """What the gate's guards look at in a new model."""

    drift_from_parent: float  # KL, in nats
    drift_from_start: float  # KL from the untrained model
    collapse: float  # from 0 to 1, which is wholly degenerate


@dataclass(frozen=True)
class Result:
    """How one pair did on one of the fixed cases, in words."""

    input: str
    answer: str  # or its episode
    reward: float | None
    why: str = ""  # the reward's text
    columns: Mapping[str, Any] = field(default_factory=dict)  # of the case's row


@dataclass
class Evaluation:
    """For each named pair, one score for each case. All pairs meet the same cases in one order."""

    gate: dict[str, Sequence[float]]  # cases that are new each round, unless `recurring`
    fixed: dict[str, Sequence[float]]  # cases that neither training nor the gate uses
    teacher: Health
    student: Health
    # What the teacher said before and after the round, the most telling rows first.
    samples: list[dict[str, Any]] = field(default_factory=list)
    yardstick: str = ""  # differs whenever the fixed cases or their reward do
    metrics: dict[str, float] = field(default_factory=dict)  # the recipe's own, of the candidate
    note: str = ""
    # For each named pair, its mean on the gate's cases of each level, none of which it may forget.
    levels: dict[str, dict[str, float]] = field(default_factory=dict)
    example: dict[str, Any] = field(default_factory=dict)  # an input for the predictor
    recurring: bool = False  # the gate meets its cases again, so its evidence cannot add up
    # For a new model that has no part in the scores: on each of the gate's cases, what it gains
    # over its parent at its own job. It goes forward only if that is above 0 on average.
    trials: dict[str, Sequence[float]] = field(default_factory=dict)
    results: dict[str, list[Result]] = field(default_factory=dict)  # each named pair's
    pass_mark: float | None = None  # the reward that passes a case; or else the champion's mean
    # For each named pair, those that it passes of the cases that must never break.
    guarded: dict[str, list[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class Turn:
    role: Literal["teacher", "student", "tool"]
    given: str
    response: str


@dataclass(frozen=True)
class Episode:
    """One case in words, from start to end. It becomes a trace in MLflow."""

    task: str
    outcome: str
    turns: list[Turn]
    failed: bool = False


Row = dict[str, Any]


class Steps(Protocol):
    """The work of a recipe. Each function fills the empty folders that it is given.

    A training function that writes nothing leaves its model as it is. Its curve needs a `loss`
    column for the teacher and a `reward` column for the student.
    """

    def warm_start(self, job: Job[Any], out: Pair) -> Report:
        """Optional: make round 0's pair. Without it, `write_untrained` makes each model."""

    def intake(self, job: Job[Any], heard: "Sequence[Heard]", out: Path) -> Report:
        """Optional: prepare all logged requests and people's feedback so far, oldest first."""

    def rollouts(self, job: Job[Any], out: Path) -> Report: ...
    def feedback(self, job: Job[Any], rollouts: Path, out: Path) -> Report: ...
    def preferences(self, job: Job[Any], feedback: Path, out: Pair) -> Report: ...
    def train_teacher(self, job: Job[Any], data: Path, out: Path) -> Report: ...
    def train_student(self, job: Job[Any], data: Path, out: Path) -> Report: ...
    def evaluate(self, job: Job[Any], new: Pair, pairs: Mapping[str, Pair]) -> Evaluation: ...

    def play(self, job: Job[Any], pair: Pair, out: Path) -> list[Episode]:
        """Write a picture or a text of the pair at work, and return the same episodes in words."""

    def predictor(self, job: Job[Any], pair: Pair) -> Callable[[Row], Row]:
        """The pair as a function of plain JSON values, for use outside Tandem."""

    def write_untrained(self, job: Job[Any], role: str, out: Path) -> None:
        """Write out the model that a folder with no weights stands for."""

    def cases_in(self, job: Job[Any], source: str) -> "list[Case]":
        """For `tandem eval`, and only in a text recipe: a case for each row of a file."""

    def answer(self, job: Job[Any], lm: Any, cases: "Sequence[Case]") -> list[str]:
        """For `tandem eval`, if the student does more than answer each case once, greedily."""

    def grade(self, job: Job[Any], written: "Sequence[tuple[Case, str]]") -> "list[Outcome]":
        """For `tandem eval` too: the reward of an answer to each."""

    def try_out(self, job: Job[Any]) -> "Tryout":
        """For `tandem check`, and optional: the task and the untrained models, in miniature."""

    def distill(
        self, job: Job[Any], alone: Any, steps: int, out: Pair
    ) -> tuple[Sequence[float], Sequence[float]]:
        """Only with `Recipe.alone`: teach `job.parent`'s ways to a student with those parameters.

        Returns the scores of both on the fixed cases.
        """


@dataclass(frozen=True)
class Recipe:
    """A recipe's description. It imports quickly: the heavy part is in `steps_module`."""

    schema: type[Params]
    defaults: Path  # a complete params.yaml
    steps_module: str  # implements `Steps`
    shown_as: str  # the name of the file that `play` writes
    check: Callable[[Any], None] = lambda params: None  # raises BadInput, for an unknown model say
    models: Callable[[Any], tuple[str, ...]] = lambda params: ()  # keys of the base models in use
    sources: Callable[[Any], tuple[str, ...]] = lambda params: ()  # keys of the data in use
    # Slow modules that a round imports once, before it forks its stages. They must compute nothing.
    imports: Callable[[Any], tuple[str, ...]] = lambda params: ()
    # The source of the examples that round 0's pair is trained on, if it is.
    warm_start: Callable[[Any], str | None] = lambda params: None
    datasets: str = ""  # what its preference pairs are, in Markdown, for their card
    # What `--preset` sets, by its name.
    presets: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    tiny: Mapping[str, Any] = field(default_factory=dict)  # what `--tiny` sets
    structural: tuple[str, ...] = ()  # keys that trained weights cannot outlive a change of
    retired: tuple[str, ...] = ()  # keys that stored rounds and exports may have, and nothing reads
    alone: Mapping[str, Any] = field(default_factory=dict)  # what `tandem distill` sets, if it can
    # For `tandem compare`: what each arm sets, the metrics that count a stage's steps of
    # experience, and what those steps are.
    arms: Callable[[Any], Mapping[str, Mapping[str, Any]]] = lambda params: {}
    counted: tuple[str, ...] = ()
    unit: str = "steps"
    # What `init` sets for the user's sake, given what they set.
    implied: Callable[[Mapping[str, Any]], Mapping[str, Any]] = lambda overrides: {}

    @property
    def steps(self) -> Steps:
        return cast(Steps, importlib.import_module(self.steps_module))
