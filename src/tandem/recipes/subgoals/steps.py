"""One round of the recipe, from top to bottom."""

import shutil
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tandem.cluster import spread
from tandem.datasets.records import Preference, read_records, write_records
from tandem.learning.optimizer import resume_adam, save_adam
from tandem.learning.statistics import known_mean
from tandem.progress import Ticker
from tandem.recipes.interface import Job, Pair, Report, untouched
from tandem.recipes.subgoals import curriculum, judging, values
from tandem.recipes.subgoals.distillation import distill
from tandem.recipes.subgoals.episodes import shards
from tandem.recipes.subgoals.evaluation import evaluate
from tandem.recipes.subgoals.gif import play
from tandem.recipes.subgoals.params import SubgoalsParams
from tandem.recipes.subgoals.predictor import Predictor
from tandem.recipes.subgoals.prompts import NOTHING
from tandem.recipes.subgoals.records import Advantage, Stretch
from tandem.recipes.subgoals.rules import Rules
from tandem.recipes.subgoals.selection import make_pairs
from tandem.recipes.subgoals.simulator import Exam, Simulator
from tandem.recipes.subgoals.student import save_student
from tandem.recipes.subgoals.table import Table
from tandem.recipes.subgoals.teacher import Teacher
from tandem.recipes.subgoals.training import train_ppo
from tandem.recipes.subgoals.tryout import try_out

__all__ = [
    "distill",
    "evaluate",
    "feedback",
    "play",
    "predictor",
    "preferences",
    "rollouts",
    "train_student",
    "train_teacher",
    "try_out",
    "write_untrained",
]

predictor = Predictor

SHARD_ENVS, SHARD_HORIZON = 32, 512
SAMPLES = 24
JUDGEMENTS = "judgements.parquet"


def warm_start(job: Job[SubgoalsParams], out: Pair) -> Report:
    """The student's first weights. The teacher starts as its base model."""
    write_untrained(job, "student", out.student)
    return Report()


def rollouts(job: Job[SubgoalsParams], out: Path) -> Report:
    """The parent pair plays. Some instructions are random, so that every option gets tried."""
    total, steps, episodes = job.params.rollouts.steps, 0, 0
    successes: list[bool] = []
    met: list[bool] = []
    ticker, parts = Ticker(total, "steps"), shards(total // SHARD_ENVS, SHARD_HORIZON)
    for shard, played in enumerate(spread(partial(_roll_out, Simulator(job)), parts)):
        write_records(out / f"stretches-{shard:05}.parquet", Stretch, played.stretches)
        steps, episodes = steps + played.steps, episodes + played.episodes
        successes += played.successes
        met += [stretch.met for stretch in played.stretches]
        ticker.tick(steps)
    if not steps:
        write_records(out / "stretches-00000.parquet", Stretch, [])
    note = (
        f"The pair won {sum(successes):,} of {len(successes):,} episodes that ended, and the "
        f"student met {sum(met):,} of {len(met):,} subgoals."
    )
    return Report(
        {
            "env_steps": steps,
            "episodes": episodes,
            "stretches": len(met),
            "success": known_mean(successes),
            "subgoals_met": known_mean(met),
        },
        note=note * bool(steps),
    )


class _Played(NamedTuple):
    stretches: list[Stretch]
    steps: int
    episodes: int
    successes: list[bool]


def _roll_out(simulator: Simulator, shard: tuple[int, int]) -> _Played:
    job, (number, horizon) = simulator.job, shard
    explore = job.params.rollouts.explore
    course = simulator.course(
        job.parent, job.seed(number), SHARD_ENVS, explore=explore, record=True
    )
    steps = sum(len(course.step().actions) for _ in range(horizon))
    # No shard has more episodes than steps.
    stretches = course.stretches(first=number * SHARD_ENVS * SHARD_HORIZON)
    return _Played(stretches, steps, course.episodes(), list(course.successes.values()))


def feedback(job: Job[SubgoalsParams], rollouts: Path, out: Path) -> Report:
    """RL feedback gives each instruction an advantage; LLM feedback says what events follow."""
    settings, words = job.params.feedback, Rules(job.params.task.level, job.root).interchangeable
    teacher = job.params.teacher
    files = sorted(rollouts.glob("*.parquet")) if teacher.learns or teacher.has_model else []
    stretches = [stretch for file in files for stretch in read_records(file, Stretch)]

    judgements, weighed = [], list[Advantage]()
    if settings.llm and teacher.has_model:
        # It has no adapter, which has learned to prefer the instructions that pay.
        judge = Teacher(teacher.model_copy(update={"kind": "model"}), None, job.cache, words)
        judgements = judging.judge(judge, stretches, words)
    if settings.rl and stretches:
        worth, each = values.estimate(stretches, settings.discount, words, job.seed("values"))
        if teacher.learns:
            weighed += values.weigh(stretches, each, words, teacher.rename, job.seed())
        if judgements:
            before = judging.load(job.parent.student)
            judgements = judging.overrule(judgements, stretches, each, before, words, job.seed())
        if teacher.realtime_feedback:
            worth.save(out)
    write_records(out / "advantages.parquet", Advantage, weighed)
    write_records(out / JUDGEMENTS, Preference, judgements)

    situations = len({x.situation for x in weighed})
    followed = sum(x.chosen != NOTHING for x in judgements)
    overruled = sum(x.origin == judging.OVERRULED for x in judgements)
    notes = {
        f"The reward weighed {len(weighed):,} choices in {situations:,} situations.": weighed,
        f"The teacher judged {len(judgements):,} kinds of event, of which {followed:,} follow an "
        "instruction.": judgements,
        f"The reward overruled it on {overruled:,}.": overruled,
    }
    metrics = {"events": len(judgements), "events_followed": followed, "overruled": overruled}
    return Report({"situations": situations, **metrics}, note=" ".join(filter(notes.get, notes)))


def preferences(job: Job[SubgoalsParams], feedback: Path, out: Pair) -> Report:
    """Advantages become the teacher's pairs; judgements are the student's."""
    advantages = read_records(feedback / "advantages.parquet", Advantage)
    pairs = list(make_pairs(advantages, job.params.preferences, job.seed("pairs")))
    write_records(out.teacher / "pairs.parquet", Preference, pairs)

    judgements = read_records(feedback / JUDGEMENTS, Preference)
    write_records(out.student / JUDGEMENTS, Preference, judgements)
    _pass_on_values(feedback, out.student)
    shown = (x[:: -(-len(x) // SAMPLES) or 1] for x in (pairs, judgements))
    return Report(
        {"pairs": len(pairs), "judgements": len(judgements)},
        samples=[vars(pair) for each in shown for pair in each],
        note=f"The teacher gets {len(pairs):,} pairs, and the student {len(judgements):,}.",
    )


def train_teacher(job: Job[SubgoalsParams], data: Path, out: Path) -> Report:
    """DPO on the teacher's LoRA adapter, with the parent as the reference."""
    settings, pairs = job.params.train_teacher, read_records(data / "pairs.parquet", Preference)
    if not pairs or not settings.steps:
        why = "train_teacher.steps is 0" if pairs else "there are no preference pairs"
        return untouched("teacher", why)
    if job.params.teacher.kind == "table":
        table = Table(job.parent.teacher, Rules(job.params.task.level, job.root).interchangeable)
        curve = table.train(pairs, settings.steps, settings.beta)
        table.save(out)
        return Report({"steps": len(curve)}, curve)

    from tandem.lm.finetune import train_dpo
    from tandem.lm.model import load
    from tandem.lm.tuner import Tuner

    lm = load(job.params.teacher.model, parent := job.parent.teacher)
    rank, rate, seed = job.params.teacher.lora_rank, settings.learning_rate, job.seed("adapter")
    with Tuner(lm, rank, rate, parent, seed, job.params.processes) as tuner:
        options = settings.model_dump(exclude={"learning_rate"})
        curve = train_dpo(tuner, pairs, seed=job.seed(), **options)
    tuner.save(out)
    return Report({"steps": len(curve), "clipped_prompts": len(lm.clipped)}, curve)


def train_student(job: Job[SubgoalsParams], data: Path, out: Path) -> Report:
    """PPO under the parent teacher's instructions, with a bonus for each one that is met."""
    settings, simulator = job.params.train_student, Simulator(job)
    if settings.steps < settings.envs:
        why = "train_student.steps is less than one step for each environment"
        return Report({"env_steps": 0}, note=f"The student stays as it is: {why}.")

    student = simulator.student(job.parent.student)
    optimizer = resume_adam(student, settings.learning_rate, job.parent.student)
    judgements = read_records(data / JUDGEMENTS, Preference)
    judging.save(followed := judging.learn(judging.load(job.parent.student), judgements), out)
    course = simulator.course(
        job.parent, job.seed(), settings.envs, explore=settings.explore, followed=followed
    )
    curve = train_ppo(student, optimizer, course, settings, job.seed("updates"))
    save_student(student, out)
    save_adam(optimizer, out)
    _pass_on_values(data, out)
    report = Report({"env_steps": curve[-1]["step"], "episodes": course.episodes()}, curve)
    if job.params.task.curriculum.levels:
        _examine(job, simulator, Pair(job.parent.teacher, out), report)
    return report


def _examine(job: Job[SubgoalsParams], simulator: Simulator, pair: Pair, report: Report) -> None:
    """A pair that has mastered its level moves on. The exam's episodes count as training's."""
    task = job.params.task
    *mastered, level = curriculum.reached(task, job.parent.student)
    report.note = f"The pair trained on {level}."
    if level != task.level:
        exam = Exam(pair, "training", job.seed("exam"), curriculum.EXAM_EPISODES, level)
        (marks,) = simulator.examine([exam])
        success = known_mean(marks.successes)
        report.metrics["env_steps"] += marks.steps
        report.metrics["episodes"] += curriculum.EXAM_EPISODES
        mastered += [level] if success >= task.curriculum.mastery else []
        verdict = "moves on" if level in mastered else "stays there"
        report.note = f"The pair succeeds in {success:.0%} of {level}, so it {verdict}."
    curriculum.save_mastered(mastered, pair.student)
    report.metrics["levels_mastered"] = len(mastered)


def write_untrained(job: Job[SubgoalsParams], role: str, out: Path) -> None:
    if role == "student":
        save_student(Simulator(job).student(None), out)
    elif job.params.teacher.kind == "model":
        from tandem.lm.adapter import write_new_adapter

        rank = job.params.teacher.lora_rank
        write_new_adapter(job.params.teacher.model, rank, job.seed("adapter"), out)


def _pass_on_values(source: Path, target: Path) -> None:
    """For real-time feedback the student keeps the values that its advantage is measured by."""
    if (source / values.FILE).exists():
        shutil.copyfile(source / values.FILE, target / values.FILE)
