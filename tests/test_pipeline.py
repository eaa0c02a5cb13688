"""Two tiny rounds through the real git, DVC, Prefect and MLflow."""

import json
import shutil
import socket
import sqlite3
import sys
from contextlib import closing

import pytest
from browser import browse, review
from helpers import (
    BIN,
    background,
    command,
    git,
    hashes,
    listens,
    stages_run,
    tandem,
    until,
)
from mlflow import MlflowClient
from PIL import Image

from tandem import STAGES, BadInput, Champion, Workspace
from tandem.exports.champion import export
from tandem.params import ParamsFile

pytestmark = pytest.mark.slow
SETTINGS = {"threads": 1, "preferences.min_errors": 0.5, "teacher.temperature": 30}
PLAYER = """
import sys, tandem, envpool, mlflow, numpy as np
model, count = mlflow.pyfunc.load_model(sys.argv[1]), 64
envs = envpool.make("BabyAI-GoToRedBallNoDists-v0", "gymnasium", num_envs=count, seed=5)
seen, memories, won, playing = envs.reset()[0], [""] * count, 0, np.ones(count, bool)
while playing.any():
    actions, mission = np.zeros(count, np.int32), "go to the red ball"
    for i in np.flatnonzero(playing):
        observation = {"mission": mission, "image": seen["image"][i]}
        answer = model.predict([{"observation": observation, "memory": memories[i]}])[0]
        actions[i], memories[i] = answer["action"], answer["memory"]
    seen, reward, ended, cut, _ = envs.step(actions)
    won += (playing & (reward > 0)).sum()
    playing &= ~(ended | cut)
assert model.predict(model.input_example)[0]["instruction"]
print(won / count)
"""


@pytest.fixture(scope="module")
def root(tmp_path_factory, models):
    root = tmp_path_factory.mktemp("pipeline") / "my workspace"
    settings = SETTINGS | {"teacher.model": models["t5"]}
    tandem("init", root, "--tiny", *(f"--set={k}={v}" for k, v in settings.items()))
    done = command("tandem", "run", root, "--rounds", 2)
    assert all(f"] {stage}\n" in done.stderr for stage in STAGES)
    assert "Warning" not in done.stderr
    assert "95% interval" in done.stdout
    return root


@pytest.fixture
def copy(root, tmp_path):
    return shutil.copytree(root, tmp_path / "copy")


def test_each_round_is_one_commit_and_one_tag(root):
    assert git(root, "log", "--format=%s").split("\n")[:-1] == ["Round 2", "Round 1"]
    assert git(root, "tag").split() == ["round-0001", "round-0002"]
    assert git(root, "describe") == "round-0002"
    assert git(root, "status", "--porcelain") == ""
    assert not [f for f in git(root, "ls-files").split() if f.endswith((".parquet", "tensors"))]


def test_status(root):
    status = json.loads(command("tandem", "status", "--json", cwd=root).stdout)
    assert list(status) == ["recipe", "champion", "baseline", "rounds"]
    assert status["recipe"] == "subgoals"
    assert status["champion"] == max(row["round"] for row in status["rounds"] if row["promoted"])
    for number, row in enumerate(status["rounds"], start=1):
        assert set(row) == {"round", "promoted", "reason", "seconds", "score", "low", "high"}
        assert row["round"] == number and row["low"] <= row["score"] <= row["high"]
    assert status["rounds"][-1]["low"] > status["baseline"]


def test_prefect_ran_a_task_for_each_stage(root):
    with closing(sqlite3.connect(root / ".tandem/prefect/prefect.db")) as database:
        flows = database.execute("SELECT state_type FROM flow_run").fetchall()
        tasks = dict(database.execute("SELECT name, state_type FROM task_run"))
    assert flows == [("COMPLETED",)]
    assert {tasks[f"{stage}, round {n}"] for stage in STAGES for n in (1, 2)} == {"COMPLETED"}


def test_mlflow_holds_each_round_and_the_champions_chart(root):
    workspace = Workspace(root)
    client, status = MlflowClient(f"sqlite:///{root}/mlflow.db"), workspace.status()
    experiment = client.get_experiment_by_name(workspace.name).experiment_id
    runs = client.search_runs([experiment])
    assert sorted(run.info.run_name for run in runs) == ["champion", "round-0001", "round-0002"]
    runs = {run.info.run_name: run for run in runs}

    run, lock = runs["round-0002"], ParamsFile.read(root / "dvc.lock")
    assert run.data.params["task.level"] == "GoToRedBallNoDists"
    assert run.data.metrics["score"] == status["rounds"][1]["score"]
    assert run.data.tags["mlflow.source.git.commit"] == git(root, "rev-parse", "HEAD")
    assert run.data.tags["reason"] == status["rounds"][1]["reason"]
    assert run.data.tags["md5/rollouts"] in [o["md5"] for o in lock.get("stages.rollouts.outs")]
    for curve in ("train_student/curve/reward", "train_teacher/curve/loss"):
        assert len(client.get_metric_history(run.info.run_id, curve)) == 4
    table = client.load_table(experiment, "preferences_samples.json", [run.info.run_id])
    assert len(table) and {"prompt", "chosen", "rejected"} <= set(table.columns)

    chart = client.get_metric_history(runs["champion"].info.run_id, "champion_score")
    scores = [status["baseline"], *(row["score"] for row in status["rounds"])]
    assert sorted((point.step, point.value) for point in chart) == list(enumerate(scores))


def test_dvc_compares_rounds(copy):
    graph = command("dvc", "dag", "--dot", cwd=copy).stdout
    assert '"preferences" -> "train_student"' in graph
    assert '"train_teacher" -> "train_student"' not in graph
    diff = command("dvc", "metrics", "diff", "round-0001", "round-0002", "--json", cwd=copy)
    assert json.loads(diff.stdout)["reports/promote/metrics.json"]["score"]["diff"] > 0
    plots = command("dvc", "plots", "diff", "round-0001", "round-0002", "--json", cwd=copy)
    drawn = json.loads(plots.stdout)
    assert not drawn.get("errors")
    assert [plot[0]["revisions"] for plot in drawn["data"].values()] == [
        ["round-0001", "round-0002"]
    ] * 3


def test_repro_has_nothing_to_do_at_an_earlier_tag(copy):
    git(copy, "checkout", "--quiet", "round-0001")
    command("dvc", "checkout", cwd=copy)
    repro = command("dvc", "repro", cwd=copy)
    assert not stages_run(repro) and "'promote' didn't change" in repro.stdout
    assert git(copy, "status", "--porcelain") == ""
    assert "git switch" in command("tandem", "run", copy, status=2).stderr


def test_a_forced_round_elsewhere_gives_the_same_bytes(root, copy):
    shutil.rmtree(copy / ".tandem")
    assert stages_run(command("dvc", "repro", "--force", cwd=copy)) == {
        "warm_start",
        "intake",
        *STAGES,
    }
    assert "train_teacher/adapter_model.safetensors" in hashes(copy / "round")
    assert hashes(copy / "round") == hashes(root / "round")
    assert git(copy, "status", "--porcelain") == ""


def test_play_writes_a_gif(root):
    path = tandem("play", root).stdout.strip()
    with Image.open(path) as gif:
        assert gif.format == "GIF" and gif.n_frames > 5
    assert git(root, "status", "--porcelain") == ""


def test_the_registered_champion_plays_in_a_new_process(root):
    env = {"MLFLOW_TRACKING_URI": f"sqlite:///{root}/mlflow.db"}
    workspace = Workspace(root)
    played = command(sys.executable, "-c", PLAYER, f"models:/{workspace.slug}@champion", env=env)
    status = workspace.status()
    assert float(played.stdout) > (status["baseline"] + status["rounds"][-1]["low"]) / 2


def test_an_export_loads_with_peft_and_safetensors_alone(copy, tmp_path):
    from peft import AutoPeftModelForSeq2SeqLM
    from safetensors.torch import load_file

    out = export(Workspace(copy), tmp_path / "best")
    student = "student/model.safetensors"
    assert hashes(out)[student] == hashes(copy / "round/promote/champion")[student]
    shutil.rmtree(copy)
    assert load_file(out / student)
    teacher = AutoPeftModelForSeq2SeqLM.from_pretrained(out / "teacher")
    assert any("lora_B" in name for name in teacher.state_dict())
    with pytest.raises(BadInput, match=r"\['image'\] must fit .*7, 7, 3"):
        Champion(out).predict([{"observation": {"mission": "go", "image": [[1]]}}])


def test_mlflows_ui_answers_a_reviewer(root, tmp_path):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "--port" in command("tandem", "ui", root, "--port", port, status=2).stderr
    with background(BIN / "tandem", "ui", root, "--port", port) as ui, browse(chromium) as page:
        link = ui.stdout.readline().strip()
        assert link.startswith(f"http://127.0.0.1:{port}/")
        until(lambda: listens(port))
        review(page, link, Workspace(root), tmp_path)
    assert not listens(port)
