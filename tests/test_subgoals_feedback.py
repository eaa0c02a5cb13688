"""From stretches to advantages, pairs and judgements."""

from collections import defaultdict
from dataclasses import replace
from itertools import compress
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from helpers import tiny_params
from sklearn.linear_model import Ridge

from tandem.datasets.records import Preference
from tandem.recipes.subgoals import judging
from tandem.recipes.subgoals.babyai.grid import COLOURS
from tandem.recipes.subgoals.novelty import Novelty
from tandem.recipes.subgoals.prompts import NOTHING, judging_prompt
from tandem.recipes.subgoals.records import Stretch
from tandem.recipes.subgoals.regression import RIDGE, Regression
from tandem.recipes.subgoals.selection import make_pairs
from tandem.recipes.subgoals.values import Values, estimate, weigh

SETTINGS = tiny_params().preferences


def stretch(episode, situation, instruction, steps=1, reward=None, to="end", met=False):
    rewards = [0.0] * (steps - 1) + [reward or 0.0]
    return Stretch(
        *(episode, situation, situation, instruction, False, met, rewards, reward is not None, to),
        *([0] * steps, [], []),
    )


def pairs_of(stretches):
    """An option is any instruction that was given in the situation, unless a stretch has some."""
    given = defaultdict(set)
    for x in stretches:
        given[x.prompt].add(x.instruction)
    stretches = [replace(x, options=x.options or given[x.prompt]) for x in stretches]
    advantages = estimate(stretches, 0.9, COLOURS, seed=0)[1]
    return list(make_pairs(list(weigh(stretches, advantages, COLOURS, False, 1)), SETTINGS, 0))


def test_values_and_advantages_on_paper():
    stretches = [
        stretch(0, "a", "wait", to="a"),
        stretch(0, "a", "advance", steps=2, to="b"),
        stretch(0, "b", "finish", steps=2, reward=1.0),
    ]
    values, advantages = estimate(stretches * 5000, 0.5, (), seed=0)  # so that no prior counts
    # V(b) = 0.5 and V(a) = (0.5 V(a) + 0.25 V(b)) / 2
    assert [values.worth(x) for x in "ab"] == pytest.approx([1 / 12, 0.5], abs=1e-3)
    expected = pytest.approx([-1 / 24, 1 / 24, 0], abs=1e-3)
    assert advantages[:3, 0] == expected
    assert [values.advantage(s) for s in stretches] == expected


def test_values_that_were_stored_as_a_table_are_read_as_one():
    values = Values(0.9, {"You carry the red key.": 0.5}, COLOURS)
    assert [values.worth(f"You carry the grey {x}.") for x in ("key", "box")] == [0.5, 0]


def test_a_regression_has_scikit_learns_weights_and_a_means_standard_error():
    rng = np.random.default_rng(0)
    has, targets = rng.random((900, 3)) < 0.5, rng.normal(size=900)
    fit = Regression([list(compress("xyz", x)) for x in has], targets, range(900), 0)
    ridge = Ridge(RIDGE, fit_intercept=False).fit(has, targets)
    assert list(fit.weights().values()) == pytest.approx(ridge.coef_)
    for episodes, error in ((range(900), 1 / 30), (np.arange(900) // 9, 1 / 10)):
        mean = Regression([["x"]] * 900, targets[list(episodes)], episodes, 0)([["x"]])
        assert mean[0, 1:].std() == pytest.approx(error, rel=0.3)


def test_rewards_in_the_middle_of_a_stretch_count():
    costly = replace(stretch(0, "a", "go", steps=3, reward=0), rewards=[-1.0, -2.0, 8.0])
    assert Values(0.5).advantage(costly) == pytest.approx(-1 - 1 + 2)


def test_prompts_that_never_recur_teach_what_they_have_in_common():
    """Either thing of the mission pays, and no thing is named twice."""
    stretches = []
    for n in range(600):
        options = [f"fetch the thing{4 * n + k}" for k in range(4)]
        mission = f"Mission: get the thing{4 * n} or the thing{4 * n + 1}."
        seen = f"{mission} You see the thing{4 * n + 2}."
        tried = stretch(n, seen, options[n % 4], reward=float(n % 4 < 2))
        stretches.append(replace(tried, options=options))
    pairs = pairs_of(stretches)
    places = [[int(x.split("thing")[1]) % 4 for x in (p.chosen, p.rejected)] for p in pairs]
    assert len({x.prompt for x in pairs}) > 500
    assert {x for x, _ in places} == {0, 1} and {x for _, x in places} == {2, 3}


def test_the_task_reward_decides_and_meeting_an_easy_subgoal_earns_nothing():
    easy = [stretch(n, "a", "easy", reward=0.0, met=True) for n in range(20)]
    useful = [stretch(20 + n, "a", "useful", reward=n % 2 * 1.0) for n in range(20)]
    useless = [stretch(40 + n, "a", "useless", reward=0.0) for n in range(20)]
    assert [(p.chosen, p.rejected) for p in pairs_of(easy + useful)] == [("useful", "easy")]
    assert pairs_of(easy + useless) == []


def test_a_gap_that_noise_explains_seldom_makes_a_pair():
    def made(seed, better):
        luck = np.random.default_rng(seed).random(200)
        tries = [("xy"[n % 2], x < 0.4 + better * (n % 2)) for n, x in enumerate(luck)]
        return len(
            pairs_of([stretch(n, "a", t, reward=1.0 * won) for n, (t, won) in enumerate(tries)])
        )

    assert np.mean([made(seed, better=0) for seed in range(60)]) < 0.12  # 5% at two errors
    assert np.mean([made(seed, better=0.3) for seed in range(60)]) > 0.95


def test_a_lucky_try_or_two_makes_no_pair():
    usual = [stretch(n, "a", "usual", reward=0.0) for n in range(50)]
    assert pairs_of([*usual, stretch(50, "a", "lucky", reward=1.0)]) == []


def test_colours_share_evidence_and_each_pair_keeps_its_own():
    stretches = [
        stretch(
            10 * n + 2 * k + won, f"the {colour} key", f"{verb} the {colour} key", reward=1.0 * won
        )
        for n, colour in enumerate(["grey", "blue", "red"])
        for k in range(5)
        for verb, won in (("take", 1), ("leave", 0))
    ]
    assert {(p.prompt, p.chosen, p.rejected) for p in pairs_of(stretches)} == {
        (f"the {c} key", f"take the {c} key", f"leave the {c} key") for c in ("grey", "blue", "red")
    }


def test_an_event_is_judged_once_for_all_colours_among_all_that_was_on_offer():
    def log_probs(prompt, options):
        return np.array([len({*x.split()} & {*prompt.lower().split()}) + 0.0 for x in options])

    def seen(event, *options):
        return replace(stretch(0, "a", options[0]), options=options, events=[event])

    teacher = Mock(log_probs=Mock(side_effect=log_probs))
    stretches = [
        seen("They take a grey key", "take a blue key"),
        seen("They take a blue key", "wait", "take a blue key"),
        seen("They do nothing", "wait"),
    ]
    followed = judging.learn({}, judging.judge(teacher, stretches, COLOURS))
    assert teacher.log_probs.call_count == 2
    assert judging.follows(followed, "They take a green key", "take a green key", COLOURS)
    assert not judging.follows(followed, "They take a green key", "take a blue key", COLOURS)
    assert not judging.follows(followed, "They do nothing", "wait", COLOURS)
    assert not judging.follows(followed, "They wait", "wait", COLOURS)


@pytest.mark.parametrize(("tries", "held", "overruled"), [(200, 0, 1), (1, 0, 0), (1, 1, 1)])
def test_the_reward_overrules_a_judge_that_takes_a_vain_try_for_the_deed(tries, held, overruled):
    deeds = {"took it": (200, 0.6), "took it gently": (200, 0.9), "tried to": (tries, 0)}
    luck = np.random.default_rng(0)
    stretches = [
        replace(stretch(0, "a", "take", reward=float(luck.random() < pays)), events=[event])
        for event, (count, pays) in {**deeds, "did nothing": (600, 0.1)}.items()
        for _ in range(count)
    ]
    stretches = [replace(x, episode=n) for n, x in enumerate(stretches)]
    said = [Preference(judging_prompt(x), "take", NOTHING, 1, 0) for x in deeds]
    said.append(Preference(judging_prompt("did nothing"), NOTHING, "take", 1, 0))
    before = {judging_prompt("tried to"): NOTHING} if held else {}
    found = judging.overrule(said, stretches, estimate(stretches, 0.9, (), 0)[1], before, (), 0)
    assert [x.chosen for x in found[:3]] == ["take", "take", NOTHING if overruled else "take"]


def test_novelty_pays_once_in_an_episode_and_less_for_each_episode_that_was_there():
    novelty, seen = Novelty(), torch.tensor([[7, 7], [7, 8], [7, 7]], dtype=torch.uint8)[..., None]
    fresh = torch.tensor([[True, True], [False, False], [True, False]])
    expected = torch.tensor([[1, 2**-0.5], [0, 1], [3**-0.5, 0]])
    assert torch.allclose(novelty.of(seen, fresh), expected)
    assert novelty.of(seen[1:2], fresh[1:2]).tolist() == [[0, 0]]  # episodes go on between batches
