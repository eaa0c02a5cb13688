"""Tries a task with random instructions and the untrained student, then the teacher."""

import math
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tandem.learning.optimizer import resume_adam
from tandem.lm.hub import MAX_TOKENS
from tandem.recipes.interface import Job, Pair
from tandem.recipes.subgoals import judging, plain
from tandem.recipes.subgoals.curriculum import reached
from tandem.recipes.subgoals.params import SubgoalsParams
from tandem.recipes.subgoals.prompts import NOTHING, rename
from tandem.recipes.subgoals.records import Stretch
from tandem.recipes.subgoals.rollout import Rollout
from tandem.recipes.subgoals.rules import brief
from tandem.recipes.subgoals.simulator import Simulator
from tandem.recipes.subgoals.teacher import Teacher
from tandem.recipes.subgoals.training import train_ppo
from tandem.recipes.subgoals.traits import of_choice
from tandem.recipes.subgoals.world import World
from tandem.recipes.tryout import Tryout, learning_pace, timed

EPISODES, SECONDS = 48, 8
_ENOUGH = 20  # tries of an instruction, to say anything of it
_PAIRINGS, _EVENTS = 4, 12


def try_out(job: Job[SubgoalsParams]) -> Tryout:
    params, pair = job.params, Pair.inside(job.cache / "untrained")
    taught = params.teacher.kind != "none"
    blind = params.teacher.model_copy(update={"kind": "random"} if taught else {})
    simulator = Simulator(replace(job, params=params.model_copy(update={"teacher": blind})))
    spaces = simulator.setting.environments
    # A success's standard deviation is largest at 50%.
    out = Tryout(gate_cases=params.evaluate.gate_episodes, spread=0.5)
    out.found["Task"] = (
        f"{params.task.level} has the observations {brief(spaces.observation_space)} and the "
        f"actions {brief(spaces.action_space)}."
    )
    _try_seeds(job, simulator, pair, out)

    first = reached(params.task, pair.student)[0]
    World(simulator.setting, [0], held_out=params.task.held_out, scoring=True)
    rollout = simulator.rollout(pair, "training", job.seed(), EPISODES, first, record=True)
    steps, started, asked = 0, time.perf_counter(), dict[str, tuple[str, ...]]()
    while len(rollout.active) and time.perf_counter() - started < SECONDS:
        asked |= {x.prompt: x.options for x in rollout.underway.values()}
        steps += len(rollout.step().actions)
    acting = (time.perf_counter() - started) / steps
    if simulator.setting.rules.defines("track"):
        plain.pack(rollout.world.states, simulator.setting.rules)
    _judge_episodes(params, rollout, steps, out)
    if taught and rollout.stretches:
        if simulator.setting.rules.has_met:
            _judge_met(rollout.stretches, simulator.setting.rules.interchangeable, out)
        elif not (params.teacher.has_model and params.feedback.llm):
            out.warnings.append(
                "No subgoal will ever count as met. Define met(), or let the teacher judge: "
                "teacher.judges: true and feedback.llm: true."
            )
        _judge_situations(params, rollout.stretches, simulator.setting.rules.interchangeable, out)

    length, evaluated = steps / EPISODES, params.evaluate.episodes + out.gate_cases
    out.seconds = {
        "rollouts and feedback": params.rollouts.steps * acting,
        "train_teacher": 0.0,
        "train_student": params.train_student.steps * _training_pace(job, simulator, pair),
        "evaluate": _PAIRINGS * evaluated * length * acting,
    }
    if params.teacher.kind == "model" and rollout.stretches:
        _try_teacher(job, rollout.stretches, asked, steps, out)
    return out


def _try_seeds(job: Job[SubgoalsParams], simulator: Simulator, pair: Pair, out: Tryout) -> None:
    def played() -> list[bytes]:
        rollout = simulator.rollout(pair, "training", job.seed(), 4, repeat=True)
        steps = [rollout.step() for _ in range(64)]
        return [x.inputs.numpy().tobytes() + x.reward.numpy().tobytes() for x in steps]

    if played() != played():
        out.warnings.append(
            "One seed gave two different episodes, so the gate is less sharp and rounds may not "
            "reproduce. The environment's reset(seed=...) must decide all of its randomness, and "
            "forget the last episode."
        )
    if World(simulator.setting, [0], render=True).frame() is None:
        out.found["Pictures"] = (
            "The environment draws none, so 'tandem play' shows words. Gymnasium's own need "
            "render_mode to be passed on, and pip install pygame-ce."
        )


def _judge_episodes(params: SubgoalsParams, rollout: Rollout, steps: int, out: Tryout) -> None:
    ended, won = len(rollout.successes), sum(rollout.successes.values())
    rewards = [reward for stretch in rollout.stretches for reward in stretch.rewards] or [0]
    out.found["Random play"] = (
        f"{won} of {ended} episodes succeeded, in {steps / EPISODES:,.0f} steps on average. "
        f"A step's reward was from {min(rewards):.3g} to {max(rewards):.3g}."
    )
    if len(rollout.active):
        out.warnings.append(
            f"{len(rollout.active)} of {EPISODES} episodes had not ended after {SECONDS} seconds, "
            "so a round takes longer than estimated. If they have no limit, give them one, as in "
            "gymnasium.make(..., max_episode_steps=200)."
        )
    if won == EPISODES:
        out.warnings.append(
            "Random play always succeeds, so the score cannot rise. Say what counts in succeeded()."
        )
    weight, largest = params.train_student.reward_weight, max(map(abs, rewards))
    if params.teacher.kind == "none" or not weight:
        return
    if sum(rewards) < 0 and won < ended / 4:
        out.warnings.append(
            "Random play mostly earns penalties, so the student may learn to do nothing. With "
            "train_student.reward_weight: 0 it learns only to follow instructions, and the task's "
            "reward teaches the teacher."
        )
    elif largest * weight > 5 * max(params.train_student.subgoal_bonus, 1):
        out.warnings.append(
            f"Rewards of {largest:.3g} drown the bonus for a subgoal. "
            f"Try train_student.reward_weight: {1 / largest:.1g}."
        )


def _judge_met(stretches: Sequence[Stretch], words: tuple[str, ...], out: Tryout) -> None:
    tries, met, at_once = Counter[str](), Counter[str](), Counter[str]()
    for stretch in stretches:
        tries[kind := rename(stretch.instruction, words)] += 1
        met[kind] += stretch.met
        at_once[kind] += stretch.met and len(stretch.rewards) == 1
    out.found["Subgoals"] = f"Random play met {met.total():,} of {tries.total():,}."
    common = [kind for kind, count in tries.most_common() if count >= _ENOUGH]
    if never := [kind for kind in common if not met[kind]]:
        out.warnings.append(
            f"Random play never met {brief(never)}. The student learns a subgoal only after "
            "meeting it by luck. Check met(), and task.subgoal_steps."
        )
    if always := [kind for kind in common if at_once[kind] == tries[kind]]:
        out.warnings.append(
            f"{brief(always)} counted as met after one step, every time, which teaches the student "
            "nothing. Check met(), and offer only subgoals that are not met yet."
        )


def _judge_situations(
    params: SubgoalsParams, stretches: Sequence[Stretch], words: tuple[str, ...], out: Tryout
) -> None:
    situations = Counter(rename(stretch.situation, words) for stretch in stretches)
    tries = Counter(y for x in stretches for y in of_choice(x.prompt, x.instruction, words))
    scale = params.rollouts.steps / sum(len(stretch.rewards) for stretch in stretches)
    lone = sum(count == 1 for count in situations.values()) / len(stretches)
    if params.teacher.kind == "model" and lone > 0.5:
        out.warnings.append(
            f"{lone:.0%} of the descriptions came only once. Each new one costs the teacher "
            "time. Let describe() say less, with no exact numbers."
        )
    elif params.feedback.rl and max(tries.values()) * scale < 4 * params.preferences.min_tries:
        out.warnings.append("The rollouts are too few to make pairs. Raise rollouts.steps.")


def _training_pace(job: Job[SubgoalsParams], simulator: Simulator, pair: Pair) -> float:
    settings = job.params.train_student
    short = settings.model_copy(update={"steps": settings.envs * settings.horizon})
    student = simulator.student(pair.student)
    optimizer = resume_adam(student, settings.learning_rate, pair.student)
    course = simulator.course(pair, job.seed(), settings.envs)
    return timed(lambda: train_ppo(student, optimizer, course, short, 0))[1] / short.steps


def _try_teacher(
    job: Job[SubgoalsParams],
    stretches: Sequence[Stretch],
    asked: dict[str, tuple[str, ...]],
    steps: int,
    out: Tryout,
) -> None:
    from tandem.lm.scoring import Question

    params, simulator = job.params, Simulator(job)
    teacher, words = simulator.teacher(None), simulator.setting.rules.interchangeable
    questions = [*asked.items()][:: -(-len(asked) // 6)]
    first, options = max(questions, key=lambda question: len(question[1]))
    teacher.log_probs(first, (NOTHING,))  # loads the model
    seconds = timed(lambda: [teacher.choices(*question) for question in questions])[1]
    choices, answer = teacher.choices(first, options), seconds / len(questions)
    out.found["Prompt"] = repr(first)
    out.found["Teacher"] = (
        f"It chooses {options[int(choices.argmax())]!r} with {choices.max():.0%}, among "
        f"{len(options)} options."
    )
    batch = [Question(*question) for question in questions[:2]]
    learn = learning_pace(params.teacher.model, MAX_TOKENS, params.teacher.lora_rank, batch)

    # Only a new prompt costs time, and each stage knows the answers of those before it.
    renamed = words if params.teacher.rename else ()
    prompts = [rename(x.prompt, renamed) for x in sorted(stretches, key=lambda x: x.episode)]
    rollouts, training = params.rollouts.steps / steps, params.train_student.steps / steps
    evaluation = (params.evaluate.episodes + out.gate_cases) / EPISODES
    so_far = [_different(prompts, x) for x in np.cumsum([rollouts, training, evaluation])]
    events = [rename(event, words) for x in stretches for event in x.events]
    judged = _different(events, rollouts) if events and params.feedback.llm else 0
    if judged:
        _try_judging(teacher, stretches, events, words, out)
    dpo = params.feedback.rl * params.train_teacher.steps * params.train_teacher.batch_prompts
    out.seconds["rollouts and feedback"] += answer * (so_far[0] + judged)
    out.seconds["train_teacher"] += dpo * (learn + answer / 2)
    out.seconds["train_student"] += answer * (so_far[1] - so_far[0])
    new = bool(dpo) * _different(prompts, evaluation)
    out.seconds["evaluate"] += answer * (so_far[2] - so_far[1] + new)


def _try_judging(
    teacher: Teacher,
    stretches: Sequence[Stretch],
    events: Sequence[str],
    words: tuple[str, ...],
    out: Tryout,
) -> None:
    """On the commonest events, for the user to read."""
    common = dict(Counter(events).most_common(_EVENTS))
    some = [
        replace(x, events=[y for y in x.events if rename(y, words) in common]) for x in stretches
    ]
    for n, x in enumerate(judging.judge(teacher, some, words), start=1):
        out.found[f"Event {n}"] = f"{str(x.prompt).splitlines()[0]!r} follows {x.chosen!r}."


def _different(texts: Sequence[str], times: float) -> float:
    """The different ones among `times` as many texts, if their number grows as a power."""
    whole, half = len(set(texts)), len(set(texts[: -(-len(texts) // 2)]))
    return float(whole * times ** math.log2(whole / half)) if times else 0.0
