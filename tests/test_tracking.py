"""MLflow as a copy of what git and DVC hold: lost, moved, behind or on a server."""

import json
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import mlflow
import pytest
from helpers import (
    BIN,
    artifacts,
    background,
    command,
    edit_params,
    git,
    hashes,
    listens,
    run_night,
    run_round,
    tandem,
    tracked,
    until,
)

from tandem import BadInput, Champion, Failure, Workspace
from tandem.exports.champion import export
from tandem.params import Keep
from tandem.ports import free_port
from tandem.tracking.store import open_store
from tandem.tracking.summary import escape
from tandem.tracking.sync import catch_up, prune_runs


def contents(workspace):
    client, runs = tracked(workspace)
    experiment = runs["champion"].info.experiment_id
    traces = client.search_traces(locations=[experiment])
    return {
        "runs": {
            name: (
                run.info.status,
                run.data.metrics,
                run.data.params,
                sorted(data.dataset.digest for data in run.inputs.dataset_inputs),
                artifacts(run),
            )
            for name, run in runs.items()
        },
        "chart": chart(workspace, "champion_score"),
        "traces": sorted(span.outputs for trace in traces for span in trace.data.spans),
        "versions": sorted(version.tags["round"] for version in client.search_model_versions()),
        "champion": client.get_model_version_by_alias(workspace.slug, "champion").tags["round"],
    }


def chart(workspace, metric):
    client, runs = tracked(workspace)
    points = client.get_metric_history(runs["champion"].info.run_id, metric)
    return sorted((point.step, round(point.value, 3)) for point in points)


def predict(uri, workspace):
    script = (
        "import tandem, mlflow, pandas, sys\n"
        "model, rows = mlflow.pyfunc.load_model(sys.argv[1]), [{'x': 3.0}]\n"
        "print(*(model.predict(x)[0]['y'] for x in (rows, rows[0], pandas.DataFrame(rows))))"
    )
    name = f"models:/{workspace.slug}@champion"
    return command(sys.executable, "-c", script, name, env={"MLFLOW_TRACKING_URI": uri}).stdout


def test_each_round_has_its_report_traces_inputs_and_version(trained):
    found = contents(trained)
    assert found["chart"] == [(0, 0), (1, 1), (2, 2)]
    assert found["traces"] == ["1.0", "2.0", "shown", "shown"]
    assert (found["versions"], found["champion"]) == (["1", "2"], "2")
    *_, digests, files = found["runs"]["round-0002"]
    assert files == ["candidate.txt", "model", "report.html"]
    lock = git(trained.root, "show", "round-0002:dvc.lock")
    assert len(digests) == 3 and all(digest in lock for digest in digests)


@pytest.mark.parametrize("lost", [["mlflow.db", "mlruns"], ["mlruns"]], ids=["all", "artifacts"])
def test_a_lost_store_is_rebuilt(trained, workspace, lost):
    for path in (workspace.root / name for name in lost):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    for thorough in (False, True):
        catch_up(workspace, thorough)
        assert contents(workspace) == contents(trained)


def test_a_damaged_store_is_named(workspace):
    (workspace.root / "mlflow.db").write_text("not a database" * 100)
    assert "'tandem sync' builds them again" in tandem("sync", workspace.root, status=1).stderr


def test_a_moved_workspace_opens_and_its_champion_predicts_in_a_new_process(trained, workspace):
    catch_up(workspace)
    moved = Workspace(workspace.root.rename(workspace.root.with_name("moved 100% élsewhere")))
    catch_up(moved)
    assert contents(moved) == contents(trained)
    assert predict(f"sqlite:///{moved.root}/mlflow.db", moved) == "6.0 6.0 6.0\n"
    assert not workspace.root.exists()
    assert not list(moved.root.glob("mlruns/**/*.pkl"))


def test_a_team_server_catches_up(trained, workspace, tmp_path, monkeypatch):
    wanted, port = contents(trained), free_port(0)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    monkeypatch.setenv("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := f"http://127.0.0.1:{port}")
    with pytest.raises(Failure, match="MLflow is not up to date"):
        catch_up(workspace)
    store = ("--backend-store-uri", f"sqlite:///{tmp_path}/team.db", "--workers", 1)
    with background(sys.executable, "-m", "mlflow", "server", "--port", port, *store, cwd=tmp_path):
        until(lambda: listens(port))
        catch_up(workspace)
        assert contents(workspace) == wanted
        with open_store(workspace):
            model = mlflow.pyfunc.load_model(f"models:/{workspace.slug}@champion")
        assert model.predict([{"x": 3.0}]) == [{"y": 6}]
        assert tandem("ui", workspace.root).stdout.startswith(f"{uri}/#/experiments/")


@pytest.mark.slow
def test_a_version_says_how_to_load_it_and_mlflow_serves_its_example(trained, monkeypatch):
    version, port = champion(trained), free_port(0)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{trained.root}/mlflow.db")
    code = version.description.split("```")[1].removeprefix("python")
    assert command(sys.executable, "-c", code).stdout == "[{'y': 2.0}]\n"
    folder = Path(version.source.removeprefix("file://"))
    assert mlflow.models.Model.load(folder).signature.inputs
    options = ("-m", version.source, "--port", port, "--env-manager", "local")
    monkeypatch.setenv("PATH", f"{BIN}:{os.environ['PATH']}")
    with background(sys.executable, "-m", "mlflow", "models", "serve", *options):
        until(lambda: listens(port))
        example = json.loads((folder / "serving_input_example.json").read_text())
        reply = httpx.post(f"http://127.0.0.1:{port}/invocations", json=example, timeout=60)
    assert reply.json() == {"predictions": [{"y": 2.0}]}


def test_a_curve_arrives_while_its_stage_runs(workspace, tmp_path, monkeypatch):
    monkeypatch.setattr("tandem.tracking.live.LOOK_SECONDS", 0.1)
    catch_up(workspace)
    (hold := tmp_path / "hold train_student").touch()
    with ThreadPoolExecutor() as pool:
        night = pool.submit(run_night, workspace)
        try:
            run = until(lambda: night.done() or tracked(workspace)[1].get("round-0003"))
            assert run.info.status == "RUNNING"
            assert run.data.metrics == {"live/train_student/reward": 3}
        finally:
            hold.unlink()
        night.result()
    after = tracked(workspace)[1]["round-0003"]
    assert (after.info.run_id, after.info.status) == (run.info.run_id, "FINISHED")


def test_a_page_says_that_its_round_was_rolled_back_or_pruned(workspace):
    def page(number):
        return tracked(workspace)[1][f"round-000{number}"].data.tags["mlflow.note.content"]

    tandem("rollback", workspace.root, "--to", 1)
    assert "rolled back to round 1" in page(2) and "rolled back" not in page(1)
    run_round(workspace)
    catch_up(workspace)
    assert prune_runs(workspace, Keep(rounds=1, champions=1), dry_run=False) == [1, 2]
    assert "rolled back" in page(2) and "was pruned" in page(2) and "report.html" not in page(2)


def test_a_changed_reward_rescores_the_champion_and_marks_the_chart(workspace):
    hostile = "<script>alert(1)</script> {{ 7 * 7 }} ![x](y)"
    edit_params(workspace.root, {"task.bonus": 10, "task.name": hostile, "train_student.gain": 0})
    record = run_round(workspace)
    assert record.rescored and not record.promoted
    assert (record.score, record.baseline) == pytest.approx((12, 10))
    catch_up(workspace)
    assert chart(workspace, "champion_score") == [(0, 0), (1, 1), (2, 2), (2, 12), (3, 12)]
    assert (2, 1) in chart(workspace, "champion_rescored")
    runs = tracked(workspace)[1]
    assert "changed in round 3" in runs["champion"].data.tags["mlflow.note.content"]
    assert "task.bonus: null -> 10" in runs["round-0003"].data.tags["changes"]
    assert "Rescored" in tandem("status", workspace.root).stdout

    page = Path(tandem("report", workspace.root).stdout.strip()).read_text()
    assert "<script>" not in page and "&lt;script&gt;alert(1)&lt;/script&gt; {{ 7 * 7 }}" in page
    assert escape(hostile) in runs["round-0003"].data.tags["mlflow.note.content"]
    assert not set("<[*") & set(escape(hostile))


def test_an_export_outlives_its_workspace_and_overwrites_nothing(workspace, tmp_path):
    out = tmp_path / "models/best"
    tandem("export", workspace.root, "--out", out)
    before = hashes(out)
    with pytest.raises(BadInput, match="new or empty"):
        export(workspace, out)
    shutil.rmtree(workspace.root)
    assert hashes(out) == before
    assert json.loads((out / "champion.json").read_text())["round"] == 2
    assert Champion(out).predict([{"x": 2}]) == [{"y": 4}]


def champion(workspace):
    return tracked(workspace)[0].get_model_version_by_alias(workspace.slug, "champion")


@pytest.mark.slow
def test_an_earlier_checkout_or_an_older_copy_does_not_set_mlflow_back(
    workspace, tmp_path, monkeypatch
):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/team.db")
    older = Workspace(shutil.copytree(workspace.root, tmp_path / "older"))
    run_round(workspace)
    catch_up(workspace)
    before = contents(workspace)
    assert before["champion"] == "3"
    git(workspace.root, "checkout", "round-0001")
    for each in (workspace, older):
        assert "MLflow is ahead" in tandem("sync", each.root).stderr
        assert contents(workspace) == before

    edit_params(older.root, {"train_student.gain": 5})
    run_round(older)
    assert "another copy of this workspace" in tandem("sync", older.root, status=1).stderr
    assert contents(workspace) == before


def test_a_copy_from_before_a_rollback_does_not_undo_it(workspace, tmp_path, monkeypatch):
    catch_up(workspace)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{workspace.root}/mlflow.db")
    older = shutil.copytree(workspace.root, tmp_path / "older")
    tandem("rollback", workspace.root, "--to", 1)
    tandem("sync", older)
    assert champion(workspace).tags["round"] == "1"


def test_what_people_did_in_mlflow_outlives_syncs_pruning_and_a_move(workspace):
    client, runs = tracked(workspace)
    first, second = (runs[f"round-000{n}"].info for n in (1, 2))
    experiment, note = first.experiment_id, "mlflow.note.content"
    text = client.get_experiment(experiment).tags[note]
    client.set_experiment_tag(experiment, note, f"Ask Data first.\n{text}\nShipped on Monday.")
    client.set_tag(first.run_id, note, runs["round-0001"].data.tags[note] + "\nToo slow.")
    client.update_run(second.run_id, name="the good one")
    client.rename_experiment(experiment, "our toy")
    client.set_registered_model_alias(workspace.slug, "production", "2")
    (trace,) = client.search_traces(locations=[experiment], run_id=first.run_id)
    with open_store(workspace):
        mlflow.log_feedback(trace_id=trace.info.trace_id, name="right", value=False)

    def people_did(workspace):
        client, runs = tracked(workspace)
        assert sorted(runs) == ["champion", "round-0001", "round-0003", "the good one"]
        assert runs["round-0001"].data.tags[note].endswith("Too slow.")
        found = client.get_experiment(runs["champion"].info.experiment_id)
        assert found.name == "our toy"
        assert found.tags[note].endswith("Ask Data first.\n\nShipped on Monday.")
        assert found.tags[note].count("round 3") and "is round 2" not in found.tags[note]
        marked = client.get_model_version_by_alias(workspace.slug, "production")
        assert marked.run_id == runs["the good one"].info.run_id
        assert "model" in artifacts(runs["the good one"])
        assert (int(champion(workspace).version), champion(workspace).tags["round"]) == (3, "3")
        (trace,) = client.search_traces(
            locations=[found.experiment_id], run_id=runs["round-0001"].info.run_id
        )
        assert [(x.name, x.value) for x in trace.info.assessments] == [("right", False)]

    run_round(workspace)
    shutil.rmtree(workspace.root / "mlruns")
    catch_up(workspace, thorough=True)
    people_did(workspace)
    assert prune_runs(workspace, Keep(rounds=1, champions=1), dry_run=False) == [1]
    people_did(workspace)
    people_did(Workspace(workspace.root.rename(workspace.root.with_name("moved"))))
