"""On a real Ray cluster. `test_cluster.py` runs these in a namespace that has only loopback."""

import ast
import os
import shutil
from collections import Counter
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import guided
import pytest
from helpers import edit_params, hashes, run_round, until
from two_nodes import ADDRESS, two_nodes

from tandem import BadInput, Failure, Workspace, cluster, create_workspace
from tandem.cluster import pool
from tandem.comparing import remote
from tandem.comparing.trial import Trial
from tandem.datasets.comparisons import Comparison
from tandem.judging.panels import judge_pairs
from tandem.judging.settings import Panel
from tandem.lm import sampling
from tandem.lm.model import load_frozen
from tandem.params import Cluster, ParamsFile
from tandem.users import users_files

FRAGILE = """
import os, signal
from pathlib import Path
from tandem.recipes.subgoals.babyai import BabyAI

class Fragile(BabyAI):
    def __init__(self):
        super().__init__(Path("data/level.txt").read_text())
        self.calls, self.log = 0, os.environ.get("ON_A_NODE")
        if self.log:
            import ray
            with open(self.log, "a") as log:
                print(ray.get_runtime_context().get_node_id(), os.getpid(), file=log)

    def describe(self, state):
        self.calls += 1
        if self.log and self.calls == 50 and not os.path.exists(self.log + ".killed"):
            Path(self.log + ".killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return super().describe(state)
"""


@pytest.fixture(scope="session")
def models():
    return ast.literal_eval(os.environ["MODELS"])


@pytest.fixture(scope="session", autouse=True)
def log():
    """The nodes' only shared file, in which a task notes who built it."""
    with TemporaryDirectory() as folder:
        os.environ["ON_A_NODE"] = str(log := Path(folder, "log"))
        with two_nodes(Path(os.environ["HIDDEN"])):
            del os.environ["ON_A_NODE"]
            yield log


def test_a_round_in_which_a_worker_is_killed_has_the_local_bytes(tmp_path, models, log):
    for name, text in {"task/fragile.py": FRAGILE, "data/level.txt": "GoToRedBallNoDists"}.items():
        (file := tmp_path / "here" / name).parent.mkdir(parents=True)
        file.write_text(text)
    settings = {"task.level": "fragile:Fragile", "teacher.model": models["t5"], "threads": 1}
    settings |= {"rollouts.steps": 16384 + 1024, "train_student.steps": 2048}
    settings |= {"preferences.min_errors": 0.5, "teacher.temperature": 30}
    here = create_workspace(tmp_path / "here", overrides=settings, tiny=True)
    there = Workspace(shutil.copytree(here.root, tmp_path / "there"))
    edit_params(there.root, {"cluster.address": ADDRESS})
    for workspace in (here, there):
        run_round(workspace)
        (workspace.root / "reports/timing.json").unlink()

    assert (here.root / "round/train_teacher/adapter_model.safetensors").exists()
    for folder in ("round", "reports"):
        assert hashes(there.root / folder) == hashes(here.root / folder)
    assert log.with_suffix(".killed").exists()
    builds = Counter(log.read_text().splitlines())
    assert set(builds.values()) == {1}
    assert len({line.split()[0] for line in builds}) == 2


def test_texts_and_verdicts_are_the_local_ones_and_a_model_loads_once(base, models, monkeypatch):
    monkeypatch.setattr(sampling, "BATCH_TOKENS", 256)
    base |= {"task.references": "answer", "train_student.iterations": 1}
    answers = [(f"go to {n} balls", "the red door") for n in range(8)]
    pairs = [Comparison("Where?", *both) for both in answers]
    debate = Panel(models=[models["t5"]], kind="debate", debate={"rounds": 1, "tokens": 3})
    panels = (Panel(models=[models["t5"], models["llama"]], tie_below=0.0), debate)

    def results(cache):
        guided.run(base, ("warm_start", *guided.STAGES[:-1]))
        return hashes(Path("round")), [judge_pairs(pairs, panel, cache) for panel in panels]

    workers = pool.Pool(Cluster(address=ADDRESS), 1, Path("cache"), models.values())
    expected = results(Path("local"))
    with workers.spreading():
        assert results(Path("cache")) == expected
        assert (
            Path("cache/scores.sqlite").stat().st_size >= Path("local/scores.sqlite").stat().st_size
        )
        assert not any(cluster.spread(os.path.exists, [models["t5"], str(Path.cwd())]))
        lm = load_frozen(models["gpt2"], None, 512)
        assert 1 <= len(set(cluster.spread(id, [lm] * 6))) <= 2

        with pytest.raises(BadInput, match="leave no room in a context of 128"):
            list(cluster.spread(partial(lm.prompt_ids, "go"), [1000]))
        with pytest.raises(Failure, match="ZeroDivisionError"):
            list(cluster.spread(partial(divmod, 1), [0]))
        with pytest.raises(Failure, match="3 workers died on one shard"):
            list(cluster.spread(os._exit, [1]))


def test_workers_share_their_answers_while_the_ledger_lives(tmp_path):
    import ray

    def ask(answer):
        code = f"__import__('tandem.runtime').runtime.current().share('why?', lambda: {answer!r})"
        return next(cluster.spread(eval, [code]))

    with (workers := pool.Pool(Cluster(address=ADDRESS), 1, tmp_path, [])).spreading():
        assert ask(b"first") == ask(b"second") == b"first"
        ray.kill(workers._ledger)
        until(lambda: ask(b"third") == b"third")


def test_arms_on_one_worker_have_the_local_bytes(base):
    file = ParamsFile.read(guided.RECIPE.defaults)
    file.update({**guided.RECIPE.tiny, **base, "threads": 1, "train_student.iterations": 1})
    here, there = (Trial.plan(Path(x), file, {}, users_files()) for x in ("here", "there"))
    assert list(here.run(2)) == [1, 2]
    remote.complete({"arm": there}, 2, Cluster(address=ADDRESS, workers=1), users_files())
    for number in (1, 2):
        ours, theirs = (hashes(trial.round(number)) for trial in (here, there))
        assert ours | {"costs.json": ""} == theirs | {"costs.json": ""}
        ours, theirs = (trial.cost(number, guided.RECIPE) for trial in (here, there))
        assert ours["model_calls"] == theirs["model_calls"]
