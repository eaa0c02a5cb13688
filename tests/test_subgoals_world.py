"""The grammar, the words that the teacher reads, and lessons on real BabyAI episodes."""

import numpy as np
import pytest
import torch
from helpers import make_job

from tandem.recipes.subgoals import prompts
from tandem.recipes.subgoals.episodes import episode_seeds
from tandem.recipes.subgoals.grammar import Verb, is_met, options
from tandem.recipes.subgoals.lesson import School
from tandem.recipes.subgoals.student import encode, features
from tandem.recipes.subgoals.values import Values
from tandem.recipes.subgoals.world import FRONT, HANDS, NOTHING, Situation, World, levels, things

RED_KEY, BLUE_BOX, LOCKED, OPEN = (5, 0, 0), (7, 2, 0), (4, 0, 2), (4, 0, 0)
KEY, BOX, DOOR = (int(things(np.array(cell))) for cell in (RED_KEY, BLUE_BOX, LOCKED))


def view(hands=None, front=None, beside=None, far=None):
    cells = np.zeros((7, 7, 3), np.uint8) + np.array([1, 0, 0], np.uint8)
    for place, cell in ((HANDS, hands), (FRONT, front), ((2, 5), beside), ((2, 4), far)):
        if cell:
            cells[place] = cell
    return cells


def play(folder, steps, overrides=None, envs=16, **mode):
    job = make_job(folder, {"teacher.kind": "random", **(overrides or {})})
    lesson = School(job).lesson(job.parent, "training", 0, envs, repeat=True, record=True, **mode)
    return lesson, [lesson.step() for _ in range(steps)]


def test_options_are_the_whole_grammar_less_the_impossible_whatever_the_mission():
    def texts(*situation):
        return {option.text for option in options(Situation(*situation))}

    seen = ((DOOR, 2), (KEY, 0), (BOX, 0))
    assert texts("go to the red door", NOTHING, seen) == texts("pick up a box", NOTHING, seen)
    assert texts("", NOTHING, seen) == {
        *("explore", "go to the red door", "go to the red key", "go to the blue box"),
        *("open the red door", "pick up the red key", "pick up the blue box"),
    }
    assert texts("", KEY, ((DOOR, 0), (BOX, 0))) == {
        *("explore", "go to the red door", "go to the blue box", "drop the red key"),
        *("put the red key next to the red door", "put the red key next to the blue box"),
    }
    assert texts("pick up the blue box", NOTHING, ()) == {"explore"}


@pytest.mark.parametrize(
    ("subgoal", "yes", "no"),
    [
        ((Verb.GO_TO, KEY, NOTHING), view(front=RED_KEY), view(beside=RED_KEY, front=BLUE_BOX)),
        ((Verb.PICK_UP, KEY, NOTHING), view(hands=RED_KEY), view(BLUE_BOX, RED_KEY)),
        ((Verb.OPEN, DOOR, NOTHING), view(front=OPEN), view(front=LOCKED)),
        ((Verb.DROP, KEY, NOTHING), view(front=RED_KEY), view(hands=RED_KEY)),
        (
            (Verb.PUT_NEXT, KEY, BOX),
            view(None, RED_KEY, BLUE_BOX),
            view(None, RED_KEY, far=BLUE_BOX),
        ),
    ],
)
def test_when_a_subgoal_is_met(subgoal, yes, no):
    met = is_met(np.array([subgoal] * 2), np.stack([yes, no]), np.ones(2, bool))
    assert met.tolist() == [True, False]


@pytest.mark.parametrize(
    ("views", "words"),
    [
        ([view(front=RED_KEY), view(hands=RED_KEY), view(hands=RED_KEY)], "picked up the red key"),
        ([view(hands=RED_KEY), view(front=RED_KEY)], "dropped the red key"),
        ([view(RED_KEY, LOCKED), view(RED_KEY, OPEN)], "opened the red door"),
        ([view(far=BLUE_BOX), view(front=BLUE_BOX)], "went to the blue box"),
        ([view(), view(far=BLUE_BOX)], "explored and found the blue box"),
        ([view(), view()], "did nothing"),
    ],
)
def test_what_the_student_did_in_words(views, words):
    assert prompts.narrate(np.stack(views)) == words


def test_recolouring_keeps_which_colours_are_equal_and_can_be_undone():
    prompt = "the grey box, the red door, the grey key"
    assert prompts.recolour(prompt) == "the red box, the green door, the red key"
    assert prompts.restore_colours("open the green door", prompt) == "open the red door"


def test_the_student_sees_which_cell_the_instruction_names():
    def inputs(instruction):
        return features(view(front=RED_KEY)[None], encode(instruction)[None], np.array([0]))

    assert (inputs("go to the red key") != inputs("go to the blue key")).sum() == 1
    assert torch.equal(inputs("go to the red key"), inputs("go to a key"))


def test_the_teacher_is_told_just_what_has_been_in_view_in_this_episode():
    world, ids, rng = World("UnlockPickup", range(8)), np.arange(8), np.random.default_rng(0)
    seen = [set() for _ in ids]
    for _ in range(160):
        for i in ids:
            seen[i] |= set(things(world.views[i]).ravel().tolist())
            told = world.situation(i)
            assert {thing for thing, _ in told.seen} | {told.carrying, NOTHING} == seen[i]
        result = world.step(ids, rng.integers(7, size=8))
        if len(ended := ids[result.terminated | result.truncated]):
            world.reset(ended)
            for i in ended:
                seen[i] = set()


def test_an_episode_depends_on_its_seed_and_not_on_the_others_beside_it():
    alone, crowd = World("UnlockPickup", [7]), World("UnlockPickup", [5, 6, 7, 8])
    for action in np.random.default_rng(0).integers(7, size=40):
        alone.step(np.array([0]), np.array([action]))
        crowd.step(np.array([0, 2]), np.array([0, action]))
        assert np.array_equal(alone.views[0], crowd.views[2])


def test_held_out_seeds_are_never_training_seeds():
    training, gate, score = (episode_seeds(kind, 0, 5000) for kind in ("training", "gate", "score"))
    assert max(training) < min(gate) <= max(gate) < min(score) <= max(score) < 2**31


def test_no_step_is_spent_on_a_reset_and_no_stretch_joins_two_episodes(tmp_path):
    lesson, steps = play(tmp_path, 2 * 72, {"task.level": "UnlockPickup"})
    assert len(lesson.successes) == 32 and not any(lesson.successes.values())
    for episode in lesson.successes:
        stretches = [s for s in lesson.stretches if s.episode == episode]
        assert sum(len(s.actions) for s in stretches) == 72
        assert not stretches[-1].terminated
        assert "carry nothing" in stretches[0].situation
        assert [s.situation for s in stretches[1:]] == [s.next_situation for s in stretches[:-1]]
    assert (steps[71].truncated | steps[71].met).all()
    assert not torch.equal(steps[71].next_inputs, steps[72].inputs)


def test_every_level_can_be_played(tmp_path):
    names = [name for name in levels() if not name.startswith("BabyAI-")]
    assert len(names) > 90
    for name in names:
        lesson, _ = play(tmp_path, 20, {"task.level": name}, envs=2)
        assert lesson.stretches, name
        for stretch in lesson.stretches:
            assert "The student" in prompts.rating_prompt(stretch.instruction, stretch.view_array())


def test_an_ending_without_reward_is_no_success(tmp_path):
    # On this level, picking up the wrong thing ends the episode.
    lesson, _ = play(tmp_path, 300, {"task.level": "PickupDistDebug"})
    endings = [stretch for stretch in lesson.stretches if stretch.terminated]
    assert {stretch.reward > 0 for stretch in endings} == {True, False}
    assert all(lesson.successes[s.episode] == (s.reward > 0) for s in endings)


@pytest.mark.parametrize("strict", [False, True])
def test_a_strict_stretch_ends_when_the_student_handles_anything(tmp_path, strict):
    lesson, _ = play(tmp_path, 200, {"task.level": "UnlockPickup", "task.strict": strict})
    held = [set(things(s.view_array()[:-1, *HANDS]).tolist()) for s in lesson.stretches]
    assert all(len(kinds) == 1 for kinds in held) == strict


def test_instructions_are_given_as_often_as_the_model_scores_them(tmp_path, models):
    overrides = {"teacher.kind": "model", "teacher.model": models["t5"], "teacher.temperature": 20}
    lesson, _ = play(tmp_path, 500, overrides, envs=32)
    asked = [s for s in lesson.stretches if "seen the red ball" in s.prompt]
    texts = ("explore", "go to the red ball", "pick up the red ball")
    scores = School(make_job(tmp_path, overrides)).teacher(None).log_probs(asked[0].prompt, texts)
    shares = [np.mean([s.instruction == text for s in asked]) for text in texts]
    assert shares == pytest.approx((torch.tensor(scores) / 20).softmax(0).tolist(), abs=0.05)
    assert max(shares) - min(shares) > 0.15


def test_the_students_latest_advantage_is_in_the_teachers_next_prompt(tmp_path):
    start = "Mission: go to the red ball.\nYou carry nothing.\nYou have seen "
    (tmp_path / "none/student").mkdir(parents=True)
    Values(0.99, {f"{start}nothing.": 0.1, f"{start}the red ball.": 0.5}).save(
        tmp_path / "none/student"
    )
    lesson, _ = play(tmp_path, 200, {"teacher.realtime_feedback": True})
    latest, signs = {}, set()
    for stretch in lesson.stretches:
        if last := latest.get(stretch.episode):
            sign = "positive" if last.met and last.instruction == "explore" else "negative"
            assert f"last advantage was {sign}." in stretch.prompt
            signs.add(sign)
        else:
            assert "advantage" not in stretch.prompt
        latest[stretch.episode] = stretch
    assert len(signs) == 2
