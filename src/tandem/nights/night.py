"""One night: as many rounds as its budget allows, as steps for a Prefect flow to run."""

import json
import re
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from types import TracebackType
from typing import Any, NamedTuple, Self
from uuid import UUID

from prefect import get_client
from prefect.cache_policies import NO_CACHE
from prefect.context import FlowRunContext
from prefect.states import Crashed

from tandem import params, runtime
from tandem.datasets.records import read_json, replace_file
from tandem.errors import BadInput, Failure, explain, require_space
from tandem.lm import allowance
from tandem.machine import fit_to_load
from tandem.nights import upkeep
from tandem.nights.alerts import alert
from tandem.nights.stopping import why_stop
from tandem.progress import say
from tandem.rounds.draft import Draft
from tandem.rounds.runner import Runner
from tandem.tracking.live import live_curve
from tandem.workspace import push
from tandem.workspace.archive import Archive
from tandem.workspace.layout import FAILURE, PRIVATE, TIMING
from tandem.workspace.lock import Busy
from tandem.workspace.migration import upgrade
from tandem.workspace.workspace import Workspace

_DIARY = PRIVATE / "nights.json"
GRACE_SECONDS = 60  # that a step may always take, however late it is


@dataclass(frozen=True)
class Step:
    name: str
    work: Callable[[], None]
    options: dict[str, Any]  # for `prefect.task`
    optional: bool  # the night goes on if it fails, and the next round tries it again
    needs: Sequence[str]  # for a stage, the stages that it depends on


class RoundSteps(NamedTuple):
    before: list[Step]
    stages: list[Step]  # those of dvc.yaml
    after: list[Step]


class _OutOfBudget(Failure):
    """A stage was stopped for the night's hours or its cap, so it is not tried again."""


@dataclass
class _Diary:
    """What one night leaves for the next."""

    running: str | None = None  # the flow run under way; still here at the next start if killed
    scheduled: float = 0  # when the last scheduled night began
    unpromoted: int = 0  # nights in a row


class Night:
    """A context that holds the workspace's lock, and reports how the night ended.

    The budget is `rounds`, `hours`, or both; with neither it is one round. A night always starts
    one round, and another only if one as long as the last would end in time.
    """

    def __init__(
        self, workspace: Workspace, rounds: int | None = None, hours: float | None = None
    ) -> None:
        if (rounds is not None and rounds < 1) or (hours is not None and not hours > 0):
            raise BadInput("A night's budget needs at least 1 round, and more than 0 hours.")
        self._workspace = workspace
        self._rounds = rounds or (float("inf") if hours else 1)
        self._deadline = time.monotonic() + 3600 * (hours or float("inf"))
        self._settings = params.Night()
        self._cap = allowance.Allowance(workspace.root / PRIVATE / "allowance.json")
        self._held = ExitStack()
        self._finished: list[int] = []
        self._problems: dict[str, str] = {}
        self._skipped = self._ending = ""
        self._is_deployed = False

    def __enter__(self) -> Self:
        context = FlowRunContext.get()
        run = context.flow_run if context else None
        self._is_deployed = bool(run and run.deployment_id)
        tick = run.expected_start_time if run and self._is_deployed and run.run_count < 2 else None
        with ExitStack() as lock:
            try:
                lock.enter_context(self._workspace.lock())
            except Busy as error:
                if not tick:
                    raise
                return self._skip(str(error))
            path = self._workspace.root / _DIARY
            self._diary = diary = _Diary(**read_json(path)) if path.exists() else _Diary()
            if tick and tick.timestamp() < diary.scheduled:
                return self._skip(f"The tick of {tick:%F %R %Z} is late, and a night ran since.")
            if diary.running is not None:
                self._report_kill(diary.running, str(run.id) if run else "")
            diary.running = str(run.id) if run else ""
            diary.scheduled = time.time() if tick else diary.scheduled
            self._save()
            if self._is_deployed:  # `tandem run` has looked, before it started Prefect
                fit_to_load()
            self._held = lock.pop_all()
            self._runner = runtime.once(Runner)  # `tandem run` has prepared one
            self._held.callback(self._runner.close)
        return self

    def rounds(self) -> Iterator[RoundSteps]:
        """Run all of a round's steps, in their order, before asking for the next round."""
        workspace, started = self._workspace, time.monotonic()
        while not self._skipped and len(self._finished) < self._rounds:
            upgrade(workspace)
            chosen = workspace.current_params()
            self._settings, draft = chosen.night, Draft(workspace, self._runner)
            if not self._finished:
                self._cap.open(chosen.night.max_calls, chosen.night.max_tokens)
            had = self._cap.left()
            last, step = workspace.last_round(), partial(self._step, draft.number)
            before = [step("start", draft.start)]
            if chosen.inbox_settings and not draft.is_begun:
                collect = partial(upkeep.collect, workspace, chosen.inbox_settings)
                before.insert(0, step("collect", collect, optional=True))
            if not self._finished and push.unpushed(workspace):
                before.insert(0, self._step(last, "push", self._push, optional=True))
            stages = [
                step(name, partial(self._run, draft, name), needs=needs)
                for name, needs in draft.stages.items()
            ]
            chores = {
                "checkout": draft.check_out,
                "track": partial(upkeep.track, workspace),
                "push": push.has_remote(workspace) and self._push,
                "prune": chosen.keep.rounds and partial(upkeep.prune_aloud, workspace, chosen.keep),
            }
            after = [step(name, do, optional=True) for name, do in chores.items() if callable(do)]
            yield RoundSteps(before, stages, [step("commit", draft.commit), *after])
            self._finished.append(draft.number)
            draft.finish()

            took, started = time.monotonic() - started, time.monotonic()
            is_late = started + max(took, draft.seconds) - draft.warm_seconds > self._deadline
            if is_late or len(self._finished) == self._rounds:
                break
            short = [unit for unit, x in self._cap.left().items() if x < had[unit] - x]
            why = f"another such round would pass night.max_{short[0]}." if short else ""
            if why := why or why_stop(workspace, self._finished):
                self._ending = f"The night ends: {why}"
                say(self._ending)
                break

    def steps(self) -> Iterator[Step]:
        """The same steps in one sequence, to run without a graph."""
        return (step for round_ in self.rounds() for part in round_ for step in part)

    @property
    def outcome(self) -> str:
        """The name of the flow run's state, if nothing was raised."""
        return "Skipped" if self._skipped else "Completed"

    @property
    def summary(self) -> str:
        history = self._workspace.history()
        lines = [f"Round {n}. {history.record(n).reason}" for n in self._finished[-5:]]
        return self._skipped or " ".join([*lines, self._ending, *self._problems.values()]).strip()

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        # A schedule that stops now must not make Prefect force Crashed on a night that is over.
        if self._is_deployed:
            with suppress(ValueError):  # in a thread, which gets no signal
                signal.signal(signal.SIGINT, signal.SIG_IGN)  # its process ends with the night
        if self._skipped:
            return
        with self._held:
            workspace, diary = self._workspace, self._diary
            diary.running = None
            if error is None or isinstance(error, Exception):  # not stopped on purpose
                history = workspace.history()
                promoted = any(history.record(number).promoted for number in self._finished)
                diary.unpromoted = 0 if promoted else diary.unpromoted + 1
                if error is not None:
                    self._report_failure(explain(error))
                elif self._problems:
                    alert(workspace, "behind", " ".join(self._problems.values()))
                if diary.unpromoted and diary.unpromoted % self._settings.alert_after == 0:
                    last = f" {history.rounds[-1].reason}" if history.rounds else ""
                    alert(
                        workspace, "stalled", f"{diary.unpromoted} nights had no promotion.{last}"
                    )
            self._save()

    def _run(self, draft: Draft, stage: str) -> None:
        env = {allowance.VARIABLE: str(self._cap.file.absolute())} if self._cap.left() else {}
        try:
            with live_curve(self._workspace, draft.number, stage) as more:
                draft.run(stage, seconds := self._time_limit(), env | more)
        except Failure as error:
            if min(self._cap.left().values(), default=1) > 0:
                raise
            raise _OutOfBudget(str(error)) from None
        except TimeoutError:
            stopped = f"The stage '{stage}' of round {draft.number} was stopped"
            if seconds < 60 * self._settings.stage_minutes:
                cure = "If it does not hang, give the night more --hours."
                raise _OutOfBudget(f"{stopped}, since the night is over. {cure}") from None
            raise Failure(
                f"{stopped} after {self._settings.stage_minutes:g} minutes. "
                "If it needs longer, raise night.stage_minutes in params.yaml."
            ) from None

    def _push(self) -> None:
        push.push(self._workspace, self._time_limit() / 60)

    def _time_limit(self) -> float:
        """For a step that may hang. Past the budget: twice the last round's longest, and grace."""
        longest = 0.0
        if last := self._workspace.last_round():
            times = json.loads(Archive(self._workspace.root, last).text(TIMING))
            longest = max((x for step, x in times.items() if step != "round"), default=0)
        allowed = max(self._deadline - time.monotonic(), 2 * longest + GRACE_SECONDS)
        return min(allowed, 60 * self._settings.stage_minutes)

    def _step(
        self,
        number: int,
        name: str,
        do: Callable[[], None],
        optional: bool = False,
        needs: Sequence[str] = (),
    ) -> Step:
        again = False

        def work() -> None:
            nonlocal again
            self._problems.pop(name, None)
            again = False
            try:
                do()
            except Exception as error:
                if optional:
                    self._problems[name] = explain(error)
                    say(f"Warning: {explain(error)} The next round tries it again.")
                elif not isinstance(error, BadInput | _OutOfBudget):
                    require_space(self._workspace.root)
                    left = max(self._deadline - time.monotonic(), GRACE_SECONDS)
                    if again := bool(waits) and waits[0] <= left:
                        say(f"{explain(error)}\nTrying again in {waits.pop(0):g} seconds.")
                raise

        tries = range(0 if optional else self._settings.retries)
        waits = [min(self._settings.retry_seconds * 2**n, 86_400) for n in tries]
        options = {
            "name": re.sub(r"[/%&><]", "-", name),  # which Prefect refuses
            "task_run_name": re.sub(r"[{}]", "", f"{name}, round {number}"),
            "cache_policy": NO_CACHE,
            "persist_result": False,
            "retries": len(waits),
            "retry_delay_seconds": list(waits) or None,
            "retry_condition_fn": lambda task, run, state: again,
        }
        return Step(name, work, options, optional, needs)

    def _skip(self, reason: str) -> Self:
        say(f"Skipped: {reason}")
        self._skipped = reason
        return self

    def _report_failure(self, message: str) -> None:
        workspace = self._workspace
        alert(workspace, "failed", message)
        failure = {"round": workspace.last_round() + 1, "message": message, "time": time.time()}
        try:
            replace_file(workspace.root / FAILURE, json.dumps(failure))
            upkeep.track(workspace)
        except (Failure, OSError) as error:
            say(f"Warning: {explain(error)}")

    def _report_kill(self, run: str, own: str) -> None:
        """A night that is killed cannot say so, and Prefect would show it as running for ever."""
        message = "The last night was killed. This one takes up its work."
        say(message)
        alert(self._workspace, "failed", message)
        with suppress(Exception), get_client(sync_client=True) as client:  # it may be elsewhere
            if run != own and client.read_flow_run(UUID(run)).state_type == "RUNNING":
                client.set_flow_run_state(run, Crashed(message="It was killed."), force=True)

    def _save(self) -> None:
        with suppress(OSError):  # on a full disk the night goes on, to fail where it is reported
            replace_file(self._workspace.root / _DIARY, json.dumps(vars(self._diary)))
