"""What the recipe needs to know of an environment. BabyAI is one such task, in `babyai/`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any


class Task:
    """Subclass it in the workspace's task/, and name it in `task.level` as `module:Class`.

    The first three methods are required, and either `met` or `narrate`. A state is the observation,
    unless `track` says otherwise.
    """

    # Words that can be swapped for each other without changing what is best to do, such as colours.
    interchangeable: Sequence[str] = ()
    action_names: Sequence[str] = ()  # of discrete actions, for MLflow's traces

    def environment(self, render_mode: str | None) -> Any:
        """A new Gymnasium environment, or the id of one of envpool's, which step much faster."""
        raise NotImplementedError

    def describe(self, state: Any) -> str:
        """What the teacher is told. Each new text costs a pass of the model."""
        raise NotImplementedError

    def subgoals(self, state: Any) -> Iterable[str]:
        """The instructions that the teacher may choose from, the useless ones too."""
        raise NotImplementedError

    def met(self, subgoal: str, state: Any) -> bool:
        """Whether the student has done what it was told. It is asked after each step.

        Without it, the teacher judges that from what `narrate` says.
        """
        raise NotImplementedError

    def succeeded(
        self, state: Any, reward: float, terminated: bool, info: Mapping[str, Any]
    ) -> bool:
        """Whether an episode counts for the score, by its last step."""
        flags = (info[key] for key in ("is_success", "success", "succeeded") if key in info)
        return bool(next(flags, terminated and reward > 0))

    def track(self, state: Any, action: Any, observation: Any) -> Any:
        """A new state, for a task that needs more than the last observation.

        At an episode's start, `state` and `action` are None.
        """
        return observation

    def broken(self, subgoal: str, state: Any) -> bool:
        """With `task.strict`, whether the student has done what ends a stretch as a failure."""
        return False

    def mission(self, state: Any) -> str:
        """What a student with no teacher is told, where that differs between episodes."""
        return ""

    def narrate(self, states: Sequence[Any]) -> str:
        """What the student did in one step, from the states before and after it, such as
        "The student opened the door." or "The student did nothing." Few texts should be possible.
        """
        raise NotImplementedError

    def features(self, observations: Sequence[Any], instructions: Sequence[str]) -> Any:
        """The student's inputs, as an array with a row for each observation.

        With None, the student gets the observation itself and the words of the instruction.
        """
        return None
