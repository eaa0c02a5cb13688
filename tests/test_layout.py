"""The order of imports, and what the fingerprint of the code notices."""

import json
import os

import networkx
import pytest
from helpers import command, copy_checkout, edit_params, git, stages_run

import tandem
from tandem.fingerprint import file_of, fingerprint, modules, read_module

# A package imports only from later lines, and from the modules at the top of `tandem`.
LAYERS = (
    "__main__",
    "cli",
    "nights comparing serving",
    "tracking",
    "exports rounds",
    "workspace",
    "recipes",
    "agents",
    "text",
    "judging",
    "lm",
    "datasets learning cluster",
)


@pytest.fixture(scope="module")
def imports():
    files = {name: file for name in modules("tandem") if (file := file_of(name))}
    return [
        (name, other)
        for name, file in files.items()
        for other in read_module(file)[1]
        if other in files and other != name
    ]


def test_no_import_is_part_of_a_cycle(imports):
    assert len(imports) > 500
    assert list(networkx.simple_cycles(networkx.DiGraph(imports))) == []


def test_imports_point_down(imports):
    depths = {name: depth for depth, line in enumerate(LAYERS) for name in line.split()}
    for one, other in {(x.split(".")[1], y.split(".")[1]) for x, y in imports}:
        if one != other and file_of(f"tandem.{other}").name == "__init__.py":
            assert depths.get(one, len(LAYERS)) < depths[other], f"{one} imports {other}"


def test_every_public_name_is_in_the_docs(pytestconfig):
    page = (pytestconfig.rootpath / "docs/development.md").read_text()
    for name in tandem.__all__:
        assert getattr(tandem, name) and (f"`{name}`" in page or f"`{name}(" in page), name


def test_only_code_counts(tmp_path):
    def digest(text):
        (tmp_path / "module.py").write_text(text)
        return read_module(tmp_path / "module.py")[0]

    plain = digest("def double(x):\n    return 2 * x\n")
    assert plain == digest('"""One."""\n\n\ndef double(x):  # two\n    "Three."\n    return (2*x)')
    assert plain != digest("def double(x):\n    return 3 * x\n")


@pytest.mark.parametrize("package", ["gymnasium", "datasets", "rouge_score", "minigrid"])
def test_a_new_version_of_a_package_counts(package, tmp_path, monkeypatch):
    (task := tmp_path / "mine.py").write_text("import minigrid")  # which Tandem does not use
    before = fingerprint(own=[task])
    (newer := tmp_path / f"{package}-99.0.dist-info").mkdir()
    (newer / "METADATA").write_text(f"Name: {package}\nVersion: 99.0\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert fingerprint(own=[task]) == before | {package.replace("_", "-"): "99.0"} != before


@pytest.mark.slow
def test_the_checkout_is_a_pipeline_that_notices_a_changed_library(tmp_path):
    checkout = copy_checkout(tmp_path)
    edit_params(checkout, {"teacher.kind": "random", "threads": 1, "rollouts.steps": 64})

    def repro(stage):
        env = {"PYTHONPATH": os.fspath(checkout / "src")}
        return stages_run(command("dvc", "repro", stage, cwd=checkout, env=env))

    def append(name, text):
        with (checkout / "src/tandem" / name).open("a") as source:
            source.write(text)

    assert repro("rollouts") == {"warm_start", "intake", "rollouts"}
    assert git(checkout, "status", "--porcelain").split() == ["M", "params.yaml", "??", "dvc.lock"]
    assert "not a Tandem workspace" in command("tandem", "status", checkout, status=2).stderr
    append("learning/gae.py", "# why\n")
    append("recipes/review/loop.py", "X = 1\n")
    assert repro("rollouts") == set()
    append("learning/gae.py", "CHANGED = True\n")
    assert repro("warm_start") == {"warm_start"}
    assert "rollouts" in json.loads(command("dvc", "status", "--json", cwd=checkout).stdout)
