import json
from pathlib import Path

import numpy as np
import pytest
from helpers import command, git, hashes, tracked, visited
from scipy import stats

from tandem import STAGES, BadInput
from tandem.comparing.arms import arm_params
from tandem.comparing.command import compare
from tandem.comparing.showing import verdicts
from tandem.comparing.summary import summarise
from tandem.comparing.trial import Trial
from tandem.learning.bootstrap import over_seeds
from tandem.params import ParamsFile
from tandem.recipes import find_recipe, resolve
from tandem.users import users_files

ARMS = """
usual:
bold: {train_student.gain: 3.0}
harmful:
  train_student:
    gain: -1.0
"""


def test_a_comparison_resumes_is_tracked_and_leaves_the_rounds_alone(workspace, tmp_path):
    root, names = workspace.root, ["usual", "bold", "harmful"]
    (root / "arms.yaml").write_text(ARMS)
    before = workspace.status(), hashes(root / "parent")
    args = ("tandem", "compare", root, "--arms", ", ".join(names), "--seeds=2", "--rounds=2")

    (tmp_path / "fail once evaluate").touch()
    failed = command(*args, "--workers=1", status=1).stderr
    assert "usual, seed 0 failed. RuntimeError: asked to fail once" in failed
    found = json.loads(command(*args, "--json").stdout)
    assert sorted(visited(tmp_path)) == sorted([*STAGES[:-1] * 12, "evaluate"])

    # The gate keeps the untrained champion where training does harm.
    assert [found["arms"][x]["score"] for x in names] == pytest.approx([2, 6, 0])
    assert found["arms"]["harmful"]["as_trained"] < 0
    bold, half = found["arms"]["bold"], 1.96 / (2 * 200) ** 0.5
    assert (bold["low"], bold["high"]) == pytest.approx((6 - half, 6 + half), abs=0.02)
    assert [point["score"] for point in bold["curve"]] == pytest.approx([0, 3, 6])
    assert verdicts(found) == [
        "bold is better than usual: +4.000 (+4.000 to +4.000).",
        "harmful is worse than usual: -2.000 (-2.000 to -2.000).",
    ]

    assert compare(workspace, names, 2, 2, {"night.retries": 5}, None) == found
    assert len(visited(tmp_path)) == 6 * 12 + 1
    client, runs = tracked(workspace)
    top, arm = runs["compare usual, bold, harmful"], runs["arm bold"]
    assert arm.data.tags["mlflow.parentRunId"] == top.info.run_id
    assert arm.data.params["train_student.gain"] == "3.0"
    curve = client.get_metric_history(arm.info.run_id, "compare/score")
    assert {point.step: point.value for point in curve} == pytest.approx({0: 0, 1: 3, 2: 6})
    assert (workspace.status(), hashes(root / "parent")) == before
    assert git(root, "status", "--porcelain") == "?? arms.yaml"

    (tmp_path / "refuse rollouts").touch()
    (root / "data/rows.csv").write_text("new")
    with pytest.raises(BadInput, match=r"usual, seed 0: data/rows\.csv, line 3"):
        compare(workspace, ["usual"], 1, 1, {}, None)


@pytest.mark.slow
def test_steps_and_model_calls_are_counted_and_minutes_include_the_warm_start(base):
    recipe = find_recipe("guided", Path())
    file = ParamsFile.read(recipe.defaults)
    file.update({**recipe.tiny, **base, "threads": 1, "task.references": "answer"})
    arms = {
        name: [Trial.plan(Path("trials"), params, {}, users_files())]
        for name, params in arm_params(Path(), file, ["ppo", "mutual"]).items()
    }
    for (trial,) in arms.values():
        assert list(trial.run(1)) == [1]
    ppo, mutual = summarise(arms, 1, recipe)["arms"].values()

    completions = arms["mutual"][0].metric(1, "rollouts", "completions")
    assert (ppo["steps"], mutual["steps"]) == (3 * 16, 3 * 16 + completions)
    costs = [json.loads((x.round(1) / "costs.json").read_text()) for (x,) in arms.values()]
    assert costs[0]["train_student"]["model_calls"] == 3 * 16
    assert costs[1]["rollouts"]["model_calls"] == 8 * 3 + completions > 8 * 3
    assert ppo["score"] == pytest.approx(arms["ppo"][0].metric(1, "promote", "score"))
    one, other = (hashes(x.round(1) / "round/warm_start") for (x,) in arms.values())
    assert one == other and "student/adapter_model.safetensors" in one
    assert ppo["minutes"] == pytest.approx(sum(x["seconds"] for x in costs[0].values()) / 60)


@pytest.mark.parametrize("name", ["tutor", "subgoals", "review", "guided"])
def test_every_arm_of_a_recipe_is_valid_and_mutual_is_the_default(name):
    file = ParamsFile.read(find_recipe(name, Path()).defaults)
    recipe, params = resolve(file, Path())
    arms = arm_params(Path(), file, list(recipe.arms(params)))
    assert [x for x, arm in arms.items() if arm.flat() == file.flat()] == ["mutual"]


@pytest.mark.parametrize(
    ("text", "names", "message"),
    [
        ("a:", ["mutul"], "no arm 'mutul'. Did you mean 'mutual'"),
        ("a:", ["a", "a"], "name each arm once"),
        ("a: fast", ["a"], r"arms\.yaml, line 1: the arm 'a' must hold parameters"),
        ("a:\n  seed: 4", ["a"], "line 2: all arms have the same seed"),
        ("a: {feedback.lm: false}", ["a"], "The arm 'a': unknown key 'feedback.lm'. Did you mean"),
    ],
)
def test_a_wrong_arm_is_named(tmp_path, text, names, message):
    (tmp_path / "arms.yaml").write_text(text)
    with pytest.raises(BadInput, match=message):
        arm_params(tmp_path, ParamsFile.read(find_recipe("subgoals", Path()).defaults), names)


def test_the_interval_of_one_seed_matches_scipy():
    scores = np.random.default_rng(0).exponential(3, 100)
    low, high = stats.bootstrap([scores], np.mean, method="percentile", rng=0).confidence_interval
    assert over_seeds([scores]) == pytest.approx((scores.mean(), low, high), abs=0.08)


def test_cases_that_all_succeed_or_all_fail_leave_room_for_doubt():
    unseen = stats.binomtest(0, 20).proportion_ci(method="wilson").high
    assert over_seeds([[1.0] * 20]) == pytest.approx((1, 1 - unseen, 1))
    assert over_seeds([[0.0] * 20] * 2) == pytest.approx((0, 0, unseen))
    assert over_seeds([[0.0, 1.0] * 10], [[0.0, 1.0] * 10]) == pytest.approx((0, -unseen, unseen))


@pytest.mark.parametrize("spread_of_seeds", [0, 1])
def test_the_interval_of_three_seeds_holds_the_truth_as_often_as_it_says(spread_of_seeds):
    rng = np.random.default_rng(0)
    worlds = rng.normal(0, spread_of_seeds, (300, 3, 1)) + rng.choice([-1, 1], (300, 3, 40))
    found = [over_seeds(list(world)) for world in worlds]
    assert np.mean([x.low < 0 < x.high for x in found]) > 0.92
    assert np.median([x.high - x.low for x in found]) < 1.5 + 4 * spread_of_seeds
