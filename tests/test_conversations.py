"""A conversation keeps its roles, tools and calls from the file to the model and the export."""

import json
from pathlib import Path

import pytest
import transformers as tf
from endpoint import serve
from guided import job_of, params_of, run

from tandem import BadInput
from tandem.datasets.conversation import Chat, reword, with_system, with_tools
from tandem.datasets.export import write_datasets
from tandem.datasets.prompts import read_prompts
from tandem.datasets.records import Preference, read_records, write_records
from tandem.lm.endpoint import Endpoint, Endpoints
from tandem.lm.model import load
from tandem.recipes.guided import RECIPE
from tandem.recipes.guided.openings import Completion
from tandem.recipes.guided.task import read_cases
from tandem.text.prompts import prompt_of

TOOLS = [{"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}}]
CALL = {"id": "1", "type": "function", "function": {"name": "look", "arguments": {"at": "café"}}}
MESSAGES = [
    {"role": "system", "content": "Be kind."},
    {"role": "user", "content": "What is there?"},
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    {"role": "tool", "content": "a red ball", "tool_call_id": "1"},
]
ANSWER = {"role": "assistant", "content": "go to the red ball"}
PLAIN = (
    "{% for m in messages %}{{ '<bot>' if m.role == 'assistant' else '<user>' + m.role }}"
    "{{ m.content }}</s>{% endfor %}{{ '<bot>' if add_generation_prompt }}"
)
WITH_TOOLS = "{{ tools | tojson }}" + PLAIN.replace(
    "</s>", "{% for call in m.tool_calls or [] %}{{ call.function | tojson }}{% endfor %}</s>"
)


@pytest.fixture
def prompt(tmp_path):
    row = json.dumps({"messages": [*MESSAGES, ANSWER], "tools": TOOLS})
    (file := tmp_path / "rows.jsonl").write_text(row)
    return read_prompts(str(file))[0].prompt


def with_template(models, template):
    (lm := load(models["llama"])).tokenizer.chat_template = template
    return lm


def test_the_tokens_that_are_trained_on_are_the_templates(prompt, models):
    lm, own = with_template(models, WITH_TOOLS), tf.AutoTokenizer.from_pretrained(models["llama"])
    options = {"tools": TOOLS, "chat_template": WITH_TOOLS, "return_dict": False}
    given, (trained,) = lm.encode(prompt, [ANSWER["content"]])
    assert given + trained == own.apply_chat_template([*MESSAGES, ANSWER], **options)
    assert own.decode(trained) == "go to the red ball</s>"


@pytest.mark.parametrize("kind", ["llama", "t5"])
def test_a_model_with_no_format_for_tools_still_sees_them(prompt, models, kind):
    lm = with_template(models, PLAIN) if kind == "llama" else load(models[kind])
    seen = lm.tokenizer.decode(lm.prompt_ids(prompt, 8))
    assert "Be kind.\n\nTools:\nlook(" in seen
    assert '{"name": "look", "arguments": {"at": "café"}}' in seen and "a red ball" in seen


@pytest.mark.parametrize(
    ("schema", "line"),
    [
        ({}, "go()"),
        ({"properties": {"to": {"type": "string"}}, "required": ["to"]}, "go(to: string)"),
        ({"properties": {"to": {"enum": ["a"]}}}, 'go(to?: {"enum": ["a"]})'),
        ({"anyOf": []}, None),
        ({"properties": {"to": True}}, None),
    ],
)
def test_a_tools_line_loses_nothing_of_its_schema(schema, line):
    tool = {
        "type": "function",
        "function": {"name": "go", "description": "Walks.", "parameters": schema},
    }
    system = with_tools("Go", json.dumps([tool])).with_tools_as_text().messages[0].content
    assert system == "Tools:\n" + (f"{line}: Walks." if line else json.dumps(tool))


def test_a_template_that_refuses_a_role_says_so(prompt, models):
    refusal = "{{ raise_exception('No system role') if messages[0].role == 'system' }}"
    with pytest.raises(BadInput, match=r"roles system, user, assistant, user: No system role"):
        with_template(models, refusal + PLAIN).prompt_ids(prompt, 8)


def test_an_endpoint_gets_it_as_openai_has_it(prompt, tmp_path):
    with serve() as server:
        called = {"message": {"content": None, "tool_calls": [CALL]}}
        server.reply = lambda *_: (200, {}, json.dumps({"choices": [called]}))
        reply = Endpoint("m", server.url, Endpoints(), tmp_path).reply(prompt)
    assert json.loads(reply.text) == CALL["function"]
    (request,) = server.requests
    function = request["messages"][2]["tool_calls"][0]["function"]
    function["arguments"] = json.loads(function["arguments"])
    assert (request["messages"], request["tools"]) == (MESSAGES, TOOLS)


def test_it_comes_whole_through_parquet_and_the_export(prompt, tmp_path):
    pairs = [Preference(x, "yes", "no", 1, 0) for x in (prompt, str(prompt))]
    write_records(tmp_path / "pairs.parquet", Preference, pairs)
    assert read_records(tmp_path / "pairs.parquet", Preference) == pairs
    write_datasets({"own": pairs}, tmp_path, "", chat=False)
    first, second = map(json.loads, (tmp_path / "own-dpo.jsonl").read_text().splitlines())
    assert (first["prompt"], json.loads(first["tools"])) == (MESSAGES, TOOLS)
    assert second["prompt"] == [{"role": "user", "content": str(prompt)}]
    write_datasets({"own": pairs[1:]}, tmp_path, "", chat=False)
    assert json.loads((tmp_path / "own-dpo.jsonl").read_text())["prompt"] == str(prompt)


def test_a_rows_own_system_prompt_stays_and_only_the_request_is_reworded(prompt):
    assert prompt_of({"messages": MESSAGES, "tools": TOOLS}, "Be brief.") == prompt
    assert reword(with_system("Go", "Be brief."), str.upper) == with_system("GO", "Be brief.")
    *earlier, again = reword(prompt, str.upper).messages
    assert (tuple(earlier), again.content) == (prompt.messages, "WHAT IS THERE?")


def test_a_system_prompt_moves_no_split_and_reaches_a_guided_round(base, learner):
    told = base | {"task.system": "Be brief.", "student.model": learner}
    without, with_it = (read_cases(params_of(x)).draw("score") for x in (base, told))
    assert [with_system(x.prompt, "Be brief.") for x in without] == [x.prompt for x in with_it]
    run(told | {"train_student.iterations": 1})
    rows = read_records(Path("round/rollouts/completions.parquet"), Completion)
    assert rows and all(isinstance(row.prompt, Chat) and row.prompt.has_system for row in rows)

    job, asked = job_of(told), [{"role": "user", "content": "Task"}]
    predict = RECIPE.steps.predictor(job, job.parent)
    brief, kind = ([{"role": "system", "content": x}, *asked] for x in ("Be brief.", "Be kind."))
    assert (
        predict({"prompt": "Task"}) == predict({"messages": brief}) != predict({"messages": kind})
    )
    with pytest.raises(BadInput, match=r"task\.system: data/none\.txt cannot be read"):
        RECIPE.check(params_of(base | {"task.system": "data/none.txt"}))
