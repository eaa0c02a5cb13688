"""Installed outside the checkout, where git has no user and the paths hold a space."""

import json
import os
import shutil
import site
import sys

import openai
import pytest
from helpers import background, command, copy_checkout, git, listens, until
from taught import ANSWERS, ask, lesson

from tandem.params import ParamsFile
from tandem.ports import free_port
from tandem.workspace.pins import take_fingerprint


def assert_same_code(root):
    ours = take_fingerprint(ParamsFile.read(root / "params.yaml"), {}, root)
    assert json.loads((root / "fingerprint.json").read_text()) == ours


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git URL"])
def test_init_and_run(tmp_path, prefect, learner, source):
    checkout, venv = copy_checkout(tmp_path / "checkout"), tmp_path / "my venv"
    command(sys.executable, "-m", "venv", "--without-pip", venv)
    # The dependencies are borrowed. The editable Tandem is not: Python reads no .pth file there.
    (next(venv.glob("lib/*/site-packages")) / "borrowed.pth").write_text(site.getsitepackages()[0])
    if source == "wheel":
        command(sys.executable, "-m", "build", "--no-isolation", cwd=checkout)
        package = next(checkout.glob("dist/*.whl"))
    else:
        package = f"git+{checkout.as_uri()}"
    pip = ("-m", "pip", "install", "--no-deps", "--no-index", "--no-build-isolation", "-I")
    command(venv / "bin/python", *pip, package)
    shutil.rmtree(checkout)

    config = tmp_path / "gitconfig"
    config.write_text("[user]\nuseConfigOnly = true\n")
    env = {"PATH": os.defpath, "GIT_CONFIG_GLOBAL": str(config), "GIT_CONFIG_NOSYSTEM": "1"}
    env["PATH"] += os.pathsep + os.path.dirname(shutil.which("git"))  # noqa: PTH120
    tandem, root = venv / "bin/tandem", tmp_path / "my first try"
    settings = [f"--set={key}={json.dumps(x)}" for key, x in lesson(root, learner).items()]
    command(tandem, "init", root, "--recipe", "tutor", *settings, env=env)
    assert_same_code(root)
    if source == "git URL":  # it builds the same wheel
        return
    assert "Warning" not in command(tandem, "run", root, env=env).stderr
    with background(tandem, "serve", root, "--port", port := free_port(0), env=os.environ | env):
        until(lambda: listens(port))
        client = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="none")
        assert ask(client, "5 key").choices[0].message.content == ANSWERS["key"]

    assert git(root, "log", "-1", "--format=%an: %s", "round-0001") == "Tandem: Round 1"
    assert_same_code(root)
    assert str(tmp_path) not in git(root, "log", "--patch")
