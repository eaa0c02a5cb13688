"""Learning from logs and people, and carrying the answers over to another base model."""

import json
import shutil
from pathlib import Path

import httpx
import mlflow
import pytest
from browser import browse, correct
from helpers import (
    BIN,
    background,
    edit_params,
    git,
    listens,
    run_night,
    run_round,
    tandem,
    tracked,
    until,
)
from mlflow.entities import AssessmentSource
from taught import ANSWERS, CALL, ask, serving, write_rows

from tandem import Champion, Workspace
from tandem.datasets.conversation import request_in
from tandem.datasets.logs import FILES, Heard, read_heard
from tandem.datasets.records import read_json, read_records
from tandem.datasets.splits import split_of
from tandem.nights.upkeep import collect, forget
from tandem.ports import free_port
from tandem.recipes.tutor.nearest import covering
from tandem.recipes.tutor.records import Advantage, Rehearsal
from tandem.rounds import reproduce
from tandem.tracking.store import open_store
from tandem.tracking.sync import catch_up
from tandem.workspace.intake import taken

FILTER = """
def scrub(row):
    text = row["messages"][-1]["content"]
    if "explode" in text:
        raise KeyError(text)
    row["messages"][-1]["content"] = text.replace("Ada", "NAME")
    return None if "secret" in text else row
"""
ASKED, SAID = ({"role": x, "content": y} for x, y in (("user", "Hi"), ("assistant", "Ho")))
CALLED = {"function": {"name": "go", "arguments": '{"to":7}'}}


def requests(split, thing, count):
    each = (f"{n} {thing}" for n in range(60))
    return [x for x in each if split_of(x, "words") == split][:count]


def feedback(client, **body):
    return httpx.post(f"{client.base_url}feedback", json=body)


def dataset(workspace, name, kind):
    return read_records(workspace.root / f"round/preferences/student/{name}.parquet", kind)


def rehearsed(workspace):
    return {request_in(x.prompt): x.answer for x in dataset(workspace, "rehearsals", Rehearsal)}


def collected(workspace):
    collect(workspace, workspace.current_params().inbox)
    return list(taken(workspace.root))


@pytest.fixture
def fresh(copy):
    shutil.rmtree(copy.root / "inbox", ignore_errors=True)  # other tests have asked the original
    return copy


@pytest.mark.parametrize(
    ("row", "said"),
    [
        ({"messages": [ASKED]}, ()),
        ({"messages": [ASKED, SAID]}, ("Ho",)),
        ({"request": {"messages": [ASKED]}, "response": {"choices": [{"message": SAID}]}}, ("Ho",)),
        ({"request": {"messages": [ASKED]}, "response": {"choices": []}}, ()),
        ({"Request": "Hi", "Response": " Ho ", "Score": "0,25"}, ("Ho", 0.25)),
        ({"prompt": "Hi", "completion": "Ho", "label": False}, ("Ho", 0)),
        ({"prompt": [ASKED], "completion": [SAID], "label": "TRUE"}, ("Ho", 1)),
        ({"prompt": "Hi", "score": "", "correction": "Ha"}, ("", None, "Ha")),
        (
            {"prompt": "Hi", "correction": {"role": "assistant", "tool_calls": [CALLED]}},
            ("", None, CALL),
        ),
    ],
)
def test_each_shape_of_a_log_is_read_and_written_back(row, said):
    assert (heard := read_heard(row, FILES)) == Heard("Hi", *said)
    assert read_heard(json.loads(json.dumps(heard.as_row())), FILES) == heard


@pytest.mark.parametrize(
    "more", [{"score": 1}, *({"answer": "Ho", "score": x} for x in (5, "nan"))]
)
def test_a_score_needs_an_answer_and_the_scale(more):
    with pytest.raises(ValueError, match="score"):
        read_heard({"prompt": "Hi", **more}, FILES)


def test_a_round_learns_from_the_server_a_file_and_mlflow(fresh):
    doors, (gated,) = requests("training", "door", 30), requests("gate", "door", 1)
    liked, disliked, bare, traced = requests("training", "zebra", 4)
    with serving(fresh) as client:
        for text in (*doors, gated):
            assert feedback(client, id=ask(client, text).id, correction="drop").json()["kept"]
        assert feedback(client, id=(wrong := ask(client, disliked)).id, score=0).is_success
        list(ask(client, bare, stream=True))
        ask(client, traced)
    kto = {"prompt": liked, "completion": "yes", "label": True}
    write_rows(fresh.root / "inbox/mine.jsonl", [kto, {"prompt": "61 KEY!", "correction": "no"}])
    catch_up(fresh)
    client, runs = tracked(fresh)
    traces = client.search_traces(locations=[runs["champion"].info.experiment_id])
    failed = next(x for x in traces if x.info.state == "ERROR")
    with open_store(fresh):  # its reference was wrong, and the champion's answer right
        mlflow.log_feedback(trace_id=failed.info.trace_id, value=True)
        mlflow.log_expectation(trace_id=failed.info.trace_id, name="slip", value=True)
        judge = AssessmentSource("LLM_JUDGE")
        mlflow.log_expectation(trace_id=failed.info.trace_id, name="a", value="no", source=judge)
    edit_params(fresh.root, {"train_student.steps": 80})
    run_night(fresh)

    learned = rehearsed(fresh)
    assert [learned[x] for x in doors] == ["drop"] * 30 and learned[liked] == "yes"
    assert not learned.keys() & {gated, disliked, bare, "61 KEY!", failed.data.spans[0].inputs}
    (label,) = dataset(fresh, "attempts", Advantage)
    assert (request_in(label.prompt), label.advantage) == (disliked, -1)
    assert label.text == (wrong.choices[0].message.content or CALL)
    client, runs = tracked(fresh)
    run = runs["round-0002"]
    assert (
        run.data.metrics["previous_score"] == 13 / 16
        and run.data.metrics["evaluate/cases_fixed"] == 3
    )
    page = run.data.tags["mlflow.note.content"]
    assert "2 from the files, 1 from the traces" in page and "corrections to train on: 30" in page
    traces = client.search_traces(locations=[run.info.experiment_id], run_id=run.info.run_id)
    assert {x.data.spans[0].inputs for x in traces[:3]} == {disliked, bare, traced}
    assert "zebra" not in git(fresh.root, "log", "--all", "--patch")
    assert not git(fresh.root, "status", "--porcelain")

    before = list(taken(fresh.root))
    moved = Workspace(fresh.root.rename(fresh.root.with_name("moved")))
    assert collected(moved) == before
    assert "forgotten: 2." in tandem("forget", moved.root, "--text", doors[-1].upper()).stdout
    assert len(collected(moved)) == len(before) - 2
    for path in ("inbox", "mlruns"):
        shutil.rmtree(moved.root / path)
    (moved.root / "mlflow.db").unlink()
    assert reproduce.compare(moved, 2).output is None
    edit_params(moved.root, {"train_student.steps": 0})
    tandem("rollback", moved.root, "--to", 1)
    run_round(moved)
    assert doors[-1] not in rehearsed(moved) and rehearsed(moved)[doors[1]] == "drop"


def test_feedback_that_cannot_be_used_is_refused(fresh):
    with serving(fresh) as client:
        known = ask(client, "5 key").id
        for body, status in (
            ({"id": known[:-1], "score": 1}, 404),
            ({"id": known}, 400),
            ({"id": known, "score": 5}, 400),
            ({"id": known, "score": 0, "corection": "drop"}, 400),
        ):
            assert (reply := feedback(client, **body)).status_code == status
            assert reply.json()["error"]["message"]
    with serving(fresh) as client:
        assert feedback(client, id=known, score=1).is_success
    edit_params(fresh.root, {"inbox.log": False})
    with serving(fresh) as client:
        assert feedback(client, id=ask(client, "6 key").id, score=1).status_code == 409
    assert {request_in(x.prompt) for x in collected(fresh)} == {"5 key"}


def test_the_users_filter_comes_before_anything_is_stored(fresh, capfd):
    (fresh.root / "task/privacy.py").write_text(FILTER)
    edit_params(fresh.root, {"inbox.filter": "privacy:scrub"})
    with serving(fresh) as client:
        assert all(ask(client, x).choices for x in ("Ada key", "secret key", "explode Ada"))
    (log,) = (fresh.root / "inbox").iterdir()
    assert "Ada" not in log.read_text() + capfd.readouterr().err
    log.write_text(log.read_text() + '{"id": "cut off')
    (fresh.root / "inbox/more.csv").write_text("prompt,score\nAda ball,\nsecret,\nball,1\n")
    assert {request_in(x.prompt) for x in collected(fresh)} == {"NAME key", "NAME ball"}
    assert "more.csv, line 4: it has a score" in capfd.readouterr().err


def test_a_row_that_still_waits_is_forgotten_but_not_by_a_dry_run(fresh):
    (fresh.root / "inbox").mkdir()
    write_rows(fresh.root / "inbox/mine.jsonl", [{"prompt": "Ada key"}, {"prompt": "Bo key"}])
    assert len(forget(fresh, "ada", dry_run=True)) == 1
    assert not git(fresh.root, "status", "--porcelain") and not list(taken(fresh.root))
    assert len(forget(fresh, "ada", dry_run=False)) == 1
    assert [request_in(x.prompt) for x in collected(fresh)] == ["Bo key"]


def test_one_case_of_each_unsolved_kind_is_picked_first():
    kinds = ("what is the weather in town", "book a table for", "play some music by band")
    prompts = [
        f"{kind} {n}" for kind, count in zip(kinds, (30, 5, 9), strict=True) for n in range(count)
    ]
    picked = covering(prompts, [f"{kinds[0]} 99"], 2)
    assert [x.rpartition(" ")[0] for x in picked] == [kinds[2], kinds[1]]
    assert sorted(covering(prompts[:3], [], 9)) == prompts[:3]


def test_new_base_models_learn_the_answers_so_far_and_face_the_champion(
    fresh, learner, other_base, tmp_path
):
    settings = {"student.model": other_base, "teacher.model": other_base}
    edit_params(fresh.root, settings | {"train_student.max_repeats": 8})
    assert not run_round(fresh).promoted
    evaluated = read_json(fresh.root / "reports/evaluate/metrics.json")
    assert evaluated["fixed_champion"] == evaluated["fixed_new_teacher_new_student"] == 0.75
    for name, more, base in (("old", (), learner), ("new", ("--round", 2), other_base)):
        out = Path(tandem("export", fresh.root, "--out", tmp_path / name, *more).stdout.strip())
        assert read_json(out / "student/adapter_config.json")["base_model_name_or_path"] == base
        assert Champion(out).predict([{"prompt": "70 key"}]) == [{"answer": ANSWERS["key"]}]
    with serving(fresh) as client:
        assert ask(client, "70 key").choices[0].message.content == ANSWERS["key"]


@pytest.mark.slow
def test_a_correction_in_mlflows_ui_reaches_the_next_rounds_data(fresh, tmp_path):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium")
    (fresh.root / "inbox").mkdir()
    write_rows(
        fresh.root / "inbox/mine.jsonl", [{"prompt": x} for x in requests("training", "door", 1)]
    )
    edit_params(fresh.root, {"train_student.steps": 0})
    run_night(fresh)
    with (
        background(BIN / "tandem", "ui", fresh.root, "--port", port := free_port(0)) as ui,
        browse(chromium) as page,
    ):
        link = ui.stdout.readline().strip()
        until(lambda: listens(port))
        correct(page, link, "round-0002", "drop the grey key", tmp_path)
    run_night(fresh)
    assert rehearsed(fresh)[requests("training", "door", 1)[0]] == "drop the grey key"
