"""One MLflow run for each round, and one that charts the champion.

Every entry bears its commit's time, so logging a round twice adds nothing. A run is marked as
finished last of all.
"""

import json
import re
import time
from collections.abc import Iterable, Mapping
from functools import partial

from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, Run, RunTag

from tandem.credentials import without_secrets
from tandem.seeds import derive
from tandem.tracking.store import NAME, VIEW, Store
from tandem.tracking.summary import RoundSummary, escape
from tandem.workspace.archive import Archive
from tandem.workspace.history import tag_name
from tandem.workspace.layout import OUTCOME, ROUND
from tandem.workspace.pins import versions

CHAMPION_RUN = "champion"
COMMIT = "mlflow.source.git.commit"
DESCRIPTION = "mlflow.note.content"
_OWN_TEXT = "mlflow.tandem.description"  # the UI lists no tag that begins so
_LONGEST_TAG, _LONGEST_PARAM = 8000, 6000


def find_run(store: Store, archive: Archive) -> Run | None:
    """The round's own run. Its commit may have been replaced by one with the same outcome."""
    own = {(COMMIT, archive.commit), ("md5/promote", archive.outputs[OUTCOME]["md5"])}
    return next((run for run in store.named(archive.tag) if own & run.data.tags.items()), None)


def start_run(store: Store, summary: RoundSummary) -> str:
    """It takes over the run that shows the round's live curves and failed tries."""
    archive = summary.archive
    started = int(1000 * (archive.ended - summary.record.seconds))
    return _unfinished_run(store, archive.tag) or create_run(
        store, archive.tag, started, {COMMIT: archive.commit}
    )


def log_figures(store: Store, run: str, summary: RoundSummary) -> None:
    """All that git holds of a round: parameters, metrics, curves, hashes and the gate's reason."""
    archive, record, ended = summary.archive, summary.record, 1000 * summary.archive.ended
    metrics = [Metric("seconds", record.seconds, ended, 0)]
    for stage in archive.stages:
        prefix = "" if stage == "promote" else f"{stage}/"
        metrics += _points(prefix, [archive.metrics(stage) | {"step": 0}], ended)
        if stage in ("train_teacher", "train_student"):
            metrics += _points(f"{stage}/curve/", archive.curve(stage), ended)
    params = as_params(archive.params.flat())
    outputs = {path: out["md5"] for path, out in archive.outputs.items() if ROUND in path.parents}
    tags = {
        COMMIT: archive.commit,
        "round": str(record.round),
        "reason": record.reason,
        "promoted": str(record.promoted).lower(),
        **({"changes": "; ".join(summary.changes)[:4000]} if summary.changes else {}),
        **{f"md5/{path.relative_to(ROUND)}": md5 for path, md5 in outputs.items()},
        **{f"version/{name}": version for name, version in versions(archive.fingerprint).items()},
    }
    store.client.log_batch(run, metrics, params, [RunTag(_valid(k), x) for k, x in tags.items()])
    store.client.log_inputs(
        run,
        [
            DatasetInput(
                Dataset(
                    data.name,
                    data.md5,
                    "local",
                    json.dumps({"uri": data.path}),
                    profile=json.dumps({"bytes": data.size}),
                ),
                [InputTag("mlflow.data.context", "training")],
            )
            for data in summary.datasets()
        ],
    )


def champion_run(store: Store) -> Run:
    if not (found := store.named(CHAMPION_RUN)):
        return store.client.get_run(create_run(store, CHAMPION_RUN, int(1000 * time.time()), {}))
    store.revive(found[0])
    return found[0]


def extend_chart(store: Store, run: str, archive: Archive) -> None:
    """The step is the round. A rescoring or a rollback adds a point to the round before."""
    rows = [row for row in archive.curve("promote") if row["step"] >= archive.number - 1]
    new = rows if archive.number == 1 else rows[1:]
    store.client.log_batch(run, _points("champion_", new, 1000 * archive.ended))


def share_view(store: Store) -> None:
    columns = ["metrics.`score`", "tags.`promoted`", "tags.`reason`", "attributes.`Dataset`"]
    view = json.dumps({"selectedColumns": columns})
    store.client.set_experiment_tag(store.experiment, f"mlflow.sharedViewState.{VIEW}", view)


def log_failure(store: Store, number: int, message: str, when: float) -> None:
    """The run stays failed until a later try finishes the round, and then keeps the tag."""
    name = tag_name(number)
    run = _unfinished_run(store, name) or create_run(store, name, int(1000 * when), {})
    note = f"{time.strftime('%F %R %Z', time.localtime(when))}: {message}"[:4000]
    store.client.set_tag(run, "last_failure", note)
    describe(store, run, f"**Failed** at {escape(note)}")
    store.client.set_terminated(run, "FAILED", int(1000 * when))


def log_live(store: Store, number: int, stage: str, rows: Iterable[Mapping[str, float]]) -> None:
    """Of a round in the making. The record's own curves follow under other names."""
    name, now = tag_name(number), int(1000 * time.time())
    run = _unfinished_run(store, name) or create_run(store, name, now, {})
    store.client.update_run(run, "RUNNING")
    store.client.log_batch(run, _points(f"live/{stage}/", rows, now))


def describe(store: Store, run: str | None, text: str, earlier: str = "") -> None:
    """Replace Tandem's part of a run's description, or with None of the experiment's.

    What people wrote there stays, below it. `earlier` is Tandem's part, where no tag has that.
    """
    client = store.client
    tags = (client.get_run(run).data if run else client.get_experiment(store.experiment)).tags
    own = {*tags.get(_OWN_TEXT, earlier).splitlines(), *text.splitlines()} - {""}
    lines = (line for line in tags.get(DESCRIPTION, "").splitlines() if line not in own)
    theirs = "\n".join(lines).strip()
    text = text[: max(_LONGEST_TAG - len(theirs) - 2, 0)]
    write = (
        partial(client.set_tag, run)
        if run
        else partial(client.set_experiment_tag, store.experiment)
    )
    write(DESCRIPTION, f"{text}\n\n{theirs}".strip())
    write(_OWN_TEXT, text)


def as_params(values: Mapping[str, object]) -> list[Param]:
    texts = {
        key: x if isinstance(x, str) else json.dumps(x, default=str) for key, x in values.items()
    }
    return [
        Param(_valid(key), without_secrets(text)[:_LONGEST_PARAM]) for key, text in texts.items()
    ]


def create_run(store: Store, name: str, started: int, tags: dict[str, str]) -> str:
    tags = {"mlflow.source.name": "tandem", NAME: name, **tags}
    return str(store.client.create_run(store.experiment, started, tags, name).info.run_id)


def _unfinished_run(store: Store, name: str) -> str | None:
    return next((store.revive(x) for x in store.named(name) if COMMIT not in x.data.tags), None)


def _valid(name: str) -> str:
    """A name that MLflow takes. A key of the user's may be a URL, or any other text."""
    if re.fullmatch(r"\w[\w. -]*(/\w[\w. -]*)*", name) and len(name) <= 250:
        return name
    plain = re.sub(r"[^\w.-]+", "_", without_secrets(name)).strip(".")
    return f"{plain[:240]}-{derive(name) % 16**4:04x}"


def _points(prefix: str, rows: Iterable[Mapping[str, float]], when: int) -> list[Metric]:
    return [
        Metric(_valid(prefix + key), value, when, int(row["step"]))
        for row in rows
        for key, value in row.items()
        if key != "step"
    ]
