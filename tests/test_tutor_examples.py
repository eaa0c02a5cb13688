"""examples/sql, examples/textworld and examples/tool-calls."""

import json
import re
import runpy
import shutil
import sqlite3
import sys
from contextlib import chdir, closing
from itertools import chain

import pytest
from helpers import CHECKOUT, command, hashes
from taught import write_rows

from tandem import runtime
from tandem.agents.episode import Move, Play
from tandem.datasets.calls import as_lines
from tandem.datasets.prompts import read_prompts
from tandem.params import ParamsFile
from tandem.recipes import resolve
from tandem.recipes.tutor import RECIPE
from tandem.recipes.tutor.task import Course
from tandem.text.checkers import has_answer, tool_call

FILE = CHECKOUT / "examples/sql/task/sql.py"


@pytest.fixture
def reward(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    with closing(sqlite3.connect("data/my #1.db")) as database:
        database.executescript("CREATE TABLE t (a, n); INSERT INTO t VALUES ('x', 2.0), ('y', 3)")
    before = hashes(tmp_path)
    yield lambda query, wanted: runpy.run_path(FILE)["reward"]("", query, {"answer": wanted})
    assert hashes(tmp_path) == before


def test_it_is_short_and_compares_values_as_people_save_them(reward):
    assert len(FILE.read_text().splitlines()) < 60
    for wanted in (["3", "2"], "[2, 3.0]"):
        assert reward("```sql\nSELECT n FROM t;\n```", wanted)["reward"]
    assert reward("SELECT a FROM t WHERE n = 2", "x")["reward"]
    assert reward("SELECT a FROM t", "x") == {
        "reward": 0,
        "text": "It returns other values.",
        "runs": 1,
    }


@pytest.mark.parametrize(
    "query",
    [
        "SELECT 'x'",
        "",
        "DROP TABLE t",
        "ATTACH 'data/new.db' AS new",
        "SELECT a FROM t; DELETE FROM t",
        "SELECT zeroblob(1e9) FROM t",
        "SELECT COUNT(*) FROM " + ", ".join(["t"] * 60),
    ],
    ids=range(7),
)
def test_a_query_must_read_and_can_neither_write_nor_run_on(reward, query):
    found = reward(query, "x")
    assert not found["reward"] and found["text"].startswith("Error: ")


def test_the_tool_shows_a_querys_rows_or_its_error(reward, monkeypatch):
    monkeypatch.syspath_prepend(FILE.parent)
    (run,) = runpy.run_path(FILE.with_name("agent.py"))["TOOLS"]
    assert run("SELECT * FROM t") == "2 rows\nx, 2.0\ny, 3"
    with pytest.raises(ValueError, match="nothing"):
        run("SELECT MAX(n) FROM t WHERE a = 'z'")
    with pytest.raises(sqlite3.Error, match="not authorized"):
        run("DELETE FROM t")


def test_the_shops_test_questions_have_wordings_of_their_own(tmp_path):
    shop = runpy.run_path(CHECKOUT / "examples/sql/shop.py")
    shop["main"](tmp_path / "shop")
    values = re.compile(r"\b({})\b".format("|".join(chain(*shop["VALUES"].values()))))
    train, test = (
        [json.loads(line) for line in (tmp_path / f"shop/{name}.jsonl").read_text().splitlines()]
        for name in ("train", "test")
    )
    seen, unseen = ({values.sub("", row["question"]) for row in rows} for rows in (train, test))
    assert len(seen) == 4 * len(unseen) == 40 and not seen & unseen
    assert all(row["answer"] and None not in row["answer"] for row in train + test)


@pytest.fixture
def tiny(tmp_path, learner):
    def course(**task):
        (file := ParamsFile.read(RECIPE.defaults)).update({f"task.{x}": task[x] for x in task})
        file.update(dict.fromkeys(("student.model", "teacher.model"), learner))
        return Course(resolve(file, tmp_path)[1], tmp_path / "cache")

    return course


def test_examples_become_episodes_and_the_last_query_is_rewarded(tmp_path, tiny):
    shutil.copytree(CHECKOUT / "examples/sql", tmp_path, dirs_exist_ok=True)
    for script in ("shop.py", "show_calls.py"):
        command(sys.executable, script, cwd=tmp_path)
    with chdir(tmp_path), runtime.using(runtime.Runtime(tmp_path)):
        course = tiny(reward="agent:reward", tools="agent:TOOLS", examples="data/episodes.jsonl")
        wrong, done = Play.of(course.given[0].answer).moves
        case = course.cases.whole("training")[0]
        case.rows[0].cells["answer"] = ["kite"]
        query = "SELECT name FROM product WHERE name = 'kite'"
        right = Move(as_lines([("run", {"query": query})]), ("1 rows\nkite",))
        episodes = [(wrong, right, done), (right, wrong, done), (Move(query),)]
        found = course.grade([(case, Play(moves).text) for moves in episodes])
    assert (wrong.results, done.said) == (("1 rows\ntoys",), "Done.")
    assert [x.reward for x in found] == [1, 0, 0]


def test_a_walkthrough_wins_its_game_and_no_command_saves_one(tmp_path, tiny):
    textworld = pytest.importorskip("textworld")
    shutil.copytree(CHECKOUT / "examples/textworld", tmp_path, dirs_exist_ok=True)
    make = "import make_games; make_games.main({'train': 1})"
    command(sys.executable, "-c", make, cwd=tmp_path)
    row = json.loads((tmp_path / "data/train.jsonl").read_text())
    write_rows(tmp_path / "data/train.jsonl", [row] * 40)
    with chdir(tmp_path), runtime.using(runtime.Runtime(tmp_path)):
        course = tiny(environment="game:Game", reward="environment", system="data/rules.txt")
        (game := course.toolbox.tools.load_environment()()).reset(**row)
        for said in ("save", "look. save", "look, save", "look THEN save", "look\nsave", ""):
            with pytest.raises(ValueError, match="Give one command"):
                game.act(said)
        assert not list(tmp_path.glob("*.qzl"))
        with pytest.raises(ValueError, match="can't see any such thing"):
            game.act("take unicorn")
        for step in textworld.Game.load("data/games/0.json").walkthrough:
            assert game.get_reward() == 0
            told = game.act(step)
    assert (game.get_reward(), told) == (1, "You have won.")


def test_a_log_becomes_examples_and_requests(tmp_path):
    script = CHECKOUT / "examples/tool-calls/from_log.py"
    assert len(script.read_text().splitlines()) < 60
    asked, tools = [{"role": "user", "content": "Go north"}], [{"name": "go"}]
    call = {"id": "1", "function": {"name": "go", "arguments": '{"to": "north"}'}}
    reply = {"role": "assistant", "content": None, "tool_calls": [call]}
    result = {"role": "tool", "tool_call_id": "1", "content": "Done"}
    log = [
        {
            "request": {"messages": asked, "tools": tools},
            "response": {"choices": [{"message": reply}]},
        },
        {"body": {"messages": [*asked, reply, result], "tools": tools}},
        {"messages": [{"role": "user", "content": "Go\u2028on"}]},
    ]
    lines = "\r\n".join(json.dumps(x, ensure_ascii=False) for x in log)
    (file := tmp_path / "log.jsonl").write_text(lines + "\r\n\r\n", "utf-8-sig")
    (main := runpy.run_path(script)["main"])(file, tmp_path / "out")
    (example,) = read_prompts(str(tmp_path / "out/examples.jsonl"), {}, None)
    assert tool_call('{"name": "go", "arguments": {"to": "north"}}', example.row.cells)
    assert json.loads(example.prompt.tools) == tools
    requests = read_prompts(str(tmp_path / "out/requests.jsonl"), {}, None)
    assert [has_answer(x.row.cells) for x in requests] == [True, False, False]
    with pytest.raises(SystemExit, match="already has"):
        main(file, tmp_path / "out")
    for line in ("[]", '{"messages": [{"role": "User ", "content": "Go"}]}'):
        file.write_text(f"{lines}\n{line}")
        with pytest.raises(SystemExit, match="line 4"):
            main(file, tmp_path / "other")
