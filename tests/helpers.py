import hashlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import HTTPServer
from pathlib import Path

import httpx
import psutil
import typer
from typer.testing import CliRunner

from tandem import STAGES, cli
from tandem.errors import exit_on_error
from tandem.params import ParamsFile
from tandem.ports import free_port
from tandem.recipes import resolve
from tandem.recipes.interface import Job, Pair
from tandem.recipes.subgoals import RECIPE
from tandem.rounds.draft import Draft
from tandem.rounds.runner import Runner
from tandem.rounds.stage import Round
from tandem.tracking.store import open_store
from tandem.workspace.state import State

CHECKOUT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent
APP, RUNNER = typer.Typer(), Runner()  # all rounds share its processes


def command(*args, cwd=None, env=None, status=0):
    """Run a program as a user with the virtual environment activated would."""
    env = {**os.environ, "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", **(env or {})}
    done = subprocess.run(list(map(str, args)), cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def tandem(*args, status=0):
    """The command line in this process, which has its imports done."""
    done = CliRunner().invoke(APP, ["--", *map(str, args)], catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done


@APP.command()
def _main(args: list[str]):
    with exit_on_error():
        cli.app(args, prog_name="tandem")


@contextmanager
def background(*args, **options):
    """A program that gets Ctrl-C at the end of the block, and must leave no process behind."""
    options = {"stdout": subprocess.PIPE, "text": True, **options}
    with subprocess.Popen(list(map(str, args)), **options) as process:
        try:
            yield process
        finally:
            children = (
                [] if process.poll() is not None else psutil.Process(process.pid).children(True)
            )
            process.send_signal(signal.SIGINT)
            process.wait(120)
    alive = psutil.wait_procs(children, timeout=1)[1]
    until(lambda: all(not p.is_running() or p.status() == psutil.STATUS_ZOMBIE for p in alive), 20)


@contextmanager
def llama_server(model, *more):
    options = f"--jinja --host 127.0.0.1 --port {(port := free_port(0))} --threads 1 --parallel 1"
    with subprocess.Popen(
        ["llama-server", "-m", model, *options.split(), *map(str, more)]
    ) as server:
        try:
            root = f"http://127.0.0.1:{port}"
            until(lambda: server.poll() is not None or listens(port))
            until(lambda: httpx.get(f"{root}/health").is_success)
            yield root
        finally:
            server.kill()


def refusal_of_init(handler, model, folder):
    """What `init` says of a teacher, with `handler` as the hub on loopback."""
    with HTTPServer(("127.0.0.1", 0), handler) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(folder)}
        args = ("init", folder / "new", "--set", f"teacher.model={model}")
        message = command("tandem", *args, env=env, status=2).stderr
        hub.shutdown()
    return message


def until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return result


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def run_round(workspace):
    """A round without Prefect, MLflow or the remotes."""
    with workspace.lock():
        (draft := Draft(workspace, RUNNER)).start()
        for stage in draft.stages:
            draft.run(stage)
        draft.commit()
        draft.check_out()
        draft.finish()
    return workspace.history().rounds[-1]


def run_night(workspace, **budget):
    """A night without Prefect's server."""
    from tandem import Night

    with Night(workspace, **budget) as night:
        for step in night.steps():
            step.work()


def visited(control):
    """The toy recipe's stages that have started."""
    return (control / "log").read_text().split() if (control / "log").exists() else []


def tracked(workspace):
    """MLflow's client, and its runs by name."""
    with open_store(workspace) as store:
        runs = store.runs("")
        assert len({run.info.run_name for run in runs}) == len(runs)
        return store.client, {run.info.run_name: run for run in runs}


def artifacts(run):
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    return sorted(
        file.path for file in get_artifact_repository(run.info.artifact_uri).list_artifacts()
    )


def git(root, *args):
    identity = ("-c", "user.name=Test", "-c", "user.email=test@localhost")
    return command("git", *identity, *args, cwd=root).stdout.strip()


def copy_checkout(target):
    """A git repository with the checkout's files as they are now."""
    for name in git(CHECKOUT, "ls-files", "--cached", "--others", "--exclude-standard").split("\n"):
        if (CHECKOUT / name).is_file() and name != "dvc.lock":
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, target / name)
    git(target, "init", "--quiet")
    git(target, "add", "--all")
    git(target, "commit", "--quiet", "--message", "Copy")
    return target


def hashes(folder):
    files = (file for file in folder.rglob("*") if file.is_file())
    return {str(f.relative_to(folder)): hashlib.md5(f.read_bytes()).hexdigest() for f in files}


def edit_params(root, values):
    file = ParamsFile.read(root / "params.yaml")
    file.update(values)
    (root / "params.yaml").write_text(file.text())


def stages_run(repro):
    lines = repro.stdout.splitlines()
    return {line.split("'")[1] for line in lines if line.startswith("Running")} - {"fingerprint"}


def tiny_params(overrides=None):
    file = ParamsFile.read(RECIPE.defaults)
    file.update({**RECIPE.tiny, "threads": 1, **(overrides or {})})
    return resolve(file, Path())[1]


def make_job(folder, overrides=None):
    return Job(tiny_params(overrides), 1, "test", Pair.inside(folder / "none"), folder / "cache")


def run_stages(root, params, names=STAGES, recipe=RECIPE):
    """Each stage gets only the parameters that dvc.yaml declares, so reading another one fails."""
    if (root / "round/promote").exists():
        shutil.rmtree(root / "parent")
        shutil.copytree(root / "round/promote", root / "parent")
    else:
        State().save(root / "parent")
    stages = ParamsFile.read(CHECKOUT / "dvc.yaml").data["stages"]
    params, reports = tiny_params(params) if isinstance(params, dict) else params, {}
    for stage in ("warm_start", "intake", *names):
        declared = params.model_construct(
            **{k: getattr(params, k) for k in stages[stage]["params"]}
        )
        reports[stage] = Round(root, recipe, declared, root / "cache").run(stage)
    return reports


def ask(url, path, **body):
    def answer():
        response = httpx.post(f"{url}/{path}", json=body, timeout=60)
        return response.status_code != 503 and response  # Prefect's SQLite was busy

    return until(answer).raise_for_status().json()


def nights(url, **filters):
    """The flow runs that are over, the latest first."""
    over = {"state": {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED"]}}}
    return ask(url, "flow_runs/filter", flow_runs=over, sort="START_TIME_DESC", **filters)
