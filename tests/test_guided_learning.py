"""The five algorithms, the guide's own learning, and the gate's guards."""

import json
import math
import shutil
from pathlib import Path

import lock
import pytest
import torch
from guided import NEW, job_of, params_of, run
from helpers import hashes
from safetensors.torch import load_file

from tandem import STAGES
from tandem.datasets.records import Preference, read_records
from tandem.lm.scoring import read
from tandem.lm.tree import Tokens
from tandem.recipes.guided import openings
from tandem.recipes.guided.algorithms import AGGREVATED, PPO, PPO_PLUS_PLUS, mode_of
from tandem.recipes.guided.critic import Critic
from tandem.recipes.guided.episodes import Episode
from tandem.recipes.guided.guide import Ask, Guide
from tandem.recipes.guided.learning import Trainer
from tandem.recipes.guided.objective import own_log_probs
from tandem.recipes.guided.task import read_cases
from tandem.workspace import state

pytestmark = pytest.mark.usefixtures("base")
ALGORITHMS = ("ppo", "ppo++", "aggrevated", "lols", "d2lols")
LOOSE = {
    "promote.max_collapse": 1.0,
    "promote.max_drift_from_parent": 99,
    "promote.max_drift_from_start": 99,
}


def collect(job, mode, count=24):
    trainer = Trainer(job)
    cases = read_cases(job.params).draw("training", count)
    return trainer, trainer.collector.collect(mode, cases, 1)


@pytest.fixture(scope="module")
def doors(tmp_path_factory):
    return lock.build(tmp_path_factory.mktemp("lock"))


# The other two take turns at these.
@pytest.mark.parametrize("algorithm", ["ppo++", pytest.param("aggrevated", marks=pytest.mark.slow)])
def test_each_kind_of_guidance_finds_a_sparse_reward(doors, algorithm):
    """When it does varies with the last digits, so each has the benchmark's whole budget."""
    job = job_of(doors | {"train_student.algorithm": algorithm})
    settings, trainer, source = job.params.train_student, Trainer(job), read_cases(job.params)
    held_out = source.draw("score", 96)
    for step in range(1, settings.iterations + 1):
        mode = mode_of(settings, step - 1, job.seed("mode", step))
        cases = source.draw("training", settings.episodes, step)
        trainer.learn(mode, trainer.collector.collect(mode, cases, step), step)
        alone = trainer.collector.collect(PPO, held_out, -step) if step % 5 == 0 else []
        if sum(episode.reward for episode in alone) >= 3:  # three thousand times chance
            return
    pytest.fail("the learner never gave the code alone")


def test_ppo_does_not_find_it_and_says_so(doors):
    short = {"train_student.iterations": 30, "evaluate.prompts": 50}
    reports = run(doors | short | {"train_student.algorithm": "ppo"})
    verdict = reports["promote"].metrics
    assert verdict["baseline"] == verdict["score"] == verdict["promoted"] == 0
    assert "there was no signal" in reports["train_student"].note


def test_advantages_match_a_calculation_on_paper(base):
    settings = params_of(
        base
        | {
            "train_student.gamma": 0.5,
            "train_student.gae_lambda": 0.5,
            "train_student.kl_weight": 0.1,
        }
    ).train_student
    ratios, values = torch.tensor([10.0, 20.0, 30.0]), torch.tensor([1.0, 2.0, 4.0])

    def gains(mode):
        episode = Episode(None, None, 1, mode.own(1, 3), 8.0, None, ratios, None)
        return episode.advantages(values, settings).tolist()

    # Rewards 0, -2, 5 give the errors 0, -2, 1; rewards -1, 0, 8 give -1, 0, 4.
    assert gains(PPO_PLUS_PLUS) == pytest.approx([-0.4375, -1.75, 1])
    assert gains(AGGREVATED) == pytest.approx([-0.75, 1, 4])


@pytest.mark.parametrize("mode", [PPO, PPO_PLUS_PLUS, AGGREVATED], ids=lambda mode: mode.name)
@pytest.mark.parametrize("student", ["gpt2", "t5"])
def test_the_loss_sees_the_learners_own_tokens_at_a_ratio_of_1_despite_dropout(
    base, models, mode, student
):
    trainer, episodes = collect(job_of(base | {"student.model": models[student]}), mode)
    assert {x.k > 0 for x in episodes} == ({False} if mode == PPO else {False, True})
    own = [x for x in episodes if x.drawn]
    for x in own:
        assert x.drawn == (x.k if mode == AGGREVATED else len(x.tokens.completion) - x.k)
        assert x.log_ratios.abs().max() < 1e-4
    stored = torch.cat([x.log_probs[x.own] for x in own])
    now = own_log_probs(trainer.lm, [x.sample(None) for x in own], temperature=0.7)
    assert torch.allclose(now, stored, atol=1e-4)


def test_the_critic_is_fitted_on_what_was_rolled_out(base, monkeypatch):
    trainer, episodes = collect(job_of(base), AGGREVATED)
    fitted = []
    monkeypatch.setattr(Critic, "fit", lambda self, features, *rest: fitted.append(features))
    trainer.learn(AGGREVATED, episodes, 1)
    places = (fitted[0][:, -1] * 6).round().tolist()
    assert places == [t for x in episodes for t in range(x.k, len(x.tokens.completion))]


@pytest.mark.parametrize("unit", [0.001, 1000])
def test_a_critic_learns_returns_of_any_size_and_resumes(unit):
    features = torch.randn(256, 8, generator=torch.Generator().manual_seed(0)) * 50 + 300
    returns = unit * (features[:, 0] - 250) / 50
    critic = Critic(8, 0.003, Path("none"), 0)
    for step in range(20):
        critic.fit(features, returns, step)
    assert (critic(features) - returns).square().mean() < 0.05 * returns.var()
    critic.save(Path("critic"))
    assert torch.equal(Critic(8, 0.003, Path("critic"), 1)(features), critic(features))


def test_stored_log_probabilities_are_those_of_the_distribution_sampled(base):
    job = job_of(base | {"student.temperature": 0.3, "task.tokens": 2})
    trainer, case = Trainer(job), read_cases(job.params).draw("training", 1)[0]
    episodes = trainer.collector.collect(PPO, [case] * 1500, 1)
    firsts = [x.tokens.completion[0] for x in episodes]
    commonest = max(set(firsts), key=firsts.count)
    chance = episodes[firsts.index(commonest)].log_probs[0].exp().item()
    assert firsts.count(commonest) / 1500 == pytest.approx(chance, abs=0.04)


@pytest.mark.parametrize("name", ["gpt2", "llama", "t5", "bart"])
def test_a_text_reads_the_same_alone_and_beside_a_longer_one(models, name):
    from tandem.lm.model import load
    from tandem.lm.scoring import Question, log_probs

    lm = load(models[name])
    prompt, (ids,) = lm.encode("go", ["red ball"])
    longer = Tokens(lm.prompt_ids("go to the blue door now", 9), ids * 3)
    with torch.no_grad():
        beside = next(read(lm, [Tokens(prompt, ids), longer])).chosen.sum()
        assert torch.allclose(beside, log_probs(lm, [Question("go", ("red ball",))])[0], atol=1e-3)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_the_kl_penalty_holds_the_learner_back(base, algorithm):
    base |= {"train_student.algorithm": algorithm, "train_student.learning_rate": 0.01}
    base |= {
        "train_student.iterations": 6,
        "train_student.d2lols_switch": 3,
        "train_student.roll_in": 0.9,
    }
    free, held = (
        run(base | {"train_student.kl_weight": weight}, ["train_student"])["train_student"].curve
        for weight in (0, 100)
    )
    assert free[0]["reward"] == held[0]["reward"]
    assert held[-1]["kl"] < free[-1]["kl"]


def test_the_warm_start_is_the_baseline_and_the_supervised_term_keeps_teaching(base, learner):
    base |= LOOSE | {
        "student.model": learner,
        "task.references": "answer",
        "task.reward": "guided_rewards:balls",
    }
    base |= {"task.warm_start.steps": 30, "task.warm_start.learning_rate": 0.01, "task.tokens": 8}
    assert run(base)["promote"].metrics["baseline"] > 0.8

    def loss_after(weight):
        overrides = {
            "task.warm_start.steps": 0,
            "task.reward": "guided_rewards:length",
            "train_student.supervised_weight": weight,
        }
        job = job_of(
            base | overrides | {"train_student.learning_rate": 0.01, "train_student.epochs": 4}
        )
        trainer, episodes = collect(
            type(job)(**vars(job) | {"parent": NEW.inside(Path("none"))}), PPO
        )
        trainer.learn(PPO, episodes, 1)
        prompt, (ids,) = trainer.lm.encode("Task 1", ["go to the red ball"])
        return -next(read(trainer.lm, [Tokens(prompt, ids)])).chosen.mean().item()

    assert loss_after(10) < loss_after(0) - 1


def test_lols_mixes_its_modes_as_the_paper_does(base):
    settings = params_of(base | {"train_student.algorithm": "LOLS"}).train_student
    modes = [mode_of(settings, 0, seed) for seed in range(2000)]
    assert modes.count(PPO_PLUS_PLUS) / 2000 == pytest.approx(0.8, abs=0.03)
    assert set(modes) == {PPO_PLUS_PLUS, AGGREVATED}


def test_the_schedule_the_critics_and_the_reference_carry_over(base):
    base |= LOOSE | {"train_student.algorithm": "d2lols", "train_student.d2lols_switch": 4}
    base |= {"train_student.learning_rate": 0.003, "feedback.rl": False}
    asks = [Ask("Task 1", " go", 5, 7)]
    said = Guide(job_of(base), None).go_on(asks)
    curves, saved = [], []
    for _ in range(3):
        curves.append(run(base)["train_student"].curve)
        saved.append(hashes(NEW.student))
    assert [row["guide_rolls_out"] for curve in curves for row in curve] == [1] * 4 + [0] * 5
    assert json.loads((NEW.student / "progress.json").read_text()) == {"iterations": 9}
    guide, learner = (f"critics/{name}/weights.safetensors" for name in ("guide", "learner"))
    assert saved[0][guide] != saved[1][guide] == saved[2][guide] and learner not in saved[0]
    assert load_file(NEW.student / guide)["body.0.num_batches_tracked"] == 4 * 4
    assert len({each["adapter_model.safetensors"] for each in saved}) == 3
    assert all(abs(curve[0]["kl"]) < 1e-4 < abs(curve[-1]["kl"]) for curve in curves)
    assert Guide(job_of(base), Path("parent/training/teacher")).go_on(asks) == said


def test_openings_pair_up_only_past_their_noise(base):
    rewards = {" a": [1, 3], " b": [0, 0], " c": [-4, 4], " d": [9, None]}
    completions = [openings.Completion("p", x, x) for x in rewards for _ in range(2)]
    params = params_of(base | {"teacher.template": "Say {braces}: {prompt}"})
    values = openings.values(params, completions, [x for each in rewards.values() for x in each])
    assert list(openings.pairs(values, 1.0)) == [Preference("Say {braces}: p", " a", " b", 2, 1)]


def test_the_guide_learns_which_openings_helped(doors):
    untaught = {
        "task.reward": "guided_rewards:low",
        "teacher.model": doors["student.model"],
        "rollouts.prompts": 200,
        "rollouts.completions": 2,
        "train_teacher.learning_rate": 0.01,
        "train_student.iterations": 0,
    }
    run(doors | untaught, STAGES[:-2])
    shutil.copytree("parent", "first")
    useless = run(doors | untaught | {"task.reward": "guided_rewards:zero"}, STAGES[-2:])
    assert "the new teacher did no better than its parent" in useless["promote"].note
    assert state.origin(Path("parent/training/teacher")) == 0

    shutil.rmtree("parent")
    shutil.move("first", "parent")
    reports = run(doors | untaught, STAGES[3:])
    assert reports["train_teacher"].curve[0]["dpo_loss"] == pytest.approx(math.log(2), abs=1e-4)
    assert reports["evaluate"].metrics["opening_gain_low"] > 0
    assert not reports["promote"].metrics["promoted"]  # only the learner's own texts are scored
    assert state.origin(Path("parent/training/teacher")) == 1
    assert read_records(Path("round/preferences/teacher/openings.parquet"), Preference)


def test_the_gate_refuses_a_learner_that_games_its_reward(base, learner):
    base |= {
        "student.model": learner,
        "student.temperature": 2.0,
        "task.reward": "guided_rewards:balls",
    }
    base |= {
        "train_student.algorithm": "ppo",
        "train_student.iterations": 40,
        "train_student.episodes": 48,
    }
    base |= {"train_student.learning_rate": 0.02, "rollouts.prompts": 0}
    base |= {"promote.max_drift_from_parent": 99, "promote.max_drift_from_start": 99}
    reports = run(base)
    figures = reports["evaluate"].metrics
    assert figures["reward"] > figures["baseline_reward"] + 2
    assert figures["distinct_2"] < figures["baseline_distinct_2"] / 2 and figures["kl"] > 1
    assert not reports["promote"].metrics["promoted"]
    assert "the new student has collapsed" in reports["promote"].note
