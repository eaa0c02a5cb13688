"""Brings MLflow up to date with git and DVC. It can be cut off at any point, and run again."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from tandem.datasets.records import read_json
from tandem.errors import Failure, explain, require_space
from tandem.params import Keep
from tandem.progress import say
from tandem.tracking import artifacts, registry, runs
from tandem.tracking.assessments import assessed
from tandem.tracking.store import Store, open_store, page
from tandem.tracking.summary import RoundSummary, afterwards, overview
from tandem.workspace.archive import Archive
from tandem.workspace.history import History
from tandem.workspace.inbox import Arrival
from tandem.workspace.layout import FAILURE, MARKER
from tandem.workspace.outcome import fetch_outcome
from tandem.workspace.retention import kept_rounds
from tandem.workspace.workspace import Workspace

_LOGGED = "tandem.logged"  # on the experiment: its last round, and the last commit of either kind
_FILES = "files"  # on a run: kept, pruned, or partial if DVC no longer had them all


def catch_up(workspace: Workspace, thorough: bool = False) -> str:
    """Log the rounds that MLflow lacks, and return the experiment's id.

    Only rounds after the last one logged are looked at, unless `thorough` is set.
    """
    with _opened(workspace) as store:
        history = workspace.history()
        is_latest = _is_latest(store, history)
        if history.rounds and is_latest:
            _log_rounds(store, history, thorough or store.lost_artifacts)
        if (path := workspace.root / FAILURE).exists():
            failure = read_json(path)
            if failure["round"] > history.last and is_latest:
                runs.log_failure(store, failure["round"], failure["message"], failure["time"])
            path.unlink()
        return store.experiment


def assessments(workspace: Workspace) -> list[Arrival]:
    with _opened(workspace, "People's feedback in MLflow cannot be read.") as store:
        return list(assessed(store))


def prune_runs(workspace: Workspace, keep: Keep, dry_run: bool) -> list[int]:
    """Delete the artifacts, traces and model versions of the rounds that are not kept."""
    history = workspace.history()
    dropped = {record.round for record in history.rounds} - kept_rounds(history, keep)
    if not dropped:
        return []
    with _opened(workspace) as store:
        holding = store.runs(f"tags.{_FILES} != 'pruned'") if _is_latest(store, history) else []
        found = {run.info.run_id: int(run.data.tags["round"]) for run in holding}
        found = {run: number for run, number in found.items() if number in dropped}
        found = {run: number for run, number in found.items() if not registry.is_marked(store, run)}
        for run in () if dry_run else found:
            registry.unregister(store, run)
            artifacts.delete_artifacts(store, run)
            store.client.set_tag(run, _FILES, "pruned")
            _describe(store, run, history, found[run], "pruned")
        return sorted(found.values())


@contextmanager
def _opened(workspace: Workspace, problem: str = "MLflow is not up to date.") -> Iterator[Store]:
    try:
        with open_store(workspace) as store:
            yield store
    except Exception as error:  # each store has errors of its own
        require_space(workspace.root)
        cause = explain(error)
        if "not a database" in cause or "malformed" in cause:
            cause += " Move mlflow.db and mlruns away, and 'tandem sync' builds them again."
        raise Failure(f"{problem} {cause}") from error


def _logged(store: Store, history: History) -> int | None:
    """The store's last round, if this history has that round and all that happened before it."""
    number, _, commit = store.tags.get(_LOGGED, "0").partition(" ")
    ours = {rollback.commit for rollback in history.rollbacks}
    if any(record.round == int(number) for record in history.rounds):
        ours.add(Archive(store.workspace.root, int(number)).commit)
    return int(number) if not commit or commit in ours else None


def _is_latest(store: Store, history: History) -> bool:
    """An earlier checkout or an older copy of the workspace must not set MLflow back."""
    if _logged(store, history) is not None:
        return True
    number, commit = store.tags[_LOGGED].split()
    if (
        store.workspace.git.ask("for-each-ref", "--contains", commit, "refs/heads", "refs/tags")
        == ""
    ):
        return True  # this repository has that commit, and its user gave it up
    if history.rounds and not runs.find_run(store, Archive(store.workspace.root, history.last)):
        raise Failure(
            f"It follows another copy of this workspace, up to round {number}. To track this one "
            f"too, change its name in {MARKER}."
        )
    say(f"    MLflow is ahead of this checkout, at round {number}, and stays as it is.")
    return False


def _log_rounds(store: Store, history: History, thorough: bool) -> None:
    workspace, client = store.workspace, store.client
    before = _logged(store, history) or 0
    logged = 0 if thorough else before
    kept = kept_rounds(history, Keep(**workspace.last_params().get("keep") or {}))
    chart = runs.champion_run(store)
    runs.share_view(store)
    pending = [record for record in history.rounds if record.round > logged]
    for record in pending:
        if len(pending) > 1:
            say(f"    MLflow: round {record.round}")
        archive = Archive(workspace.root, record.round)
        runs.extend_chart(store, chart.info.run_id, archive)
        _log_round(store, archive, history, record.round in kept)
        if record.round > before:
            client.set_experiment_tag(store.experiment, _LOGGED, f"{record.round} {archive.commit}")
    if history.restored is not None:
        client.set_experiment_tag(
            store.experiment, _LOGGED, f"{history.last} {history.rollbacks[-1].commit}"
        )

    for number in {n for x in history.rollbacks if x.after >= logged for n in history.undone(x)}:
        if found := runs.find_run(store, Archive(workspace.root, number)):
            _describe(store, found.info.run_id, history, number, found.data.tags.get(_FILES, ""))

    if history.champion:  # after a rollback its files may have to come back
        archive = Archive(workspace.root, history.champion)
        run = _log_round(store, archive, history, with_files=True)
    else:  # the untrained pair has no run of its own
        archive, run = Archive(workspace.root, history.last), chart.info.run_id
    version = registry.find_version(store, run)
    if version is None or not artifacts.has(store, run, registry.MODEL):
        version = registry.register(
            store, run, archive, history.champion, history.score, workspace.copy_outcome
        )
    registry.crown(store, version)

    link = page(store.experiment, f"runs/{chart.info.run_id}/model-metrics")
    then = replace(history, rounds=[x for x in history.rounds if x.round <= before])
    # What Tandem last wrote there, for a store of format 1, which did not note it.
    earlier = "\n".join(overview(x, link) for x in (then, replace(then, rollbacks=[])) if x.rounds)
    for target in (chart.info.run_id, None):
        runs.describe(store, target, overview(history, link), earlier)
    client.set_terminated(chart.info.run_id, end_time=chart.info.start_time)


def _log_round(store: Store, archive: Archive, history: History, with_files: bool) -> str:
    """Add what the round's run lacks, and return its id."""
    record = history.record(archive.number)
    found, summary = runs.find_run(store, archive), RoundSummary(archive, record)
    run = store.revive(found) if found else runs.start_run(store, summary)
    if not found or found.info.status != "FINISHED":
        runs.log_figures(store, run, summary)
    elif not with_files or (
        found.data.tags.get(_FILES) == "kept" and artifacts.has(store, run, artifacts.REPORT)
    ):
        return run
    files = "pruned"
    if with_files:
        files = "kept" if artifacts.log_artifacts(store, run, summary) else "partial"
    if files == "kept" and record.promoted:
        registry.register(
            store, run, archive, record.round, record.score, partial(fetch_outcome, archive)
        )
    store.client.set_tag(run, _FILES, files)
    _describe(store, run, history, record.round, files)
    store.client.set_terminated(run, end_time=1000 * archive.ended)
    return run


def _describe(store: Store, run: str, history: History, number: int, files: str) -> None:
    """With what has happened since the round."""
    summary = RoundSummary(Archive(store.workspace.root, number), history.record(number))
    runs.describe(store, run, summary.markdown(afterwards(history, number), files == "pruned"))
