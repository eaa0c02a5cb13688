import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

from tandem.params import ParamsFile
from tandem.recipes import resolve
from tandem.recipes.interface import Job, Pair
from tandem.recipes.subgoals import RECIPE

CHECKOUT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent


def command(*args, cwd=None, env=None, status=0):
    """Run a program as a user with the virtual environment activated would."""
    env = {**os.environ, "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", **(env or {})}
    done = subprocess.run(list(map(str, args)), cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done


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
