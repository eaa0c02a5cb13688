"""New examples, from JSON answers that copy their values from the request."""

import json
import random

import pytest

from tandem.datasets.conversation import Chat, Message, as_json
from tandem.lm.model import load
from tandem.lm.scoring import Question
from tandem.text.swaps import Swaps

NAMES = ["Ada", "Ada Lo", 'Bo "B"', "C:\\1", "Zoë", "(d.*)", "to", "who"]


@pytest.fixture(scope="module")
def lm(learner):
    return load(learner)


def example(request, **answer):
    return Question(request, (as_json(answer),))


def varied(lm, examples, seed=0):
    swaps = Swaps(examples, seed)
    return [swaps.vary(lm, x) for x in examples * 10]


@pytest.mark.parametrize("seed", range(3))
def test_a_new_example_is_as_right_as_the_old_whatever_its_values_hold(lm, seed):
    def letter(who, to):
        return example(f"From {who}; for {to}!", who=who, to=to)

    luck = random.Random(seed)
    examples = [letter(*luck.sample(NAMES, 2)) for _ in range(20)]
    found = varied(lm, examples, seed)
    assert found == [letter(**json.loads(x.completions[0])) for x in found]
    assert len(set(found) - set(examples)) > 10
    assert found == varied(lm, examples, seed)


@pytest.mark.parametrize("kinds", [("fruit", "tool"), (5, -5), (1.5, 5.1), ([0, 1], [1, 0])])
def test_values_pass_only_between_answers_that_are_otherwise_alike(lm, kinds):
    examples = [
        example(f"A k{n} for p{n}", item=f"k{n}", to=f"p{n}", kind=kinds[n % 2]) for n in range(20)
    ]
    found = varied(lm, examples)
    assert set(found) - set(examples)
    for answer in (json.loads(x.completions[0]) for x in found):
        assert {int(answer[key][1:]) % 2 for key in ("item", "to")} == {kinds.index(answer["kind"])}


def chat(*turns):
    return Chat(tuple(map(Message, ("user", "assistant", "user"), turns)))


@pytest.mark.parametrize(
    "examples",
    [
        [example(f"Go to t{n}", to=f"t{n}") for n in range(19)],
        [example(f"Go to t{n}", to=f"t{n or 'home'}") for n in range(20)],
        [example(f"Go to t{n}, yes, t{n}", to=f"t{n}") for n in range(20)],
        [example(chat(f"I like t{n}", "Yes?", f"Go to t{n}"), to=f"t{n}") for n in range(20)],
        [example(chat(f"I like t{n}", "Yes?", "Go there"), to=f"t{n}") for n in range(20)],
        [Question(f"Say t{n}", (f"t{n}",)) for n in range(20)],
    ],
    ids=["few", "not always copied", "said twice", "said before too", "said before", "no JSON"],
)
def test_in_doubt_nothing_is_swapped(lm, examples):
    assert varied(lm, examples) == examples * 10


def test_no_new_example_is_too_long(learner):
    examples = [example(f"Go to t{n}", to=f"t{n}") for n in range(20)]
    examples += [example(f"Go to {'far ' * 40}off", to=f"{'far ' * 40}off")] * 20
    short, swaps = load(learner, None, 80), Swaps(examples, 0)
    found = [swaps.vary(short, examples[0]) for _ in range(40)]
    assert len(set(found)) > 1 and not any("far" in x.prompt for x in found)
