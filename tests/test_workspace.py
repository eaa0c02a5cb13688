"""What surrounds any recipe, tried with a toy one that joins without touching the stages."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import toy
from helpers import (
    command,
    edit_params,
    git,
    run_round,
    stages_run,
    tandem,
    tracked,
    until,
    visited,
)

from tandem import STAGES, BadInput, Failure, Workspace
from tandem.params import ParamsFile
from tandem.recipes import resolve
from tandem.rounds.draft import Draft
from tandem.rounds.runner import Runner
from tandem.rounds.stage import Round
from tandem.users import load_attribute
from tandem.workspace import state
from tandem.workspace.archive import Archive
from tandem.workspace.rollback import roll_back


def test_a_round_commits_its_inputs_as_they_were_and_nothing_else(workspace, tmp_path):
    root = workspace.root
    for name in ("notes.txt", "data/new.txt", "task/.env"):
        (root / name).write_text("mine")
    git(root, "add", "notes.txt")
    edit_params(root, {"train_student.gain": 2.0})
    command("dvc", "repro", cwd=root)  # an experiment, which must not become the parent
    (tmp_path / "log").unlink()

    (hold := tmp_path / "hold feedback").touch()
    with ThreadPoolExecutor() as pool:
        try:
            running = pool.submit(run_round, workspace)
            until(lambda: "feedback" in visited(tmp_path) or running.done())
            edit_params(root, {"train_student.gain": 50.0})
            refusals = [
                command("tandem", *args, root, status=2).stderr
                for args in (["run"], ["rollback", "--to", 1], ["prune"])
            ]
        finally:
            hold.unlink()

    assert all(f"is in use by process {os.getpid()} on" in refusal for refusal in refusals)
    assert running.result().score == pytest.approx(2 + 2)
    assert "gain: 2.0" in git(root, "show", "round-0003:params.yaml")
    assert git(
        root, "ls-tree", "-r", "--name-only", "HEAD", "data", "data.dvc", "task"
    ).split() == [*("data.dvc", "task/.gitkeep", "task/toy.py", "task/toy.yaml")]
    assert git(root, "status", "--porcelain").split() == ["A", "notes.txt", "M", "params.yaml"]
    assert Archive(root, 3).changes() == ["train_student.gain: 1.0 -> 2.0", "data/new.txt: added"]


def test_half_written_files_of_dvc_cost_no_finished_stage(workspace, tmp_path):
    (tmp_path / "fail feedback").touch()
    with pytest.raises(Failure, match="'feedback' of round 3 failed"):
        run_round(workspace)
    assert git(workspace.root, "describe") == "round-0002"
    assert git(workspace.root, "status", "--porcelain") == ""

    for name in (".tandem/draft/dvc.lock", ".tandem/draft/.dvc/tmp/rwlock", ".dvc/tmp/rwlock"):
        (workspace.root / name).write_text("{'half")
    (tmp_path / "fail feedback").unlink()
    assert run_round(workspace).round == 3
    assert visited(tmp_path) == [*STAGES[:2], *STAGES[1:-1]]


def test_data_that_dvc_tracks_is_recorded_as_the_round_saw_it_and_secrets_are_not(workspace):
    root, data = workspace.root, workspace.root / "data/large.bin"
    data.write_bytes(b"large")
    command("dvc", "add", data, cwd=root)
    data.unlink()
    with pytest.raises(BadInput, match="dvc pull"):
        run_round(workspace)

    data.write_bytes(b"larger")
    with (root / ".dvc/config").open("a") as config:
        config.write("['remote \"team\"']\n    url = s3://team\n    secret_access_key = s3cret\n")
    run_round(workspace)
    assert git(root, "ls-tree", "--name-only", "round-0003:data").split() == [
        *(".gitignore", ".gitkeep", "large.bin.dvc")
    ]
    assert "size: 6" in git(root, "show", "round-0003:data/large.bin.dvc")
    assert "s3://team" in (log := git(root, "log", "--patch")) and "s3cret" not in log
    assert "s3cret" in (root / ".dvc/config").read_text()
    assert stages_run(command("dvc", "repro", cwd=root)) == set()


def test_training_goes_on_from_a_rollback(workspace):
    tandem("rollback", workspace.root, "--to", 1)
    status = workspace.status()
    assert status["champion"] == 1 and len(status["rounds"]) == 2
    assert workspace.play().read_text() == "1.0"
    client, runs = tracked(workspace)
    version = client.get_model_version_by_alias(workspace.slug, "champion")
    assert version.run_id == runs["round-0001"].info.run_id

    edit_params(workspace.root, {"train_student.gain": 0.5})
    record = run_round(workspace)
    assert (record.round, record.promoted, record.rescored) == (3, True, False)
    assert record.score == pytest.approx(1.5)
    chart = [
        (row["step"], round(row["score"], 1)) for row in Archive(workspace.root, 3).curve("promote")
    ]
    assert chart == [(0, 0), (1, 1), (2, 2), (2, 1), (3, 1.5)]


def test_a_rollback_goes_to_a_champion_or_to_the_untrained_pair(workspace):
    edit_params(workspace.root, {"train_student.gain": "nan"})
    assert "not finite" in run_round(workspace).reason
    for to, message in ((3, "never was the champion"), (4, "There is no round 4")):
        with pytest.raises(BadInput, match=message):
            roll_back(workspace, to)
    assert workspace.status()["champion"] == 2
    tandem("rollback", workspace.root, "--to", 0)
    assert workspace.play().read_text() == "0.0"
    assert (
        tracked(workspace)[0].get_model_version_by_alias(workspace.slug, "champion").tags["round"]
        == "0"
    )


def test_an_edit_reruns_just_the_stages_that_it_affects(workspace):
    def repro():
        return stages_run(command("dvc", "repro", cwd=workspace.root))

    edit_params(workspace.root, {"promote.confidence": 0.9, "cluster.address": "127.0.0.1:9"})
    assert repro() == {"promote"}
    edit_params(workspace.root, {"train_student.gain": 2})
    assert repro() == {"train_student", "evaluate", "promote"}
    with (workspace.root / "task/toy.py").open("a") as source:
        source.write("# changed\n")
    assert repro() == {"warm_start", "intake", *STAGES[:-1]}


def test_stages_share_imports_until_the_threads_change_and_end_as_scripts_do(workspace, tmp_path):
    with (workspace.root / "stages/fingerprint.py").open("a") as script:
        script.write(
            f"import atexit, os\nlog = open({str(tmp_path / 'seen')!r}, 'a')\n"
            "atexit.register(log.write, f'{os.getppid()}:{os.environ[\"OMP_NUM_THREADS\"]} ')\n"
        )
    with closing(Runner()) as process:
        for threads in (1, 1, 2):
            edit_params(workspace.root, {"threads": threads})
            (draft := Draft(workspace, process)).start()
            draft.run("fingerprint")
    first, second, third = (seen.split(":") for seen in (tmp_path / "seen").read_text().split())
    assert first == second and (first[1], third[1]) == ("1", "2") and third[0] != first[0]


def test_a_change_that_the_parent_cannot_survive_is_refused(workspace):
    edit_params(workspace.root, {"student.size": 2})
    with pytest.raises(BadInput, match="Set it back, or start a new workspace"):
        workspace.check()


def test_a_newer_format_is_refused(workspace):
    (workspace.root / "workspace.json").write_text('{"format": 3, "name": "x"}')
    with pytest.raises(BadInput, match="Upgrade Tandem"):
        Workspace(workspace.root)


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
        file = ParamsFile.read(toy.RECIPE.defaults)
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


def test_two_workspaces_in_one_process_each_get_their_own_module(tmp_path):
    for name in "ab":
        (tmp_path / name / "task").mkdir(parents=True)
        (tmp_path / name / "task/same_name.py").write_text(f"WHOSE = '{name}'")
    assert [load_attribute("same_name:WHOSE", tmp_path / x, "name") for x in "aba"] == list("aba")
