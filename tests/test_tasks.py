"""A user's own Gymnasium task: its spaces, memory, mistakes, and a champion outside Tandem."""

import json
import math
import textwrap

import corridors
import gymnasium as gym
import numpy as np
import pytest
import torch
from corridors import SMALL
from gymnasium import spaces
from helpers import make_job, tiny_params
from PIL import Image

from tandem import STAGES, BadInput
from tandem.recipes.interface import Pair
from tandem.recipes.subgoals import RECIPE, plain
from tandem.recipes.subgoals.actions import Amounts
from tandem.recipes.subgoals.simulator import Exam, Simulator
from tandem.recipes.subgoals.tryout import try_out
from tandem.rounds.stage import Round
from tandem.workspace.state import State


def score_after_training(folder, level, overrides=None):
    settings = SMALL | {"task.level": f"corridors:{level}", "teacher.kind": "none"}
    job = make_job(folder, settings | (overrides or {}))
    State().save(folder / "parent")
    for stage in STAGES[:5]:
        Round(folder, RECIPE, job.params, job.cache).run(stage)
    pair = Pair(folder / "round/train_teacher", folder / "round/train_student")
    return np.mean(Simulator(job).scores(pair)), job, pair


def played(predict, env, episodes=40):
    won = 0
    for seed in range(episodes):
        observation, memory, over = env.reset(seed=seed)[0], "", False
        while not over:
            row = json.loads(
                json.dumps({"observation": plain.plain(observation), "memory": memory})
            )
            answer = predict(row)
            action, memory = np.array(answer["action"], env.action_space.dtype), answer["memory"]
            observation, reward, ended, cut, _ = env.step(action)
            over = ended or cut
        won += reward > 0
    return won / episodes


@pytest.mark.parametrize(
    "level", ["Walk", "VECTOR", "IMAGE", "TEXT", "TUPLE", "CONTINUOUS", "SEVERAL"]
)
def test_each_kind_of_observation_and_action_is_learnt_and_served(tmp_path, level):
    score, job, pair = score_after_training(tmp_path, level)
    assert score > 0.9  # without reading the sign, at most a half
    env = Simulator(job).setting.rules.task.environment(None)
    assert played(RECIPE.steps.predictor(job, pair), env, episodes=12) > 0.8


@pytest.mark.parametrize(("memory", "remembers"), [(16, True), (0, False)])
def test_only_a_student_with_a_memory_follows_a_sign_that_is_gone(tmp_path, memory, remembers):
    overrides = {"student.memory": memory, "train_student.steps": 8192}
    score, job, pair = score_after_training(tmp_path, "FORGETFUL", overrides)
    assert score > 0.9 if remembers else score < 0.7
    served = played(RECIPE.steps.predictor(job, pair), corridors.FORGETFUL.environment(None))
    assert (served > 0.85) == remembers


def test_memory_is_reset_with_each_episode_and_training_replays_what_was_done(tmp_path):
    job = make_job(
        tmp_path, {"task.level": "corridors:Walk", "student.memory": 8} | {"teacher.kind": "random"}
    )
    simulator = Simulator(job)
    rollout = simulator.rollout(job.parent, "training", 0, 4, repeat=True)
    steps = [rollout.step() for _ in range(30)][3:]
    inputs, fresh, values = (
        torch.stack([getattr(x, k) for x in steps]) for k in ("inputs", "fresh", "values")
    )
    assert fresh.any() and torch.equal((inputs[..., -32:] == 0).all(-1), fresh)
    replayed = simulator.student(job.parent.student).unroll(inputs, fresh)
    assert torch.allclose(replayed.value, values, atol=1e-6)


def test_a_gaussian_policy_on_paper():
    amounts = Amounts(spaces.Box(np.float32([0, -np.inf]), np.float32([10, np.inf])))
    policy = torch.tensor([[0.5, 0.0, math.log(2), 0.0]])
    action = amounts.sample(policy, np.array([[0.8413447, 0.0227501]]))  # +1 and -2 deviations
    assert action[0].tolist() == pytest.approx([2.5, -2], abs=1e-4)
    expected = -(1 + 4) / 2 - math.log(2) - math.log(2 * math.pi)
    assert amounts.log_prob(policy, action).item() == pytest.approx(expected, abs=1e-4)
    assert amounts.for_environment(action)[0] == pytest.approx([10, -2], abs=1e-4)
    kl = -math.log(2) + (4 + 0.25) / 2 - 0.5
    assert amounts.kl(policy, torch.zeros(1, 4)).item() == pytest.approx(kl)
    stuck = torch.tensor([[9.0, -9.0, 0.0, 0.0]] * 2)
    assert amounts.collapse(stuck) == 1 > 0.5 > amounts.collapse(policy)


def test_a_used_environment_gives_the_episode_of_a_new_one(tmp_path):
    job = make_job(tmp_path, {"task.level": "corridors:CONTINUOUS", "teacher.kind": "random"})
    used = Simulator(job)
    used.examine([Exam(job.parent, "gate", 1, 70)])
    assert used.scores(job.parent) == Simulator(job).scores(job.parent)


def test_a_state_keeps_its_types_from_step_to_step():
    state = {1: (b"\0", {"a"}, [None, 0.5]), ("x", 2): np.int8([[1, 2]]), "n": np.float32(0.1)}
    again = plain.unpack(json.loads(json.dumps(plain.pack(state, None))))
    assert repr(again) == repr(state)


def test_a_task_that_draws_nothing_is_shown_in_words(tmp_path):
    job = make_job(tmp_path, {"task.level": "corridors:Told", "teacher.kind": "random"})
    episodes = RECIPE.steps.play(job, job.parent, tmp_path / "shown.gif")
    assert "The sign pointed" in episodes[0].turns[0].given
    assert np.asarray(Image.open(tmp_path / "shown.gif").convert("L")).max() > 240


def test_weights_that_no_longer_fit_the_task_are_refused(tmp_path):
    pair = score_after_training(tmp_path, "Walk", {"train_student.steps": 16})[2]
    job = make_job(tmp_path, SMALL | {"task.level": "corridors:VECTOR"})
    with pytest.raises(BadInput, match="observations or actions differ"):
        Simulator(job).student(pair.student)


def own_task(folder, body, overrides=None):
    """A subclass of `Walk` with these methods, in the task/ of the current folder."""
    (folder / "task").mkdir()
    header = "import gymnasium as gym, numpy as np, random\nfrom corridors import *\n"
    code = f"{header}class Mine(Walk):\n{textwrap.indent(body, '    ')}\n"
    (folder / f"task/{folder.name}.py").write_text(code)
    level = {"task.level": f"{folder.name}:Mine", "teacher.kind": "random"}
    return make_job(folder, SMALL | {"rollouts.steps": 4096} | level | (overrides or {}))


def wrapped(wrapper):
    return (
        f"def environment(self, mode):\n    env = super().environment(mode)\n    return {wrapper}"
    )


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("def describe(self, s): return s['spot']", r"describe\(\{.*KeyError: 'spot' .*py, line 4"),
        ("def describe(self, s): print(s)", r"describe\(.*gave None, not a text"),
        ("def subgoals(self, s): return 'go left'", "must give a list of one or more texts"),
        ("def subgoals(self, s): return []", r"subgoals\(.*gave \[\]"),
        ("def subgoals(self, s): yield 1 / 0", "subgoals.* raised ZeroDivisionError"),
        ("def subgoals(self, s): return map(str, range(501))", "501 instructions"),
        ("def met(self, goal, s): return np.ones(2) > 0", "met gave .* not one bool"),
        ("def met(self, s): return True", "met.* raised TypeError"),
        ("met = Task.met", "methods are missing: met or narrate"),
        ("interchangeable = 'red'", "must be a list of words"),
        ("def track(self, s, a, seen): return seen | {'x': object()}", "gave a object"),
        ("def features(self, seen, told): return [1]", "not an array with a row for each"),
        ("def environment(self, mode): return 'Taxi-v4x'", "envpool has no 'Taxi-v4x'"),
        ("def environment(self, mode): return gym.make('Taksi-v4')", "Did you mean.*Taxi"),
        ("def environment(self, mode): return Corridor", "not a gymnasium.Env"),
        ("one = Walk().environment(None)\ndef environment(s, m): return s.one", "a new environ"),
        (wrapped("gym.wrappers.TransformReward(env, lambda r: np.nan)"), "the reward nan"),
        (
            wrapped("gym.wrappers.TransformObservation(env, lambda o: o | {'sign': 7}, None)"),
            r"observation\['sign'\] does not always fit its space",
        ),
        (
            wrapped("gym.wrappers.TransformAction(env, int, spaces.Dict(a=spaces.Discrete(2)))"),
            "the actions are Dict",
        ),
    ],
)
def test_a_mistake_is_named_in_the_authors_terms(tmp_path, monkeypatch, body, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(BadInput, match=f"(?s)task.level: .*{message}"):
        try_out(own_task(tmp_path, body))


@pytest.mark.parametrize(
    ("body", "warning"),
    [
        ("pass", None),
        ("def met(self, goal, s): return False", "never met"),
        ("def met(self, goal, s): return True", "after one step"),
        ("met = Task.met\ndef narrate(self, states): return 'It moved.'", "let the teacher judge"),
        ("def succeeded(self, *ending): return True", "always succeeds"),
        (wrapped("gym.wrappers.TransformReward(env, lambda r: 50 * r)"), "reward_weight: 0.02"),
        (wrapped("gym.wrappers.TransformReward(env, lambda r: random.random())"), "One seed"),
        (
            wrapped("gym.wrappers.TransformReward(env, lambda r: -1)"),
            "reward_weight: 0 it learns only to follow",
        ),
    ],
)
def test_a_task_that_would_learn_badly_gets_a_warning(tmp_path, monkeypatch, body, warning):
    monkeypatch.chdir(tmp_path)
    warnings = try_out(own_task(tmp_path, body)).warnings
    assert any(warning in line for line in warnings) if warning else not warnings


def test_descriptions_that_never_recur_get_a_warning(tmp_path, monkeypatch, models):
    monkeypatch.chdir(tmp_path)
    body = "def describe(self, state): return f'It is {random.random()} degrees.'"
    job = own_task(tmp_path, body, {"teacher.kind": "model", "teacher.model": models["t5"]})
    assert any("came only once" in line for line in try_out(job).warnings)


def test_an_episode_without_an_end_stops_the_round(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tandem.recipes.subgoals.environments.MAX_STEPS", 50)
    body = "def environment(self, mode): return gym.make('Pendulum-v1', max_episode_steps=-1)"
    job = own_task(tmp_path, body + "\ndef met(self, goal, state): return False")
    with pytest.raises(BadInput, match="max_episode_steps"):
        Simulator(job).scores(job.parent)


def test_strictness_needs_the_task_to_say_what_breaks_a_subgoal():
    with pytest.raises(BadInput, match=r"no method broken\(\)"):
        RECIPE.check(tiny_params({"task.level": "corridors:Walk", "task.strict": True}))


def test_an_environment_may_write_into_its_action_and_call_its_flag_success(tmp_path, monkeypatch):
    class Careless(gym.Env):
        action_space, observation_space = spaces.MultiDiscrete([2, 2]), spaces.Discrete(1)

        def reset(self, seed=None, options=None):
            return 0, {}

        def step(self, action):
            given.append(tuple(action))
            action -= 1
            return 0, 1.0, True, False, {"success": float(not action.any())}

    class Mine(corridors.Walk):
        def environment(self, render_mode):
            return Careless()

    given = []
    monkeypatch.setattr(corridors, "CARELESS", Mine, raising=False)
    job = make_job(tmp_path, {"task.level": "corridors:CARELESS", "teacher.kind": "none"})
    scores = Simulator(job).scores(job.parent)
    assert set(given) == {(0, 0), (0, 1), (1, 0), (1, 1)}
    assert sum(scores) == given.count((1, 1))
