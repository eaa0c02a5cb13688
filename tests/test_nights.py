"""Nights with nobody there, on a real Prefect server."""

import os
import socket
import time
from datetime import UTC, datetime, timedelta

import httpx
import pytest
from helpers import (
    BIN,
    ask,
    background,
    command,
    edit_params,
    git,
    listens,
    nights,
    run_night,
    tandem,
    tracked,
    until,
    visited,
)

from tandem import STAGES, Failure
from tandem.nights.alerts import alert
from tandem.ports import free_port
from tandem.rounds.sandbox import Sandbox


def test_a_failed_night_shows_everywhere_until_a_retry_finishes_its_round(
    workspace, prefect, webhook, tmp_path
):
    edit_params(workspace.root, {"night.retries": 1})
    (tmp_path / "fail rollouts").touch()
    message = "The stage 'rollouts' of round 3 failed. RuntimeError: asked to fail"
    assert message in command("tandem", "run", workspace.root, status=1).stderr
    assert visited(tmp_path) == ["rollouts"] * 2
    night, run = nights(prefect)[0], tracked(workspace)[1]["round-0003"]
    assert night["state_type"] == run.info.status == "FAILED"
    assert message in night["state"]["message"] and message in run.data.tags["last_failure"]
    assert [(call["event"], call["message"]) for call in webhook] == [("failed", message)]

    (tmp_path / "fail rollouts").rename(tmp_path / "fail once feedback")
    edit_params(workspace.root, {"night.alert_after": 2, "train_student.gain": 0})
    done = command("tandem", "run", workspace.root, "--rounds", 5, "--hours", 0.0001)
    assert "asked to fail once\nTrying again" in done.stderr
    assert visited(tmp_path)[2:] == [*STAGES[:2], *STAGES[1:-1]]
    assert workspace.last_round() == 3  # the hours allow no other
    assert "Round 3. Refused" in nights(prefect)[0]["state"]["message"]
    again = tracked(workspace)[1]["round-0003"]
    assert (again.info.run_id, again.info.status) == (run.info.run_id, "FINISHED")
    assert [call["event"] for call in webhook] == ["failed", "stalled"]
    assert webhook[1]["message"].startswith("2 nights had no promotion. Refused")


@pytest.mark.parametrize(("slow", "last"), [("warm_start", 4), ("rollouts", 3)])
def test_a_long_warm_start_does_not_end_the_night(workspace, monkeypatch, slow, last):
    clock, run, late = time.monotonic, Sandbox.run, set()

    def slowly(self, stage, *given):
        run(self, stage, *given)
        late.add(stage)

    monkeypatch.setattr(Sandbox, "run", slowly)
    monkeypatch.setattr(time, "monotonic", lambda: clock() + 3600 * (slow in late))
    run_night(workspace, rounds=2, hours=1.5)
    assert workspace.last_round() == last


def test_bad_input_is_not_retried(workspace, prefect, tmp_path):
    (tmp_path / "refuse rollouts").touch()
    complaint = command("tandem", "run", workspace.root, status=2).stderr
    assert "data/rows.csv, line 3" in complaint and "Traceback" not in complaint
    assert visited(tmp_path) == ["rollouts"]


@pytest.mark.parametrize(
    ("minutes", "hours", "why"),
    [(0.01, None, " after 0.01 minutes"), (60, 1e-6, ", since the night")],
)
def test_a_stage_that_hangs_is_stopped(workspace, monkeypatch, minutes, hours, why):
    monkeypatch.setattr("tandem.nights.night.GRACE_SECONDS", 0)
    edit_params(workspace.root, {"night.stage_minutes": minutes})
    (workspace.root / "stages/fingerprint.py").write_text("import time\ntime.sleep(3600)")
    with pytest.raises(Failure, match=f"'fingerprint' of round 3 was stopped{why}"):
        run_night(workspace, hours=hours)
    assert git(workspace.root, "describe") == "round-0002"


def test_ctrl_c_keeps_the_finished_stages(workspace, prefect, webhook, tmp_path):
    (tmp_path / "hold preferences").touch()
    with background(BIN / "tandem", "run", workspace.root) as run:
        until(lambda: "preferences" in visited(tmp_path))
    assert run.returncode == 130
    assert nights(prefect)[0]["state_type"] == "CRASHED"
    assert git(workspace.root, "status", "--porcelain") == ""

    (tmp_path / "hold preferences").unlink()
    run_night(workspace)
    assert visited(tmp_path) == [*STAGES[:3], *STAGES[2:-1]]
    assert workspace.last_round() == 3 and webhook == []


def test_a_round_completes_while_the_servers_are_down(workspace, prefect, webhook, tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://user:s3cret@127.0.0.1:{deaf.getsockname()[1]}"
        env = {"MLFLOW_TRACKING_URI": url, "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0"}
        done = command("tandem", "run", workspace.root, env=env)
        assert "MLflow is not up to date" in done.stderr and workspace.last_round() == 3
        assert [call["event"] for call in webhook] == ["behind"]

        down = command("tandem", "run", workspace.root, env={"PREFECT_API_URL": url}, status=1)
        assert "PREFECT_API_URL" in down.stderr and "Traceback" not in down.stderr
    assert "s3cret" not in f"{done} {down} {webhook} {nights(prefect)}"
    tandem("sync", workspace.root)
    assert tracked(workspace)[1]["round-0003"].info.status == "FINISHED"


def test_a_temporary_server_that_cannot_start_names_its_cure(workspace):
    (home := workspace.root / ".tandem/prefect").mkdir(exist_ok=True)
    (home / "ready").touch()
    (home / "prefect.db").write_text("no database" * 100)
    assert f"delete {home}" in command("tandem", "run", workspace.root, status=1).stderr
    assert workspace.last_round() == 2


@pytest.mark.slow
def test_a_backlog_of_ticks_runs_one_night_and_a_late_ctrl_c_spoils_neither(workspace, prefect):
    flow, end = workspace.root / "flows/rounds.py", "    return Completed("
    ctrl_c = "    import signal; signal.raise_signal(signal.SIGINT)\n"
    before, after = flow.read_text().split(end)
    flow.write_text(before + ctrl_c + end + after)
    args = ("schedule", workspace.root, "--cron", "0 2 29 2 *", "--timezone", "Europe/Oslo")
    own = {"deployments": {"name": {"any_": [workspace.slug]}}}
    with background(BIN / "tandem", *args):
        deployment = until(lambda: ask(prefect, "deployments/filter", **own))[0]
        assert deployment["schedules"][0]["schedule"]["timezone"] == "Europe/Oslo"
        assert "already scheduled by process" in tandem(*args, status=2).stderr
    for days in (3, 2):
        due = {"scheduled_time": (datetime.now(UTC) - timedelta(days)).isoformat()}
        state = {"type": "SCHEDULED", "state_details": due}
        ask(prefect, f"deployments/{deployment['id']}/create_flow_run", state=state)

    env = os.environ | {"PREFECT_RUNNER_POLL_FREQUENCY": "1"}
    with background(BIN / "tandem", *args, env=env) as schedule:
        until(lambda: len(nights(prefect, **own)) == 2 or schedule.poll() is not None)
    assert [night["state_name"] for night in nights(prefect, **own)] == ["Skipped", "Completed"]
    assert workspace.last_round() == 3


@pytest.mark.slow
def test_a_cron_tick_fires_a_round_on_a_local_server_that_stops_on_exit(workspace):
    port = free_port(0)
    args = ("schedule", workspace.root, "--cron", "* * * * * */5", "--port", port)
    env = os.environ | {
        "PREFECT_RUNNER_POLL_FREQUENCY": "1",
        "PREFECT_SERVER_SERVICES_SCHEDULER_RECENT_DEPLOYMENTS_LOOP_SECONDS": "1",
    }
    with background(BIN / "tandem", *args, env=env) as schedule:
        url = schedule.stdout.readline().strip()
        assert url == f"http://127.0.0.1:{port}"
        assert "<title>Prefect" in httpx.get(url, follow_redirects=True).text
        night = until(lambda: nights(f"{url}/api"))[-1]
    assert night["auto_scheduled"] and night["state_name"] == "Completed"
    assert workspace.history().record(3).promoted
    assert schedule.returncode == 0 and not listens(port)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--cron", "nightly"], "'nightly' names no time"),
        (["--cron", "0 2 * * *", "--timezone", "oslo"], "Did you mean 'Europe/Oslo'?"),
        (["--cron", "0 2 * * *", "--hours", "nan"], "above 0"),
    ],
)
def test_a_bad_schedule_is_refused(workspace, options, message):
    assert message in tandem("schedule", workspace.root, *options, status=2).stderr


def test_a_webhook_gets_text_as_text_and_its_address_stays_secret(
    trained, webhook, monkeypatch, capsys
):
    alert(trained, "failed", "<!channel> & all")
    assert webhook[0]["text"].endswith("&lt;!channel&gt; &amp; all")
    capsys.readouterr()
    monkeypatch.setattr("tandem.nights.alerts._WAITS", (0,))
    monkeypatch.setenv("TANDEM_WEBHOOK_URL", os.environ["TANDEM_WEBHOOK_URL"] + " x")
    alert(trained, "failed", "again")
    assert "could not be called" in (warning := capsys.readouterr().err) and "s3cret" not in warning


@pytest.mark.parametrize(
    ("settings", "rounds", "why"),
    [
        ({"evaluate.pass_mark": -9}, 1, "passes 99% or more"),
        ({"feedback.metrics": {"new_answers": 0}}, 3, "nothing new to learn"),
    ],
)
def test_a_night_ends_when_it_can_gain_nothing(workspace, capfd, settings, rounds, why):
    edit_params(workspace.root, settings | {"train_student.gain": 0})
    run_night(workspace, rounds=4)
    assert workspace.last_round() == 2 + rounds and why in capfd.readouterr().err
