"""What surrounds any recipe, tried with a toy one that joins without touching the stages."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time

import psutil
import pytest
import toy
from helpers import BIN, command, edit_params, git, hashes, stages_run
from mlflow import MlflowClient
from tandem.rounds.tracking import catch_up

from tandem import STAGES, BadInput, Draft, Workspace
from tandem.params import ParamsFile
from tandem.recipes import resolve
from tandem.rounds import state
from tandem.rounds.stages import Round


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A workspace after one round, which was tracked in a store that the user named."""
    root = tmp_path_factory.mktemp("toy") / "workspace"
    toy.install(root)
    command("tandem", "init", root, "--recipe", "toy:RECIPE")
    command("tandem", "run", root, env={"MLFLOW_TRACKING_URI": f"sqlite:///{root.parent}/team.db"})
    return root


@pytest.fixture
def root(trained, tmp_path, monkeypatch):
    monkeypatch.setenv("TOY_CONTROL", str(tmp_path))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/team.db")
    shutil.copy(trained.parent / "team.db", tmp_path)
    return shutil.copytree(trained, tmp_path / "workspace")


def visited(control):
    return (control / "log").read_text().split() if (control / "log").exists() else []


def start_and_hold(root, stage):
    (root.parent / f"hold {stage}").touch()
    process = subprocess.Popen([BIN / "tandem", "run", root])
    while stage not in visited(root.parent):
        assert process.poll() is None
        time.sleep(0.1)
    return process


def finish_round(workspace):
    """All of a round but its tracking."""
    draft = Draft(workspace)
    draft.start()
    for stage in STAGES:
        draft.run(stage)
    draft.commit()
    return draft


def run_names(uri, workspace):
    client = MlflowClient(uri)
    experiment = client.get_experiment_by_name(workspace.name).experiment_id
    return sorted(run.info.run_name for run in client.search_runs([experiment]))


def test_the_users_tracking_store_is_used(trained):
    uri = f"sqlite:///{trained.parent}/team.db"
    assert run_names(uri, Workspace(trained)) == ["champion", "round-0001"]
    assert not (trained / "mlflow.db").exists()


def test_a_round_commits_its_inputs_as_they_were_and_nothing_else(root):
    for name in ("notes.txt", "data/new.txt", "task/.env"):
        (root / name).write_text("mine")
    git(root, "add", "notes.txt")
    edit_params(root, {"train_student.gain": 2.0})
    command("dvc", "repro", cwd=root)  # an experiment, which must not become the parent
    (root.parent / "log").unlink()

    process = start_and_hold(root, "feedback")
    edit_params(root, {"train_student.gain": 50.0})
    second = command("tandem", "run", root, status=2)
    (root.parent / "hold feedback").unlink()
    assert process.wait(300) == 0

    assert "is in use by process" in second.stderr
    assert Workspace(root).status()["rounds"][-1]["score"] == pytest.approx(1 + 2)
    assert "gain: 2.0" in git(root, "show", "round-0002:params.yaml")
    assert git(root, "ls-tree", "-r", "--name-only", "HEAD", "data", "task").split() == [
        *("data/.gitkeep", "data/new.txt", "task/.gitkeep", "task/toy.py", "task/toy.yaml")
    ]
    assert git(root, "status", "--porcelain").split() == ["A", "notes.txt", "M", "params.yaml"]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT], ids=["kill", "Ctrl-C"])
def test_an_interrupted_round_leaves_no_process_and_is_finished_first(root, how):
    before = hashes(root / "round")
    process = start_and_hold(root, "train_student")
    children = psutil.Process(process.pid).children(recursive=True)
    assert any("uvicorn" in child.cmdline() for child in children)
    process.send_signal(how)
    assert process.wait(300) != 0
    alive = psutil.wait_procs(children, timeout=10)[1]
    assert [child for child in alive if child.status() != psutil.STATUS_ZOMBIE] == []
    assert hashes(root / "round") == before

    (root.parent / "hold train_student").unlink()
    command("tandem", "run", root)
    assert visited(root.parent) == [*STAGES[:5], "train_student", "evaluate"]
    assert git(root, "tag").split() == ["round-0001", "round-0002"]
    assert git(root, "status", "--porcelain") == ""


def test_a_failing_stage_ends_with_status_1_and_can_be_tried_again(root):
    (root.parent / "fail rollouts").touch()
    assert "'rollouts' of round 2 failed" in command("tandem", "run", root, status=1).stderr
    assert git(root, "describe") == "round-0001"
    assert git(root, "status", "--porcelain") == ""

    for damaged in ("dvc.lock", ".dvc/tmp/rwlock"):
        (root / ".tandem/draft" / damaged).write_text("{'half")
    (root.parent / "fail rollouts").unlink()
    draft = Draft(Workspace(root))
    draft.start()
    draft.run("rollouts")
    assert visited(root.parent) == ["rollouts"] * 2


def test_a_round_cut_off_after_its_commit_is_not_run_twice_and_mlflow_catches_up(root, monkeypatch):
    workspace, uri = Workspace(root), os.environ["MLFLOW_TRACKING_URI"]
    for _ in range(2):
        draft = finish_round(workspace)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "no-such-store://user:secret@localhost")
    draft.track()
    assert git(root, "describe") == "round-0002"
    assert Draft(workspace).number == 3

    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    for _ in range(2):
        catch_up(workspace)
    assert run_names(uri, workspace) == ["champion", "round-0001", "round-0002"]


def test_a_prefect_server_that_is_down_is_named(root):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}/api"
        message = command("tandem", "run", root, env={"PREFECT_API_URL": url}, status=1).stderr
    assert "PREFECT_API_URL" in message and "Traceback" not in message


def test_data_that_dvc_tracks_stays_out_of_git(root):
    (root / "data/large.bin").write_bytes(b"large")
    command("dvc", "add", "data/large.bin", cwd=root)
    finish_round(Workspace(root))
    assert git(root, "ls-tree", "--name-only", "round-0002:data").split() == [
        *(".gitignore", ".gitkeep", "large.bin.dvc")
    ]
    assert stages_run(command("dvc", "repro", cwd=root)) == set()


def test_a_tracking_error_shows_no_password(root, monkeypatch, capsys):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "no-such-store://user:secret@localhost")
    assert catch_up(Workspace(root)) is None
    warning = capsys.readouterr().err
    assert "no-such-store://localhost" in warning and "secret" not in warning


def test_the_users_code_reruns_the_stages(root):
    with (root / "task/toy.py").open("a") as source:
        source.write("# changed\n")
    assert stages_run(command("dvc", "repro", cwd=root)) == set(STAGES[:-1])


def test_a_change_that_the_parent_cannot_survive_is_refused(root):
    edit_params(root, {"student.size": 2})
    with pytest.raises(BadInput, match="Set it back, or start a new workspace"):
        Workspace(root).check()


def test_a_newer_format_is_refused(root):
    (root / "workspace.json").write_text('{"format": 2, "name": "x"}')
    with pytest.raises(BadInput, match="Upgrade Tandem"):
        Workspace(root)


def test_the_champion_is_gated_while_training_goes_on_or_restarts(tmp_path):
    state.State().save(tmp_path / "parent")
    expected = [  # the student's gain, the champion's round and skill, the skill in training
        (1.0, 1, 1.0, 1.0),
        ("nan", 1, 1.0, 1.0),
        (0.0, 1, 1.0, 1.0),
        (-3.0, 1, 1.0, 1.0),
        (0.5, 5, 1.5, 1.5),
    ]
    origins = []
    for gain, champion, best, training in expected:
        file = ParamsFile(toy.DEFAULTS)
        file.update({"train_student.gain": gain})
        for stage in STAGES:
            Round(tmp_path, *resolve(file, tmp_path)).run(stage)
        parent = tmp_path / "parent"
        shutil.rmtree(parent)
        shutil.copytree(tmp_path / "round/promote", parent)
        assert state.State.load(parent).champion == champion
        assert toy.skill(state.champion_pair(parent).student) == best
        assert toy.skill(state.training_pair(parent).student) == training
        origins.append(state.origin(state.training_pair(parent).student))
    assert origins == [1, 1, 3, 1, 5]


def test_importing_tandem_silences_every_dependency():
    probe = (
        "import tandem, json, dvc.analytics, huggingface_hub.constants as hub\n"
        "from mlflow.telemetry.utils import is_telemetry_disabled\n"
        "from prefect.settings import get_current_settings as settings\n"
        "print(json.dumps([dvc.analytics.is_enabled(), not hub.HF_HUB_DISABLE_TELEMETRY,"
        " not is_telemetry_disabled(), settings().server.analytics_enabled]))"
    )
    bare = {"PATH": os.environ["PATH"], "HOME": os.environ["HOME"]}
    out = subprocess.run([sys.executable, "-c", probe], env=bare, capture_output=True, check=True)
    assert json.loads(out.stdout) == [False] * 4
