"""A trained student in use: its cases, `eval`, `serve` and the whole-model exports."""

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import openai
import pytest
import torch
import transformers as tf
from helpers import edit_params, llama_server, run_round, tandem, tracked, until
from taught import ANSWERS, CALL, SYSTEM, TOOLS, ask, serving, write_rows

from tandem import Champion
from tandem.datasets.conversation import Chat, Message, with_system, with_tools
from tandem.lm.chat import chat_ids, standalone_template
from tandem.lm.llama_cpp import write_gguf
from tandem.lm.model import LanguageModel, load
from tandem.lm.sampling import Request, sample
from tandem.serving import batching, following, server
from tandem.tracking.sync import catch_up

needs_llama = pytest.mark.skipif(not shutil.which("llama-server"), reason="needs llama-server")


@pytest.fixture(scope="module")
def client(taught):
    with serving(taught) as opened:
        yield opened


def test_a_round_shows_what_it_fixed_and_what_still_fails(taught):
    found = json.loads(tandem("cases", taught.root, "--failing", "--by", "Kind", "--json").stdout)
    assert [found[x] for x in ("broken", "fixed", "failing", "passing")] == [0, 12, 4, 0]
    assert {row["input"] for row in found["cases"]} == {f"{n} door" for n in range(60, 64)}
    assert next(iter(found["slices"])) == "door" and found["slices"]["key"]["fixed"] == 4
    assert "[1.000] open the blue door" in tandem("cases", taught.root).stdout
    assert "'kind'" in tandem("cases", taught.root, "--by", "kinds", status=2).stderr

    catch_up(taught)
    client, runs = tracked(taught)
    run = runs["round-0001"]
    assert "fixed 12 and broke 0" in run.data.tags["mlflow.note.content"]
    traces = client.search_traces(locations=[run.info.experiment_id], run_id=run.info.run_id)
    assert sum(x.info.state == "ERROR" and "door" in x.data.request for x in traces) == 4
    report = tandem("report", taught.root).stdout.strip()
    assert "What still fails</b> (4)" in (taught.root / report).read_text()


def test_the_gate_refuses_a_candidate_that_breaks_a_guarded_case(copy):
    rows = [{"prompt": "70 door", "answer": "drop"}, {"prompt": "70 key", "answer": ANSWERS["key"]}]
    write_rows(copy.root / "data/guarded.jsonl", rows)
    changed = [{"prompt": f"{n} {x}", "answer": "drop"} for n in range(60) for x in ANSWERS]
    write_rows(copy.root / "data/train.jsonl", changed)
    settings = {"train_student.steps": 40, "promote.max_collapse": 1}
    edit_params(copy.root, settings | {"task.guarded": "data/guarded.jsonl"})
    record = run_round(copy)
    assert not record.promoted
    assert "breaks 1 of the guarded cases, first row 2 of data/guarded.jsonl" in record.reason

    out = tandem("export", copy.root, "--round", 2, "--out", copy.root.parent / "two").stdout
    assert Champion(out.strip()).predict([{"prompt": "70 key"}]) == [{"answer": "drop"}]
    broken = json.loads(tandem("cases", copy.root, "--broken", "--json").stdout)["cases"]
    assert len(broken) == 12 and all(row["champion"] in ANSWERS.values() for row in broken)


def test_eval_scores_each_row_of_a_file_in_its_order(taught, client, tmp_path):
    rows = [
        {"question": "80 key", "answer": ANSWERS["key"]},
        {"question": "81 ball", "answer": "drop"},
        {"question": "82 key"},
        {"question": "key " * 300, "answer": "drop"},
        {"question": "80 key", "answer": ANSWERS["key"]},
    ]
    file, out = write_rows(tmp_path / "mine.jsonl", rows), tmp_path / "out.jsonl"
    found = json.loads(tandem("eval", taught.root, file, "--out", out, "--json").stdout)
    assert (found["cases"], found["too_long"], found["abstained"]) == (3, 1, 1)
    assert found["champion"]["score"] == 2 / 3 < found["champion"]["high"]
    assert found["base"]["score"] == 0
    lines = list(map(json.loads, out.read_text().splitlines()))
    assert [x["reward"] for x in lines] == [1, 0, None, None, 1]
    assert all(
        ask(client, x["prompt"]).choices[0].message.content == x["answer"] for x in lines[:3]
    )
    assert "file to score" in tandem("eval", taught.root, file, "--out", file, status=2).stderr
    assert "0.750" in tandem("eval", taught.root, taught.root / "data/test.jsonl").stdout


def test_a_student_that_is_no_language_model_is_refused(trained):
    assert "no language model" in tandem("serve", trained.root, "--port", 0, status=2).stderr


@pytest.mark.parametrize(
    ("more", "text", "finish"),
    [
        ({}, "go to the red ball", "stop"),
        ({"max_tokens": 4096, "temperature": 1e-30}, "go to the red ball", "stop"),
        ({"max_completion_tokens": 3}, "go to", "length"),
        ({"stop": ["he red b", "ball"], "tool_choice": "none"}, "go to t", "stop"),
    ],
)
def test_an_answer_is_the_same_whole_and_streamed(client, more, text, finish):
    whole = ask(client, "5 ball", **more)
    assert (whole.choices[0].message.content, whole.choices[0].finish_reason) == (text, finish)
    *chunks, last = ask(
        client, "5 ball", stream=True, stream_options={"include_usage": True}, **more
    )
    assert "".join(x.choices[0].delta.content or "" for x in chunks) == text
    assert chunks[-1].choices[0].finish_reason == finish and last.usage == whole.usage


def test_the_prompt_has_the_workspaces_system_prompt_unless_it_has_its_own(client, learner):
    lm, own = load(learner), [Message("system", "Go."), Message("user", "5 key")]
    for messages, prompt in ((own[1:], with_system("5 key", SYSTEM)), (own, Chat(tuple(own)))):
        usage = ask(client, "", messages=[x.as_dict() for x in messages]).usage
        assert usage.prompt_tokens == len(lm.prompt_ids(with_tools(prompt, json.dumps(TOOLS)), 1))
    pieces = list(ask(client, "5 ball", stream=True, tool_choice="none"))
    assert sum(bool(x.choices[0].delta.content) for x in pieces) == len(
        lm.tokenizer.tokenize(ANSWERS["ball"])
    )


def test_a_call_comes_as_a_tool_call(client):
    given = {
        "model": "champion",
        "messages": [{"role": "user", "content": "5 box"}],
        "tools": TOOLS,
    }
    (whole,) = client.chat.completions.create(**given).choices
    *_, chunk, last = (x.choices[0] for x in client.chat.completions.create(**given, stream=True))
    for (call,) in (whole.message.tool_calls, chunk.delta.tool_calls):
        assert (call.function.name, json.loads(call.function.arguments)) == ("go", {"to": 7})
    assert whole.finish_reason == last.finish_reason == "tool_calls"
    assert ask(client, "5 box", tool_choice="none").choices[0].message.content == CALL


def test_a_seed_repeats_a_sample(client):
    texts = [
        ask(client, "?", temperature=2, seed=x).choices[0].message.content for x in (-1, -1, 2)
    ]
    assert texts[0] == texts[1] != texts[2]


@pytest.mark.parametrize(
    ("more", "status", "code"),
    [
        ({"model": "gpt-4"}, 404, "model_not_found"),
        ({"n": 2}, 400, "invalid_value"),
        ({"response_format": {"type": "json_object"}}, 400, "invalid_value"),
        ({"messages": [{"role": "user"}]}, 400, "invalid_value"),
        ({"messages": [{"role": "user", "content": "key " * 300}]}, 400, "context_length_exceeded"),
        ({"messages": [{"role": "user", "content": "a" * 300_000}]}, 413, "request_too_large"),
        ({"extra_headers": {"Origin": "https://example.org"}}, 403, "forbidden"),
        ({"extra_headers": {"Host": "example.org"}}, 403, "forbidden"),
    ],
)
def test_errors_have_the_shape_of_the_api(client, more, status, code):
    with pytest.raises(openai.APIStatusError) as error:
        ask(client, "5 key", **more)
    assert (error.value.status_code, error.value.code) == (status, code)


def test_a_key_is_needed_beyond_loopback_and_then_checked(taught, monkeypatch):
    monkeypatch.delenv(server.KEY, raising=False)
    assert server.KEY in tandem("serve", taught.root, "--host", "0.0.0.0", status=2).stderr
    monkeypatch.setenv(server.KEY, "right")
    with serving(taught, "right") as client:
        assert [model.id for model in client.models.list()] == ["champion"]
        with pytest.raises(openai.AuthenticationError):
            ask(client.with_options(api_key="wrong"), "5 key")


def test_waiting_requests_share_a_batch_and_too_many_are_refused(taught, monkeypatch):
    sizes, free, draw = [], threading.Event(), batching.draw_tokens

    def held(lm, draws, top_p):
        sizes.append(len(draws))
        free.wait()
        return draw(lm, draws, top_p) if len(sizes) > 1 else 1 / 0

    monkeypatch.setattr(batching, "draw_tokens", held)
    monkeypatch.setattr(batching, "MAX_WAITING", 4)
    with serving(taught) as client:
        try:
            first = ask(client, "5 key", stream=True)
            until(lambda: sizes)
            waiting = [ask(client, f"5 {x}", stream=True) for x in ("key", "ball") * 2]
            with pytest.raises(openai.RateLimitError):
                ask(client, "5 key")
        finally:
            free.set()
        with pytest.raises(openai.APIError, match="The model failed"):
            list(first)
        texts = ["".join(x.choices[0].delta.content or "" for x in each) for each in waiting]
    assert sizes == [1, 4] and texts == [ANSWERS["key"], ANSWERS["ball"]] * 2


def test_a_rollback_is_taken_up_and_no_request_is_lost(copy, monkeypatch):
    monkeypatch.setattr(following, "LOOK_SECONDS", 0.05)

    def until_rolled_back(_):
        answers = []

        def is_back():
            answers.append(ask(client, "5 key", max_tokens=6))
            return answers[-1].system_fingerprint == "round-0"

        until(is_back, 60)
        return {
            (x.system_fingerprint, x.choices[0].message.content == ANSWERS["key"]) for x in answers
        }

    with serving(copy) as client, ThreadPoolExecutor() as pool:
        seen = pool.map(until_rolled_back, range(3))
        tandem("rollback", copy.root, "--to", 0)
        assert list(seen) == [{("round-1", True), ("round-0", False)}] * 3


def test_a_merged_export_answers_in_plain_transformers(taught, tmp_path):
    tandem("export", taught.root, "--merged", "--out", tmp_path / "whole")
    model = tf.AutoModelForCausalLM.from_pretrained(tmp_path / "whole")
    tokenizer = tf.AutoTokenizer.from_pretrained(tmp_path / "whole")
    assert not list((tmp_path / "whole").glob("adapter*"))
    for thing, answer in ANSWERS.items():
        messages = [{"role": "user", "content": f"5 {thing}"}]
        ids = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_tensors="pt"
        )
        written = model.generate(**ids)[0, ids["input_ids"].shape[1] :]
        assert tokenizer.decode(written, skip_special_tokens=True) == answer


@pytest.mark.parametrize("system", ["", SYSTEM + "\né 😀\\"])
@pytest.mark.parametrize("tools", ["", json.dumps(TOOLS)])
def test_an_exported_template_frames_a_chat_as_training_did(learner, system, tools):
    tokenizer, turns = load(learner).tokenizer, (Message("system", "Go."), Message("user", "Hi"))
    options = {"chat_template": standalone_template(tokenizer, system, tools), "return_dict": False}
    for given in (turns, turns[1:]):
        messages = [message.as_dict() for message in given]
        found = tokenizer.apply_chat_template(messages, add_generation_prompt=True, **options)
        assert found == chat_ids(tokenizer, with_tools(with_system(Chat(given), system), tools))


@needs_llama
def test_a_gguf_export_answers_in_llama_cpp(taught, client, tmp_path):
    file = tandem("export", taught.root, "--gguf", "--out", tmp_path / "gguf").stdout.strip()
    assert (tmp_path / "gguf/Modelfile").read_text().count('"""') == 2
    with llama_server(file) as root:
        theirs = openai.OpenAI(base_url=f"{root}/v1", api_key="none")
        for thing, answer in ANSWERS.items():
            reply = ask(theirs, f"5 {thing}", max_tokens=48)
            assert reply.choices[0].message.content == answer
            assert reply.usage == reply.usage.model_copy(
                update=ask(client, f"5 {thing}").usage.model_dump(exclude_none=True)
            )


@needs_llama
@pytest.mark.parametrize("kind", ["qwen2", "qwen3"])
def test_other_kinds_write_the_same_tokens_in_llama_cpp(learner, kind, tmp_path):
    tokenizer = tf.AutoTokenizer.from_pretrained(learner)
    sizes = dict(hidden_size=32, intermediate_size=64, num_hidden_layers=2, head_dim=8)
    sizes |= dict(num_attention_heads=4, num_key_value_heads=2, vocab_size=len(tokenizer))
    torch.manual_seed(0)
    config = tf.AutoConfig.for_model(kind, **sizes, initializer_range=0.3, eos_token_id=0)
    lm = LanguageModel.of(tf.AutoModelForCausalLM.from_config(config).eval(), tokenizer, 128)
    write_gguf(lm, tmp_path / "tiny.gguf")
    prompt = lm.prompt_ids("go to the red ball", 4)
    with llama_server(tmp_path / "tiny.gguf") as root:
        asked = {"prompt": prompt, "n_predict": 4, "temperature": 0, "return_tokens": True}
        tokens = httpx.post(f"{root}/completion", json=asked).json()["tokens"]
    assert (
        tokenizer.decode(tokens).strip() == sample(lm, [Request("go to the red ball")], 4)[0].text
    )
