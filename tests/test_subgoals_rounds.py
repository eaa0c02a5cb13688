"""Whole rounds of the recipe in one process: the arms, and that each model learns."""

import json
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from corridors import SMALL
from helpers import hashes, make_job, run_stages, tiny_params

from tandem import STAGES
from tandem.datasets.records import Preference, read_json, read_records
from tandem.errors import BadInput
from tandem.learning.gae import gae
from tandem.params import ParamsFile
from tandem.recipes import resolve
from tandem.recipes.interface import Pair
from tandem.recipes.subgoals import RECIPE
from tandem.recipes.subgoals.actions import Choices
from tandem.recipes.subgoals.evaluation import _student_health
from tandem.recipes.subgoals.novelty import Novelty
from tandem.recipes.subgoals.predictor import Predictor
from tandem.recipes.subgoals.records import Stretch
from tandem.recipes.subgoals.rollout import Step
from tandem.recipes.subgoals.simulator import Simulator
from tandem.recipes.subgoals.training import _advantages
from tandem.recipes.subgoals.world import World
from tandem.rounds.gate import NewModel
from tandem.rounds.stage import Round
from tandem.workspace.state import State, origin

QUICK = {"train_student.steps": 1024, "rollouts.steps": 4096, "preferences.min_errors": 0.5}
QUICK |= {"evaluate.episodes": 8, "evaluate.gate_episodes": 8}


@pytest.mark.parametrize("kind", ["t5", "gpt2"])
def test_mutual_trains_both_models_round_after_round(tmp_path, models, kind):
    overrides = QUICK | {"teacher.model": models[kind], "teacher.temperature": 30}
    overrides["promote.max_collapse"] = 1  # random weights give every instruction almost nothing
    for number in (1, 2):
        reports = run_stages(tmp_path, overrides)
        assert origin(tmp_path / "round/train_teacher") == number
        assert origin(tmp_path / "round/train_student") == number
        assert reports["train_teacher"].curve[0]["margin"] == pytest.approx(0, abs=1e-4)
        assert reports["evaluate"].metrics["teacher_drift_from_parent"] > 0
        assert reports["preferences"].metrics["pairs"] and not reports["feedback"].metrics["events"]
    health = read_json(tmp_path / "round/evaluate/health.json")["teacher"]
    assert health["drift_from_start"] != health["drift_from_parent"]


@pytest.mark.parametrize(
    "arm",
    [
        {"feedback.rl": False},
        {"teacher.kind": "random", "teacher.model": "never/loaded"},
        {"teacher.kind": "none", "teacher.model": "never/loaded"},
    ],
    ids=["frozen", "random", "ppo"],
)
def test_the_other_arms_train_no_teacher(tmp_path, models, arm):
    reports = run_stages(tmp_path, QUICK | {"teacher.model": models["t5"]} | arm)
    assert not reports["preferences"].metrics["pairs"]
    assert not (tmp_path / "round/train_teacher/adapter_model.safetensors").exists()
    assert "no preference pairs" in reports["train_teacher"].note
    stretches = read_records(tmp_path / "round/rollouts/stretches-00000.parquet", Stretch)
    given = {stretch.instruction for stretch in stretches}
    assert (given == {"go to the red ball"}) == (arm.get("teacher.kind") == "none")


def test_realtime_feedback_reaches_the_next_rounds_prompts(tmp_path, models):
    overrides = QUICK | {"teacher.model": models["t5"], "teacher.realtime_feedback": True}
    for stages in (STAGES, STAGES[:3]):
        run_stages(tmp_path, overrides, stages)
    stretches = read_records(tmp_path / "round/rollouts/stretches-00000.parquet", Stretch)
    assert any("was positive" in stretch.prompt for stretch in stretches)
    pairs = read_records(tmp_path / "round/preferences/teacher/pairs.parquet", Preference)
    assert any("advantage" in pair.prompt for pair in pairs)


def test_the_reported_steps_are_all_the_steps_taken(tmp_path, monkeypatch):
    taken, step = [], World.step
    monkeypatch.setattr(World, "step", lambda w, ids, a: taken.append(len(ids)) or step(w, ids, a))
    State().save(tmp_path / "parent")
    params = tiny_params(
        {"teacher.kind": "random", "rollouts.steps": 17000, "train_student.steps": 2500}
    )
    reports = [Round(tmp_path, RECIPE, params).run(stage) for stage in STAGES[:-2]]
    assert sum(report.metrics.get("env_steps", 0) for report in reports) == sum(taken) == 19488


def test_another_seed_gives_other_data_and_weights(tmp_path):
    for seed in (0, 1):
        run_stages(
            tmp_path / str(seed),
            QUICK | {"teacher.kind": "random", "rollouts.steps": 256, "seed": seed},
        )
    first, second = (hashes(tmp_path / str(seed) / "round") for seed in (0, 1))
    for file in ("rollouts/stretches-00000.parquet", "train_student/model.safetensors"):
        assert first[file] != second[file]


@pytest.mark.parametrize(("learning_rate", "learns"), [(0.001, True), (0, False)])
def test_ppo_learns_the_papers_level_and_a_control_does_not(tmp_path, learning_rate, learns):
    overrides = {"teacher.kind": "none", "train_student.learning_rate": learning_rate}
    reports = run_stages(tmp_path, overrides | {"rollouts.steps": 0, "train_student.steps": 24576})
    assert reports["promote"].metrics["promoted"] == learns
    assert (reports["promote"].metrics["score"] > 0.8) == learns


@pytest.mark.parametrize("memory", [0, 8])
def test_advantages_are_those_from_valuing_what_every_step_led_to(tmp_path, memory):
    job = make_job(tmp_path, {"teacher.kind": "random", "student.memory": memory})
    simulator, settings = Simulator(job), job.params.train_student
    course, student = simulator.course(job.parent, 0, 16), simulator.student(job.parent.student)
    batch = Step._make(map(torch.stack, zip(*(course.step() for _ in range(90)), strict=True)))
    assert batch.terminated[:-1].any() and batch.truncated[:-1].any()
    with torch.no_grad():
        after = student(batch.next_inputs).value
    rewards = settings.reward_weight * batch.reward + settings.subgoal_bonus * batch.met
    ends, rates = (batch.terminated, batch.truncated), (settings.gamma, settings.gae_lambda)
    expected = gae(rewards, batch.values, after, *ends, *rates)
    torch.testing.assert_close(_advantages(student, batch, settings, Novelty()), expected)


def test_skipping_the_unset_flags_changes_no_output_and_no_gradient(tmp_path):
    job = make_job(tmp_path, {"teacher.kind": "random"})
    simulator = Simulator(job)
    student = simulator.student(job.parent.student)
    inputs = simulator.course(job.parent, 0, 16).step().inputs
    assert not inputs.any(0).all()
    values = student(inputs).value, student.value(student.body(inputs.float()))[:, 0]
    torch.testing.assert_close(*values)
    weights = list(student.body.parameters())
    torch.testing.assert_close(*(torch.autograd.grad(x.square().sum(), weights) for x in values))


def test_the_real_teacher_learns_from_the_student(tmp_path):
    overrides = {"rollouts.steps": 16384, "train_student.steps": 0, "train_teacher.steps": 8}
    reports = run_stages(tmp_path, overrides, STAGES[:4])
    assert reports["train_teacher"].curve[-1]["dpo_loss"] < 0.3
    assert reports["train_teacher"].curve[-1]["accuracy"] == 1


def test_random_subgoals_keep_the_judge_where_the_task_does_without_its_met(tmp_path):
    demo = QUICK | RECIPE.presets["demo"]
    arm = RECIPE.arms(make_job(tmp_path, demo).params)["random"]
    reports = run_stages(tmp_path, demo | arm, STAGES[:5])
    assert reports["rollouts"].metrics["subgoals_met"] == 0  # nothing is judged yet
    assert reports["train_student"].curve[-1]["subgoals_met"] > 0
    assert not reports["preferences"].metrics["pairs"]


@pytest.mark.parametrize("llm", [True, False])
def test_with_no_met_only_the_teachers_judgements_teach_the_student(tmp_path, llm):
    unruled = SMALL | {"task.level": "corridors:Unruled", "train_student.reward_weight": 0}
    unruled |= {"rollouts.steps": 512, "feedback.rl": False, "feedback.llm": llm}
    reports = run_stages(tmp_path, unruled, STAGES[:5])
    assert bool(reports["preferences"].metrics["judgements"]) == llm
    assert (reports["train_student"].curve[-1]["subgoals_met"] > 0.9) == llm

    pair = Pair(tmp_path / "none", tmp_path / "round/train_student")
    predict = Predictor(make_job(tmp_path, unruled), pair)
    memory = json.loads(predict({"observation": {"sign": 0, "place": [1]}})["memory"])
    for instruction, is_over in (("go right", llm), ("go left", False)):
        told = json.dumps(memory | {"instruction": instruction})
        after = predict({"observation": {"sign": 0, "place": [2]}, "memory": told})
        assert json.loads(after["memory"])["age"] == (1 if is_over else 2)


def test_stored_settings_of_endorsement_are_passed_over_but_cannot_be_set():
    text = RECIPE.defaults.read_text().replace(
        "  min_tries:", "  endorse_by: teacher\n  min_tries:"
    )
    file = ParamsFile(text)
    assert resolve(file, Path())[1] == resolve(ParamsFile.read(RECIPE.defaults), Path())[1]
    file.update({"preferences.endorse_by": "random"})
    with pytest.raises(BadInput, match="unknown key"):
        resolve(file, Path())


def test_a_table_learns_from_the_same_feedback_with_no_language_model(tmp_path):
    told = SMALL | {"task.level": "corridors:Told", "train_student.reward_weight": 0}
    table = {"teacher.kind": "table", "teacher.model": "never/loaded", "rollouts.steps": 8192}
    for _ in range(2):
        reports = run_stages(tmp_path, told | table | {"train_teacher.steps": 64})
    assert reports["promote"].metrics["score"] > 0.9
    said = {row["prompt"].split(".")[0]: row["new_says"] for row in reports["evaluate"].samples}
    assert said == {f"The sign pointed {side}": f"go {side}" for side in ("left", "right")}


def test_a_student_that_only_grows_surer_stays_within_the_limits():
    actions, limits = Choices(range(7), ()), tiny_params().promote
    even, sure, surer = (torch.eye(7).mul(gap).log_softmax(-1) for gap in (0, 18, 60))
    students = [Mock(actions=actions, return_value=Mock(policy=x)) for x in (sure, even, surer)]
    first, late = (_student_health([students[i] for i in x], None) for x in ((0, 1, 1), (2, 0, 1)))
    assert not any(NewModel(True, health).objection(limits) for health in (first, late))


def test_the_drift_guard_refuses_a_student_whose_training_ran_away(tmp_path):
    wild = {"teacher.kind": "random", "train_student.learning_rate": 10, "promote.max_collapse": 1}
    assert "the new student drifted too far" in run_stages(tmp_path, QUICK | wild)["promote"].note
