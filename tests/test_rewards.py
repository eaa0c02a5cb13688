"""Users' reward functions, as they were written for Tandem or for another library."""

import json
import random

import pytest

from tandem import BadInput
from tandem.datasets.conversation import with_tools
from tandem.text.checkers import CHECKERS
from tandem.text.form import Form
from tandem.text.functions import Attempt, Function
from tandem.text.probing import probe

ROW = {"Answer": "column", "ground truth": "truth", "weight": 5}
ATTEMPT = Attempt("asked", "said", ROW)


def rewards(function, attempts):
    return [outcome.reward for outcome in Function(function, "key")(attempts)]


def given_to(arguments):
    seen = {}
    function = Function(eval(f"lambda {arguments}: seen.update(locals())", {"seen": seen}), "key")
    function.require_rows([ATTEMPT])
    assert function([ATTEMPT])[0].reward is None
    return list(seen.values())


@pytest.mark.parametrize(
    ("arguments", "wanted"),
    [
        ("prompt, answer", ["asked", "said"]),
        ("p, a, /", ["asked", "said"]),
        ("text, answer, weight=1, label=None", ["asked", "said", 1, None]),
        ("question, draft, *, row", ["asked", "said", ROW]),
        ("*both", [("asked", "said")]),
        ("answer, prompt", ["said", "asked"]),
        ("answer, row", ["said", ROW]),
        ("answer", ["said"]),
        ("completion, answer, **kwargs", ["said", "column", {}]),
        ("prompt, completion, answer", ["asked", "said", "column"]),
        ("answer, response", ["column", "said"]),
        ("solution_str, ground_truth=None", ["said", "truth"]),
    ],
)
def test_each_argument_gets_what_its_name_means(arguments, wanted):
    assert given_to(arguments) == wanted


@pytest.mark.parametrize(
    "arguments",
    [
        "",
        "x",
        "text, target",
        "text, prompt",
        "completion, solution",
        "completions, completion_ids",
    ],
)
def test_what_cannot_be_bound_is_refused(arguments):
    with pytest.raises(BadInput, match=r"key: .*Write reward\(prompt, answer, row\)"):
        given_to(arguments)


def test_trls_own_functions_work_unchanged():
    from trl.rewards import think_format_reward

    def right(prompts, completions, answer):
        return [x == y and len(p) for p, x, y in zip(prompts, completions, answer, strict=True)]

    assert rewards(right, [ATTEMPT, Attempt("abc", "column", ROW)]) == [0, 3]
    chat = {"prompt": [{"role": "user", "content": "Why?"}], "topic": "x"}
    attempts = [Attempt("Why?", text, chat) for text in ("<think>Hm</think>So.", "So.")]
    assert rewards(think_format_reward, attempts) == [1, 0]
    with pytest.raises(BadInput, match="a reward for each completion"):
        Function(lambda completions: [1], "key")(attempts)


def test_trls_log_metric_names_a_metric():
    def reward(completions, log_metric, log_extra):
        log_metric("length", len(completions[0]))
        log_extra("texts", completions)
        return [1]

    (function := Function(reward, "key")).require_rows([ATTEMPT])
    assert function([ATTEMPT]) == [(1, "", {"length": 4})]


def test_what_it_may_return():
    def returning(value):
        return Function(lambda prompt, answer: value, "key")([ATTEMPT])[0]

    assert [returning(x)[:2] for x in (True, (0.5, "why"), None)] == [
        (1, ""),
        (0.5, "why"),
        (None, ""),
    ]
    named = {"score": 0, "feedback": "why", "is valid": True, "guess": "four"}
    assert returning(named) == (0, "why", {"is_valid": 1})
    for value in (float("nan"), "good", (1, 2), {}):
        with pytest.raises(BadInput, match=r"it returned .* the answer 'said'"):
            returning(value)


def test_a_probe_finds_a_failing_row_and_chance():
    rows = [Attempt(f"Halve {n}", "", {"n": n - 70}) for n in range(100)]

    def probed(function):
        return probe(Function(function, "key"), rows, "key")

    assert probed(lambda prompt, answer, row: int(answer) == row["n"]) == []
    with pytest.raises(BadInput, match=r"ZeroDivisionError.*'Halve 70'.* 1 of 100 rows"):
        probed(lambda prompt, answer, row: int(answer) / row["n"])
    luck = random.Random(0)
    assert "key is random" in probed(lambda prompt, answer: luck.random() < 0.5)[0]


CALL = {"name": "play", "arguments": {"song": "Yes", "loud": True}}
CALLED = {"role": "assistant", "tool_calls": [{"type": "function", "function": CALL}]}
ASKED = {"messages": [{"role": "user", "content": "Play Yes."}, CALLED]}


@pytest.mark.parametrize(
    ("name", "row", "right", "wrong"),
    [
        ("exact", {"Answer": 4}, [" 4\n"], ["4.", "44", ""]),
        ("exact", {"target": "New  York"}, ["New York"], ["new york"]),
        (
            "json",
            {"answer": '{"a": [1, true], "b": null}'},
            ['```json\n{"b": null, "a": [1.0, true]}\n```'],
            ['{"a": [1, 1], "b": null}', '{"a": [1, true]}', "[" * 10**5],
        ),
        (
            "tool_call",
            ASKED,
            [
                f"<tool_call>\n{json.dumps(CALL)}\n</tool_call>",
                json.dumps([{"name": "play", "parameters": {"loud": True, "song": "Yes"}}]),
                json.dumps({"function": CALL | {"arguments": json.dumps(CALL["arguments"])}}),
            ],
            [json.dumps([CALL, CALL]), json.dumps(CALL | {"name": "stop"}), "Yes", "{" * 10**4],
        ),
        ("tool_call", {"answer": "Hello."}, ["Hi."], [json.dumps(CALL)]),
    ],
    ids=range(5),
)
def test_the_built_in_rewards(name, row, right, wrong):
    reward = Function(CHECKERS[name], "key")
    found = rewards(CHECKERS[name], [Attempt("", x, row) for x in right + wrong])
    assert found == [1] * len(right) + [0] * len(wrong)
    with pytest.raises(BadInput, match=r"no column 'answer'.*'Why'"):
        reward.require_rows([Attempt("", "", row), Attempt("Why", "", {"prompt": "Why"})])


def call(**arguments):
    return json.dumps({"name": "fly", "arguments": arguments})


FIELDS = {"to": {"type": "string"}, "via": {"type": "string"}, "day": {"type": "string"}}
FLY = [{"name": "fly", "parameters": {"properties": FIELDS, "additionalProperties": False}}]


@pytest.mark.parametrize(
    ("text", "why"),
    [
        (call(to="Rome", via="New York", day="2026-01-02"), ""),
        (call(to="York"), ""),
        (call(to="Paris"), "'to' must be words"),
        (call(to="Rom"), "'to' must be words"),
        (call(to="New York", via="York"), "'via' must be words"),
        (call(to="Rome", seat="Rome"), "'seat' was unexpected"),
        (call(to=7), "is not of type"),
        ('{"name": "walk"}', "no tool 'walk'"),
        ("Sorry.", "not JSON"),
    ],
)
def test_an_answer_with_no_reference_is_held_to_the_schema_and_the_examples_habits(text, why):
    def asked(request):
        return with_tools(request, json.dumps(FLY))

    examples = [
        (asked(f"to T{n} via V{n}"), call(to=f"T{n}", via=f"V{n}", day="x")) for n in range(20)
    ]
    found = Form(examples).fault(prompt := asked("Fly to Rome via New York tomorrow"), text)
    assert why in found and bool(why) == bool(found)
    if "words" in why or "JSON" in why:  # a few examples show no habit
        assert not Form(examples[:5]).fault(prompt, text)
    assert not Form([*examples, (prompt, text)]).fault(prompt, text)


def test_an_answer_must_keep_a_word_that_several_examples_keep_and_none_drops():
    units = ["stars", "Stars", "points", *[""] * 17]
    examples = [(f"give {n} {x}", f'["{n}", "{x or "give"}"]') for n, x in enumerate(units)]
    form = Form(examples)
    assert "'stars'" in form.fault("give 50 STARS", '["50"]')
    assert not form.fault("give 50 STARS", '["50 STARS"]')
    assert not form.fault("give 50 points", '["50"]')
    assert not Form([*examples, ("50 stars", '["50"]')]).fault("give 50 stars", '["50"]')
    assert not Form(examples[:5]).fault("give 50 stars", '["50"]')
