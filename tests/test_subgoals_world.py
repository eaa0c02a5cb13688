"""The grammar, the words that the teacher reads, and rollouts on real BabyAI episodes."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import make_job

from tandem import BadInput
from tandem.recipes.subgoals import prompts
from tandem.recipes.subgoals.babyai import BabyAI, levels
from tandem.recipes.subgoals.babyai.features import features
from tandem.recipes.subgoals.babyai.grammar import is_met, options
from tandem.recipes.subgoals.babyai.grid import COLOURS, FRONT, HANDS, NOTHING, in_view, name, track
from tandem.recipes.subgoals.babyai.words import deed
from tandem.recipes.subgoals.episodes import episode_seeds
from tandem.recipes.subgoals.rules import Rules
from tandem.recipes.subgoals.simulator import Simulator
from tandem.recipes.subgoals.values import Values
from tandem.recipes.subgoals.world import Setting, World

RED_KEY, BLUE_BOX, LOCKED, OPEN = (5, 0, 0), (7, 2, 0), (4, 0, 2), (4, 0, 0)
KEY, BOX, DOOR = (next(iter(in_view(bytes(cell)))) for cell in (RED_KEY, BLUE_BOX, LOCKED))


def world_of(seeds):
    return World(Setting(Rules("UnlockPickup", Path())), seeds)


def state_of(cells, mission=""):
    return track(None, None, {"image": cells, "mission": mission})


def view(hands=None, front=None, beside=None, far=None):
    cells = np.zeros((7, 7, 3), np.uint8) + np.array([1, 0, 0], np.uint8)
    for place, cell in ((HANDS, hands), (FRONT, front), ((2, 5), beside), ((2, 4), far)):
        if cell:
            cells[place] = cell
    return cells


def play(folder, steps, overrides=None, envs=16, **mode):
    job = make_job(folder, {"teacher.kind": "random", **(overrides or {})})
    rollout = Simulator(job).rollout(
        job.parent, "training", 0, envs, repeat=True, record=True, **mode
    )
    return rollout, [rollout.step() for _ in range(steps)]


def test_options_are_the_whole_grammar_less_the_impossible_whatever_the_mission():
    task, cells = BabyAI("UnlockPickup"), view(None, LOCKED, RED_KEY, BLUE_BOX)
    offered = task.subgoals(state_of(cells, "go to the red door"))
    assert offered == task.subgoals(state_of(cells, "pick up a box"))
    assert set(offered) == {
        *("explore", "go to the red door", "go to the red key", "go to the blue box"),
        *("open the red door", "pick up the red key", "pick up the blue box"),
    }
    assert set(options(KEY, ((DOOR, 0), (BOX, 0)))) == {
        *("explore", "go to the red door", "go to the blue box", "drop the red key"),
        *("put the red key next to the red door", "put the red key next to the blue box"),
    }
    assert options(NOTHING, ()) == ("explore",)


@pytest.mark.parametrize(
    ("subgoal", "yes", "no"),
    [
        ("go to the red key", view(front=RED_KEY), view(beside=RED_KEY, front=BLUE_BOX)),
        ("pick up the red key", view(hands=RED_KEY), view(BLUE_BOX, RED_KEY)),
        ("open the red door", view(front=OPEN), view(front=LOCKED)),
        ("drop the red key", view(front=RED_KEY), view(hands=RED_KEY)),
        (
            "put the red key next to the blue box",
            view(None, RED_KEY, BLUE_BOX),
            view(None, RED_KEY, far=BLUE_BOX),
        ),
    ],
)
def test_when_a_subgoal_is_met(subgoal, yes, no):
    done, undone = (state_of(x) | {"handled": True} for x in (yes, no))
    assert is_met(subgoal, done) and not is_met(subgoal, undone)
    assert is_met(subgoal, state_of(yes)) != subgoal.startswith("open")  # it stood open already


@pytest.mark.parametrize(
    ("views", "words"),
    [
        ([view(front=RED_KEY), view(hands=RED_KEY)], "picked up the red key"),
        ([view(hands=RED_KEY), view(front=RED_KEY)], "dropped the red key"),
        ([view(RED_KEY, LOCKED), view(RED_KEY, OPEN)], "opened the red door"),
        ([view(far=BLUE_BOX), view(front=BLUE_BOX)], "went to the blue box"),
        ([view(), view(far=BLUE_BOX)], "explored and found the blue box"),
        ([view(RED_KEY), view(None, RED_KEY, BLUE_BOX)], "put the red key next to the blue box"),
        ([view(), view()], "did nothing"),
        ([view(far=BLUE_BOX), view(), view(far=BLUE_BOX)], "did nothing"),
    ],
)
def test_what_the_student_did_in_words(views, words):
    states = [state_of(views[0])]
    for cells in views[1:]:
        states.append(track(states[-1], 0, {"image": cells}))
    assert deed(*states[-2:]) == words


def test_recolouring_keeps_which_colours_are_equal():
    prompt = "the grey box, the red door, the grey key"
    assert prompts.rename(prompt, COLOURS) == "the red box, the green door, the red key"
    assert prompts.rename_like("open the red door", prompt, COLOURS) == "open the green door"
    assert prompts.rename(prompt, ()) == prompt


def test_the_student_sees_which_cell_the_instruction_names():
    def inputs(instruction):
        return features(view(front=RED_KEY)[None], [instruction])

    assert (inputs("go to the red key") != inputs("go to the blue key")).sum() == 1
    assert np.array_equal(inputs("go to the red key"), inputs("go to a key"))


def test_the_teacher_is_told_just_what_has_been_in_view_in_this_episode():
    world, ids, rng = world_of(range(8)), np.arange(8), np.random.default_rng(0)
    seen = [set() for _ in ids]
    for _ in range(160):
        for i in ids:
            cells = world.observations[i]["image"].reshape(-1, 3).tolist()
            seen[i] |= {name(6 * kind + colour) for kind, colour, _ in cells if 4 <= kind <= 7}
            told = world.setting.rules.describe(world.states[i]).partition("\n")[2]
            assert set(re.findall(r"\w+ (?:door|key|ball|box)", told)) == seen[i]
        result = world.step(ids, torch.tensor(rng.integers(7, size=8)))
        if len(ended := ids[result.terminated | result.truncated]):
            world.reset(ended)
            for i in ended:
                seen[i] = set()


def test_an_episode_depends_on_its_seed_and_not_on_the_others_beside_it():
    alone, crowd = world_of([7]), world_of([5, 6, 7, 8])
    for action in np.random.default_rng(0).integers(7, size=40):
        alone.step(np.array([0]), torch.tensor([action]))
        crowd.step(np.array([0, 2]), torch.tensor([0, action]))
        assert alone.states[0] == crowd.states[2]


def test_held_out_seeds_are_never_training_seeds():
    training, gate, score = (episode_seeds(kind, 0, 5000) for kind in ("training", "gate", "score"))
    assert max(training) < min(gate) <= max(gate) < min(score) <= max(score) < 2**31


def test_no_step_is_spent_on_a_reset_and_no_stretch_joins_two_episodes(tmp_path):
    rollout, steps = play(tmp_path, 2 * 72, {"task.level": "UnlockPickup"})
    assert len(rollout.successes) == 32 and not any(rollout.successes.values())
    for episode in rollout.successes:
        stretches = [s for s in rollout.stretches if s.episode == episode]
        assert sum(len(s.actions) for s in stretches) == 72
        assert not stretches[-1].terminated
        assert "carry nothing" in stretches[0].situation
        assert [s.situation for s in stretches[1:]] == [s.next_situation for s in stretches[:-1]]
    assert (steps[71].truncated | steps[71].met).all()
    assert not torch.equal(steps[71].next_inputs, steps[72].inputs)


def test_every_level_can_be_played(tmp_path):
    names = [level for level in levels() if not level.startswith("BabyAI-")]
    with pytest.raises(BadInput, match="never finishes"):
        BabyAI(names.pop(names.index("SynthS5R2")))
    assert len(names) > 90
    for level in names:
        rollout, _ = play(tmp_path, 20, {"task.level": level}, envs=2)
        assert rollout.stretches, level
        assert rollout.world.setting.rules.narrate(*rollout.world.states).startswith("The student")


def test_an_ending_without_reward_is_no_success(tmp_path):
    # On this level, picking up the wrong thing ends the episode.
    rollout, _ = play(tmp_path, 300, {"task.level": "PickupDistDebug"})
    endings = [stretch for stretch in rollout.stretches if stretch.terminated]
    assert {stretch.rewards[-1] > 0 for stretch in endings} == {True, False}
    assert all(rollout.successes[s.episode] == (s.rewards[-1] > 0) for s in endings)


@pytest.mark.parametrize("strict", [False, True])
def test_a_strict_stretch_ends_when_the_student_handles_anything(tmp_path, strict):
    rollout, _ = play(tmp_path, 200, {"task.level": "UnlockPickup", "task.strict": strict})
    unmet = (s for s in rollout.stretches if not s.met and "carry nothing" in s.situation)
    broken = [s for s in unmet if "carry nothing" not in s.next_situation]
    assert broken and all(s.actions[-1] == 3 for s in broken) == strict


def test_instructions_are_given_as_often_as_the_model_scores_them(tmp_path, models):
    overrides = {"teacher.kind": "model", "teacher.model": models["t5"], "teacher.temperature": 20}
    rollout, _ = play(tmp_path, 500, overrides, envs=32)
    asked = [s for s in rollout.stretches if "seen the red ball" in s.prompt]
    texts = ("explore", "go to the red ball", "pick up the red ball")
    scores = (
        Simulator(make_job(tmp_path, overrides)).teacher(None).log_probs(asked[0].prompt, texts)
    )
    shares = [np.mean([s.instruction == text for s in asked]) for text in texts]
    assert shares == pytest.approx((torch.tensor(scores) / 20).softmax(0).tolist(), abs=0.05)
    assert max(shares) - min(shares) > 0.15


def test_the_students_latest_advantage_is_in_the_teachers_next_prompt(tmp_path):
    start = "Mission: go to the red ball.\nYou carry nothing.\nYou have seen "
    (tmp_path / "none/student").mkdir(parents=True)
    Values(0.99, {f"{start}nothing.": 0.1, f"{start}the red ball.": 0.5}).save(
        tmp_path / "none/student"
    )
    rollout, _ = play(tmp_path, 200, {"teacher.realtime_feedback": True})
    latest, signs = {}, set()
    for stretch in rollout.stretches:
        if last := latest.get(stretch.episode):
            sign = "positive" if last.met and last.instruction == "explore" else "negative"
            assert f"last advantage was {sign}." in stretch.prompt
            signs.add(sign)
        else:
            assert "advantage" not in stretch.prompt
        latest[stretch.episode] = stretch
    assert len(signs) == 2


def test_in_a_crowded_level_the_options_give_nothing_away():
    task = BabyAI("GoToLocal")
    found, lost = (state_of(view(far=x), "go to the red key") for x in (RED_KEY, BLUE_BOX))
    assert task.describe(found) == task.describe(lost) and "box" not in task.describe(lost)
    assert task.subgoals(found) == task.subgoals(state_of(view(), "go to a grey ball"))
    assert len(task.subgoals(found)) == 1 + 2 * 18
    maze, doors = BabyAI("BossLevel"), [state_of(view(far=x)) for x in (None, OPEN, LOCKED)]
    assert {len(maze.subgoals(x)) for x in doors} == {1 + 2 * 24}
    seen = [maze.describe(x).rpartition("seen ")[2] for x in doors]
    assert seen == ["no locked door.", "no locked door.", "the locked red door."]


def test_with_rename_the_model_is_asked_once_and_each_option_keeps_its_score(tmp_path, models):
    def teacher(rename):
        job = make_job(tmp_path, {"teacher.model": models["t5"], "teacher.rename": rename})
        return Simulator(job).teacher(None)

    asked = teacher(False).log_probs("the red key", ("go to the green box", "go to the red key"))
    renaming = teacher(True)
    for colour in ("grey", "blue"):
        offered = f"go to the {colour} key", "go to the red box"
        assert renaming.log_probs(f"the {colour} key", offered).tolist() == asked[::-1].tolist()
    assert renaming._score.cache_info().misses == 1
