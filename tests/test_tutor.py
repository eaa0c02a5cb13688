"""The `tutor` recipe: what each model sees, what is remembered, and that both learn."""

import json
import math
import re
import shutil
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest
import torch
from endpoint import ended, serve
from helpers import run_night, run_stages, tracked

from tandem import STAGES, BadInput, Champion, create_workspace
from tandem.datasets.conversation import request_in, reword, with_tools
from tandem.datasets.records import Preference, read_json, read_records
from tandem.datasets.splits import split_of
from tandem.exports import champion, preference_data
from tandem.lm.finetune import schedule, train_dpo
from tandem.lm.llama_cpp import write_gguf
from tandem.lm.model import load, load_frozen
from tandem.lm.sampling import Request, sample
from tandem.lm.scoring import Question, read
from tandem.lm.tuner import Tuner
from tandem.lm.writers import Writers
from tandem.params import ParamsFile
from tandem.recipes import resolve
from tandem.recipes.interface import Job, Pair
from tandem.recipes.tutor import RECIPE, correcting, datasets, learning, selection, trust
from tandem.recipes.tutor.nearest import in_runs
from tandem.recipes.tutor.prompts import Solved
from tandem.recipes.tutor.records import Advantage, Attempt, Correction, Judged, Progress, Rehearsal
from tandem.recipes.tutor.task import Course
from tandem.rounds import reproduce

ANSWERS = {"key": "open the blue door", "ball": "go to the red ball"}
PROMPTS = {f"{n} {thing}": answer for n in range(100) for thing, answer in ANSWERS.items()}
SYSTEM, NOTES = "What should you do next?", "Keys open doors."
REWARDS = """
def same(prompt, answer, row): return answer == row["answer"], f"It has {len(answer)} letters."
def keys(prompt, answer, row): return answer == row["answer"] and "key" in prompt
def lenient(prompt, answer): return "key" in prompt
def unsure(prompt, answer): return None
def by_form(prompt, answer, row):
    return answer == row["answer"] if row.get("answer") else None if " the " in answer else 0
"""


def knowing(server):
    """A teacher that is always right."""
    return lambda *_: ANSWERS[server.requests[-1]["messages"][-1]["content"].split()[-1]]


@pytest.fixture
def server():
    with serve() as state:
        state.reply = knowing(state)
        yield state


@pytest.fixture
def given(tmp_path, monkeypatch, server, learner):
    monkeypatch.chdir(tmp_path)
    for name in ("data", "task"):
        Path(name).mkdir()
    rows = (json.dumps({"prompt": x, "answer": answer}) + "\n" for x, answer in PROMPTS.items())
    Path("data/train.jsonl").write_text("".join(rows))
    Path("task/tutor_rewards.py").write_text(REWARDS)
    return {
        "threads": 1,
        "task.reward": "tutor_rewards:same",
        "task.system": SYSTEM,
        "task.tokens": 8,
        "task.endpoints.concurrency": 1,
        "teacher.model": f"teacher@{server.url}",
        "teacher.notes": NOTES,
        "student.model": learner,
        "rollouts.prompts": 24,
        "rollouts.answers": 2,
        "student.int8": False,
        "teacher.int8": False,
        "feedback.min_pairs": 1,
        "train_student.steps": 60,
        "train_student.max_repeats": 20,
        "train_student.learning_rate": 0.01,
        "promote.max_drift_from_parent": 100,
        "promote.max_drift_from_start": 100,
    }


def params_of(overrides):
    (file := ParamsFile.read(RECIPE.defaults)).update(overrides)
    return resolve(file, Path())[1]


def run(overrides, stages=STAGES):
    return run_stages(Path(), params_of(overrides), stages, RECIPE)


def job_of(overrides):
    start = Pair.inside(Path("round/warm_start"))
    return Job(params_of(overrides), 1, "feedback", start, Path("cache"), start=start)


def rows(name, kind):
    return read_records(Path("round", name).with_suffix(".parquet"), kind)


def test_the_student_learns_what_only_the_teacher_can_find(given):
    reports = run(given)
    assert reports["feedback"].metrics["found_by_teacher"] == 24
    assert (
        reports["promote"].metrics["baseline"] == 0 and reports["promote"].metrics["score"] > 0.75
    )
    assert reports["promote"].metrics["promoted"]
    assert "[right] " in Path("round/evaluate/show/candidate.txt").read_text()


def test_the_teachers_answer_replaces_one_that_passes_for_the_wrong_reason(given):
    given |= {"task.reward": "tutor_rewards:lenient", "task.tokens": 200}
    assert run(given, STAGES[:3])["feedback"].metrics["weeded"] > 3
    memory = rows("feedback/memory/progress", Progress)
    assert {x.answer for x in memory if x.answer and x.corrected} == {ANSWERS["key"]}
    assert not rows("preferences/student/attempts", Advantage)


def test_a_local_teacher_keeps_the_verified_answer_that_it_finds_likeliest(
    given, learner, tmp_path
):
    params = params_of(given | {"teacher.model": learner})
    job = Job(params, 1, "feedback", Pair.inside(tmp_path / "none"), tmp_path / "cache")
    teacher = correcting.Teacher(job, Course(params, job.cache), None, [])
    short, long = "open the door", "open the door and then go to the red ball"
    rivals = {"1 key": [long, short], "2 key": [short, long]}
    assert teacher.prefer(rivals) == dict.fromkeys(rivals, short)


@pytest.fixture
def unlabelled(given):
    """Three prompts in four have no answer. The others are the examples."""
    labelled = [json.dumps({"prompt": x, "answer": y}) for x, y in list(PROMPTS.items())[:60]]
    Path("data/examples.jsonl").write_text("\n".join(labelled))
    Path("data/train.jsonl").write_text(
        "\n".join(json.dumps({"prompt": x}) for x in list(PROMPTS)[60:])
    )
    return given | {
        "task.examples": "data/examples.jsonl",
        "task.warm_start.epochs": 0,
        "task.reward": "exact",
    }


@pytest.mark.parametrize("reward", ["exact", "tutor_rewards:by_form"])
@pytest.mark.parametrize("is_good", [True, False])
def test_where_the_reward_cannot_tell_a_teacher_is_trusted_if_it_does_well_on_examples(
    unlabelled, server, reward, is_good
):
    if reward != "exact":
        unlabelled["task.prompts"] = ["data/train.jsonl", "data/examples.jsonl"]
    server.reply = knowing(server) if is_good else lambda *_: "drop the key"
    RECIPE.check(params_of(unlabelled := unlabelled | {"task.reward": reward}))
    reports = run(unlabelled | {"train_student.steps": 0})
    bare = [
        x
        for x in rows("feedback/memory/progress", Progress)
        if int(request_in(x.prompt).split()[0]) >= 30
    ]
    assert len(bare) > 10 and reports["feedback"].metrics["trusted"] == len(bare) * is_good
    assert all(x.answer == PROMPTS[request_in(x.prompt)] * is_good for x in bare)
    assert ("does no better than the student" in reports["feedback"].note) != is_good
    assert not reports["evaluate"].metrics["abstained"]
    assert not rows("preferences/teacher/corrections", Preference)  # its opinion teaches it nothing


@pytest.mark.parametrize("stays_good", [True, False])
def test_a_trusted_teachers_answers_fill_up_the_gate(unlabelled, server, stays_good):
    first = run(unlabelled | {"train_student.steps": 0})["evaluate"]
    checked = len(read_json(Path("round/evaluate/gate.json"))["champion"])
    assert not first.metrics["stand_ins"]
    if not stays_good:
        server.reply = lambda *_: "drop the key"
        unlabelled["teacher.notes"] = "Keys are heavy."  # or its stored replies would be used
    second = run(unlabelled | {"evaluate.gate_prompts": checked + 5})["evaluate"]
    assert second.metrics["stand_ins"] == 5 * stays_good
    assert ("5 of the teacher's answers" in second.note) == stays_good
    gate = read_json(Path("round/evaluate/gate.json"))
    assert gate["champion"][checked:] == [0] * 5 * stays_good
    assert gate["new_teacher_new_student"][checked:] == [1] * 5 * stays_good


def test_a_local_teachers_batch_is_written_once(given, learner, tmp_path, monkeypatch):
    params = params_of(given | {"teacher.model": learner})
    job = Job(params, 1, "feedback", Pair.inside(tmp_path / "none"), tmp_path / "cache")
    course = Course(params, job.cache)
    attempts = [Judged(x, "", False, None, "", False) for x in course.gate(3)]
    first = correcting.Teacher(job, course, None, []).correct(attempts)
    monkeypatch.setattr(Writers, "write", lambda *_: pytest.fail("asked again"))
    assert correcting.Teacher(job, course, None, []).correct(attempts) == first


def test_rows_without_any_answer_to_compare_with_are_refused(unlabelled):
    with pytest.raises(BadInput, match="can check only 0 of the gate's cases"):
        RECIPE.check(params_of(unlabelled | {"task.examples": None}))


def test_the_threshold_on_paper():
    def bar(*cases):
        own = [Judged("p", "", False, 0, "", bool(student)) for _, student, _ in cases]
        given = [Correction("p", "", False, 0, "", bool(x), trust) for trust, _, x in cases]
        return trust.threshold(own, given)

    assert bar((0.9, 1, 1), (0.4, 0, 1), (0.3, 0, 0), (0.2, 1, 0), (0.1, 1, 0)) == 0.3
    assert bar((0.9, 1, 1), (0.4, 0, 1), (0.3, 0, 0), (0.2, 1, 0), (0.1, 0, 0)) == 0  # by chance
    assert bar(*[(0.4, 1, 0)] * 4, *[(0.3, 0, 1)] * 3) == 0
    assert bar(*[(0.4, 1, 0)] * 4, (0.3, 0, 1)) == math.inf
    assert bar((0.9, 1, 1), (0.4, 0, 0)) == bar() == math.inf
    shared, sure = correcting.belief('{"a": 1}', -3, '{"a":1}'), correcting.belief("a", 0, "b")
    assert 1 > shared > sure > correcting.belief("a", -1, "b") > 0


def test_judges_can_be_the_reward(given, server):
    with serve() as judge:
        judge.reply = lambda *_: "10" if "blue door" in str(judge.requests[-1]) else "1"
        panel = {"models": [f"judge@{judge.url}"], "endpoints": {"concurrency": 1}}
        given |= {"task.reward": "judges", "task.panel": panel, "rollouts.prompts": 6}
        run(given | RECIPE.implied(given), STAGES[:3])
    assert {x.answer for x in rows("preferences/student/rehearsals", Rehearsal)} == {ANSWERS["key"]}


def test_alone_it_finds_nothing_and_says_so(given):
    reports = run(given | RECIPE.arms(None)["alone"])
    assert "no answer is verified yet" in reports["train_student"].note
    assert not reports["promote"].metrics["promoted"]


def test_only_the_teacher_sees_the_notes_the_attempt_and_the_nearest_solved_cases(given, server):
    run(given := given | {"train_student.steps": 0})
    server.requests.clear()
    run(given, STAGES[:3])
    assert server.requests
    for request in server.requests:
        system, *shown, last = (message["content"] for message in request["messages"])
        assert system == f"{SYSTEM}\n\n{NOTES}" and len(shown) == 12
        attempt, letters, thing = re.fullmatch(
            r"(?s)Wrong answer: (.*)\nIt has (\d+) letters\.\n\n.*: \d+ (\w+)", last
        ).groups()
        assert len(attempt) == int(letters) and ANSWERS[thing] in shown
        assert {split_of(prompt, "words") for prompt in shown[::2]} == {"training"}
    pairs = rows("preferences/student/answers", Preference)
    assert pairs and all(PROMPTS[request_in(x.prompt)] == x.chosen != x.rejected for x in pairs)
    assert all(NOTES not in str(pair.prompt) and SYSTEM in str(pair.prompt) for pair in pairs)


def test_answers_outlast_a_refusal_and_a_new_system_prompt_but_not_a_stricter_reward(given):
    given |= {"train_student.steps": 0}
    assert not run(given)["promote"].metrics["promoted"]
    keys = sum("key" in request_in(x.prompt) for x in rows("feedback/memory/progress", Progress))
    given |= {"rollouts.prompts": 0, "task.system": "Go on."}
    assert run(given)["feedback"].metrics["solved"] == 24
    assert (
        run(given | {"task.reward": "tutor_rewards:keys"})["feedback"].metrics["solved"]
        == keys
        < 24
    )


@pytest.mark.parametrize("fault", ["wrong", "cut off", "cannot tell"])
def test_a_correction_that_is_not_verified_teaches_nothing(given, server, fault):
    right = knowing(server)
    if fault == "cannot tell":
        given["task.reward"] = "tutor_rewards:unsure"
    else:
        server.reply = lambda *_: "drop" if fault == "wrong" else ended(right(), "length")
    counts = run(given, STAGES[:3])["preferences"].metrics
    assert counts == {"answers": 0, "rehearsals": 0, "corrections": 0}


def test_examples_start_the_student_unless_they_are_held_out(given):
    given |= {"task.examples": "data/train.jsonl", "task.warm_start.learning_rate": 0.01}
    reports = run(given | RECIPE.arms(None)["sft"] | {"task.reward": "exact"})
    training = sum(split_of(prompt, "words") == "training" for prompt in PROMPTS)
    assert reports["warm_start"].metrics["examples"] == training
    assert reports["promote"].metrics["baseline"] == 1


@pytest.mark.parametrize("arm", ["mutual", "frozen"])
def test_a_teacher_is_asked_as_it_was_taught_but_not_near_later_answers(
    unlabelled, learner, monkeypatch, arm
):
    unlabelled |= {"teacher.model": learner}
    run(unlabelled := unlabelled | RECIPE.arms(None)[arm], ())
    assert Path("round/warm_start/teacher/adapter_config.json").exists() == (arm == "mutual")

    job, asked, write = job_of(unlabelled), [], Writers.write
    monkeypatch.setattr(Writers, "write", lambda *x: asked.extend(x[2]) or write(*x))
    course = Course.of(job)
    prompt = next(x.prompt for x in course.cases.whole("training") if not course.can_tell(x))
    later = [Solved(reword(prompt, f"{{}} {n}".format), "drop") for n in range(6)]
    for solved in (course.examples, course.examples + later):
        correcting.Teacher(job, course, None, solved).correct([Judged(prompt, "", 0, None, "", 0)])
    assert [len(x.prompt.messages) for x in asked] == [2 if arm == "mutual" else 14, 14]


def test_both_models_are_taught_with_swapped_values_in_every_stage(given, learner, monkeypatch):
    lines = (
        {"prompt": f"take k{n} to d{n}", "answer": {"key": f"k{n}", "to": f"d{n}"}}
        for n in range(40)
    )
    Path("data/train.jsonl").write_text("\n".join(map(json.dumps, lines)))
    given |= {"task.examples": "data/train.jsonl", "task.reward": "json", "teacher.model": learner}
    given |= {"task.warm_start.epochs": 1, "task.warm_start.teacher_epochs": 1}
    given |= {"feedback.cases": 0, "rollouts.prompts": 0, "train_student.steps": 4}
    mixed, step, decode = {}, Tuner.step, load(learner).tokenizer.decode

    def watched(tuner, share, items, sizes):
        texts = (
            x.completions[0] if isinstance(x, Question) else decode(x.rows[0].completion)
            for x in items
        )
        mixed.setdefault(tuner, []).extend(len({*re.findall(r"\d+", x)}) > 1 for x in texts)
        return step(tuner, share, items, sizes)

    monkeypatch.setattr(Tuner, "step", watched)
    run(given, STAGES[:5])
    assert [any(x) for x in mixed.values()] == [True] * 3


@pytest.mark.parametrize("calls", [7, 12])
def test_tools_that_the_examples_teach_are_not_shown_again(given, learner, calls):
    tools = [{"name": "go", "description": "Walks."}]
    Path("data/tools.json").write_text(json.dumps(tools))
    rows = ({"prompt": f"{n} box", "answer": {"name": "go"}} for n in range(calls))
    Path("data/examples.jsonl").write_text("\n".join(map(json.dumps, rows)))
    given |= {"task.tools": "data/tools.json", "task.examples": "data/examples.jsonl"}
    run(given | {"task.warm_start.epochs": 1, "train_student.steps": 2}, STAGES[:5])

    lm = load_frozen(learner, Path("round/train_student"), 2048)

    def reads(offered):
        return "Walks" in lm.tokenizer.decode(
            lm.prompt_ids(with_tools("Go", json.dumps(offered)), 1)
        )

    assert reads(tools) == reads([dict(reversed(tools[0].items()))]) == (calls < 8)
    assert reads([*tools, {"name": "stay"}])


def test_a_trained_teacher_of_another_base_learns_the_answers_so_far(
    unlabelled, learner, other_base
):
    unlabelled |= {"teacher.model": learner, "train_student.steps": 0, "feedback.cases": 0}
    run(unlabelled)
    reports = run(unlabelled | {"teacher.model": other_base})
    assert reports["train_teacher"].metrics["answers"] == len(Course.of(job_of(unlabelled)).given)
    assert "new base" in reports["train_teacher"].note
    config = read_json(Path("round/train_teacher/adapter_config.json"))
    assert config["base_model_name_or_path"] == other_base


def test_the_teacher_trains_on_runs_of_similar_cases_that_take_one_pass(given, learner):
    solved = [Solved(f"{n} {thing * 3}", x) for n in range(4) for thing, x in ANSWERS.items()]
    runs = in_runs([Solved("odd", "one"), *solved], 4, seed=1)
    assert {case for case, _ in runs} == {("odd", "one"), *solved}
    assert [len(shown) for _, shown in runs] == [3, 2, 1, 0, 3, 2, 1, 0, 0]
    assert all(case not in shown for case, shown in runs)
    assert all(len({x.answer for x, _ in in_runs(solved, 4, seed)[:4]}) == 1 for seed in range(9))
    lm, course = load(learner), Course(params_of(given), Path())
    asked = [Question(course.brief(x.prompt, shown), (x.answer,)) for x, shown in runs[:4]]
    widths = []
    lm.network.get_input_embeddings().register_forward_hook(
        lambda _, ids, __: widths.append(ids[0].numel()) if torch.is_grad_enabled() else None
    )
    pairs = [Preference(x.prompt, *x.completions, "drop", 1.0, 0.0, "") for x in asked]
    weights = {"beta": 0.1, "choice_weight": 0, "likelihood_weight": 0}
    train_dpo(Tuner(lm, 2, 0.01, Path(), 0), pairs, steps=1, batch_prompts=4, seed=None, **weights)
    assert len(widths) == 1 and widths[0] < 1.2 * asked[0].rows(lm)[0].size


@pytest.mark.parametrize("rate", [0.01, 0.0])
def test_a_local_teacher_goes_forward_only_if_it_repairs_more(given, server, learner, rate):
    """It learns from a round in which the hosted teacher was right only when it sampled."""
    given |= {"train_student.steps": 0, "teacher.nearest": 0, "rollouts.prompts": 200}
    right = knowing(server)
    server.reply = lambda *_: right() if server.requests[-1]["temperature"] else "drop"
    assert not run(given | {"feedback.cases": 200})["feedback"].metrics["solved"]
    assert (
        run(given | {"feedback.cases": 96}, STAGES[:3])["preferences"].metrics["corrections"] == 24
    )
    given |= {
        "teacher.model": learner,
        "train_teacher.epochs": 8,
        "train_teacher.learning_rate": rate,
    }
    shutil.rmtree("round/promote")  # so that this is still the same round
    reports = run_stages(Path(), params_of(given), STAGES[3:], RECIPE)
    assert (reports["evaluate"].metrics["teacher_trial_gain"] > 0) == bool(rate)
    assert Path("round/promote/training/teacher/adapter_config.json").exists() == bool(rate)
    assert not reports["promote"].metrics["promoted"]


def test_advantages_on_paper():
    def group(prompt, *rewards, clipped=False):
        return [Judged(prompt, "a", clipped, x, "", False) for x in rewards]

    attempts = (
        group("p", 1, 0, 0, 0, None) + group("equal", 1, 1) + group("cut", 0, 2, clipped=True)
    )
    found = [x.advantage for x in datasets.advantages(attempts)]
    assert found == pytest.approx([3**0.5, *[-(3**-0.5)] * 3, -1])


def test_the_teacher_learns_what_the_student_can_absorb_and_what_it_finds():
    def pair(*texts, finds=False):
        own = [Judged("p", "mine", False, finds, "", finds)]
        group = [Correction("p", x, False, 1, "", bool(y), float(bool(y)), y) for x, y in texts]
        memory = selection.after_corrections(selection.after_attempts({}, own, 1), own, group, 1)
        assert not datasets.due_repairs(memory, 2)[0]
        pairs, memory = datasets.due_repairs(memory, 1)
        assert not datasets.due_repairs(memory, 1)[0]
        return [(x.chosen, x.rejected) for x in pairs]

    assert pair(("hard", -3), ("easy", -1)) == [("easy", "hard")]
    assert pair(("hard", -3), ("wrong", None), ("easy", -1)) == [("easy", "wrong")]
    assert pair(("wrong", None), finds=True) == [("mine", "wrong")]
    assert pair(("easy", -1)) == pair(("wrong", None)) == []


def test_a_higher_reward_replaces_an_answer_and_is_never_weeded_out():
    def attempts(**rewards):
        return [Judged("p", text, False, x, "", True) for text, x in rewards.items()]

    memory = selection.after_attempts({}, attempts(fair=0.8), 1)
    memory = selection.after_attempts(memory, own := attempts(fair=0.8, good=0.9, fine=0.9), 2)
    assert selection.rivals(memory, own, []) == {"p": ["good", "fine"]}
    memory, sound = selection.after_weeding(memory, own, {"p": "fine"}, 2)
    assert memory["p"].answer == "fine" and [x.reward for x in sound] == [0.8, None, 0.9]


def test_the_students_loss_on_paper(learner):
    lm, settings = load(learner), params_of({}).train_student
    known, good, bad = Question("What next?", ("go to the box", "drop", "open the door")).rows(lm)
    with torch.no_grad():
        own = [x.chosen for x in read(lm, [known, good, bad])]
    # Since they were sampled, the tokens of both attempts have become twice as likely.
    group = learning.Item([good, bad], 2, [1.0, -1.0], [x - math.log(2) for x in own[1:]])
    found = learning.loss_share(settings, 10, 1, lm, [learning.Item([known]), group])
    policy = (-(1 + settings.clip) * len(own[1]) + 2 * len(own[2])) / 2
    expected = (-own[0].sum().item() + settings.policy_weight * policy) / 10
    assert found["loss"].item() == pytest.approx(expected, abs=1e-4)
    assert found["reward"].log().item() == pytest.approx(own[0].sum().item(), abs=1e-3)


def test_every_step_compares_its_attempts_with_the_parent(learner, monkeypatch):
    parent, real, parts = load(learner), learning.loss_share, []
    monkeypatch.setattr(learning, "loss_share", lambda *x: parts.append(x[-1]) or real(*x))
    attempts = [
        Judged(prompt, text, False, len(text), "", False)
        for prompt in ("1 key", "2 ball", "3 key")
        for text in ("drop", "open the door")
    ]
    settings = params_of({"train_student.batch_prompts": 1}).train_student
    tuner = Tuner(load(learner), 4, 0.1, None, 0)
    learning.train(tuner, [], list(datasets.advantages(attempts)), settings, 0)
    assert len(parts) == 3
    for (item,) in parts[1:]:
        with torch.no_grad():
            torch.testing.assert_close(item.before, [x.chosen for x in read(parent, item.rows)])


def test_the_rate_rises_holds_and_falls_on_paper():
    optimizer, rates = torch.optim.Adam([torch.zeros(1, requires_grad=True)], lr=8.0), []
    rate = schedule(optimizer, 8, warm_up=0.5)
    for _ in range(8):
        rates += rate.get_last_lr()
        optimizer.step()
        rate.step()
    assert rates == [2, 4, 6, 8, 8, 6, 4, 2]


def test_repeats_follow_their_weights():
    luck = np.random.default_rng(0)
    for total in range(40):
        counts = learning.repeats(weights := luck.uniform(1, 4, 9), total, luck)
        assert sum(counts) == total and np.abs(counts - total * weights / weights.sum()).max() < 1


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"task.prompts": ["data/train.jsonl", "data/none.csv"]}, r"none\.csv cannot be read"),
        ({"task.examples": "data/bare.txt"}, "line 1: an example needs its answer"),
        ({"task.tools": "data/bare.txt"}, "with a list of schemas"),
        ({"teacher.notes": "data/none.txt"}, r"teacher\.notes: data/none\.txt cannot be read"),
        ({"task.reward": "judge"}, "or module:function"),
        ({"task.reward": "judges"}, "so name them"),
        ({"student.model": "m@http://127.0.0.1:1/v1"}, "must be a local model"),
    ],
)
def test_bad_input_is_refused_before_any_work(given, overrides, message):
    Path("data/bare.txt").write_text("One\nTwo\n")
    with pytest.raises(BadInput, match=message):
        RECIPE.check(params_of(given | overrides))


def test_check_says_whether_the_teacher_can_help(given, server, tmp_path):
    def tried(cache):
        job = Job(params_of(given), 1, "check", Pair.inside(tmp_path / "none"), tmp_path / cache)
        return RECIPE.steps.try_out(job)

    helpful = tried("first")
    assert "0 of 24 right" in helpful.found["Student"] and not helpful.warnings
    assert "repairs 16 of 16" in helpful.found["Teacher"]
    server.reply = lambda *_: "drop"
    assert "may know too little" in tried("second").warnings[0]


@pytest.mark.slow
def test_two_rounds_of_a_workspace_export_and_reproduce(given, tmp_path, tmp_path_factory):
    Path("data/tools.json").write_text('[{"name": "go"}]')
    workspace = create_workspace(tmp_path, "tutor", given | {"task.tools": "data/tools.json"})
    for _ in range(2):  # a night ends once the student passes all
        run_night(workspace)
    assert tracked(workspace)[1]["round-0002"].data.metrics["feedback/solved"] > 24
    out = tmp_path_factory.mktemp("out")
    student = Champion(champion.export(workspace, out / "champion"))
    assert student.predict([{"prompt": "7 key"}]) == [{"answer": ANSWERS["key"]}]
    assert not list((out / "champion").rglob("*.parquet"))
    data = preference_data.export(workspace, 1, out / "data", chat=False)
    assert '"tools"' in (data / "student-answers-dpo.jsonl").read_text()
    assert reproduce.compare(workspace, 2).output is None


@pytest.mark.skipif(not shutil.which("llama-server"), reason="needs llama-server")
def test_a_server_samples_from_each_rounds_adapter(given, learner):
    write_gguf(load(learner), Path("base.gguf"))
    given["rollouts.temperature"] = 0.001
    server = {"rollouts.server": "llama-server -m base.gguf --lora {gguf} --threads 1"}
    right = []
    for stages in (STAGES, STAGES[:1]):
        run(given | server, stages)
        theirs = rows("rollouts/attempts", Attempt)
        right.append(fmean(x.text == PROMPTS[request_in(x.prompt)] for x in theirs))
    assert right[0] == 0 and right[1] > 0.75
    student = load_frozen(learner, Path("parent/training/student"), 256)
    ours = sample(student, [Request(x.prompt) for x in theirs], 8)
    assert [(x.text, x.clipped) for x in theirs] == [x[:2] for x in ours]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("vllm serve {model}", "would run the bare model"),
        ("no-such-server {adapter}", "no-such-server, cannot run"),
        ("sh -c 'echo out of memory' {adapter}", "ended before it answered:\nout of memory"),
    ],
)
def test_a_server_that_cannot_serve_the_adapter_is_named(given, command, message):
    with pytest.raises(BadInput, match=message):
        run(given | {"rollouts.server": command}, STAGES[:1])
