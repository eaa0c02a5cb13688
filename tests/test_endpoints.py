"""What real servers answer, besides a text."""

import json

import pytest
from endpoint import ended, serve, shown

from tandem import BadInput, runtime
from tandem.datasets.comparisons import Comparison
from tandem.judging.panels import judge_pairs
from tandem.judging.settings import Panel
from tandem.lm import replies
from tandem.lm.endpoint import GIVE_UP_AFTER, Endpoint, Endpoints
from tandem.lm.sampling import Request, Written
from tandem.lm.server import THINKING_TOKENS, NoReply
from tandem.lm.writers import Key, Writers


def error(status, message, headers=None, **more):
    return status, headers or {}, json.dumps({"error": {"message": message, **more}})


@pytest.fixture
def server():
    with serve() as server:
        yield server


def write(server, cache, prompts):
    requests = list(map(Request, prompts))
    return Writers(Endpoints(), cache).write(Key(f"m@{server.url}", None, 0), requests, 0)


@pytest.mark.parametrize(
    ("fault", "tries"),
    [
        (error(200, "Upstream failed"), 2),
        ("", 2),
        (ended(None, "stop"), 2),
        (error(429, "Slow down", {"Retry-After-Ms": "1"}), 4),
    ],
    ids=["error in a 200", "empty", "null", "429"],
)
def test_a_passing_fault_is_retried_and_not_stored(server, tmp_path, fault, tries):
    endpoint = Endpoint("m", server.url, Endpoints(retries=1), tmp_path)
    server.reply = lambda *_: fault
    with pytest.raises(NoReply):
        endpoint.write("Hello")
    assert len(server.prompts) == tries
    server.reply = lambda *_: "Hi" if len(server.prompts) == 2 * tries else fault
    assert endpoint.write("Hello") == "Hi"


def test_the_servers_reason_is_shown_without_the_key(server, tmp_path, monkeypatch):
    monkeypatch.setenv("MY_KEY", "s3cret")
    server.reply = lambda *_: error(400, "The prompt of s3cret is\ntoo long.")
    with pytest.raises(NoReply, match=r"^HTTP status 400: The prompt of \[key\] is too long$"):
        Endpoint("m", server.url, Endpoints(keys={server.url: "MY_KEY"}), tmp_path).write("Hello")


def test_cut_and_moderated_texts_are_marked_end_no_job_and_replay(server, tmp_path):
    faults = {
        "long": ended("It is", "length"),
        "openai": ended(None, "stop", refusal="I cannot."),
        "router": error(403, "Your input was flagged"),
        **{str(n): error(400, "No.", code="content_filter") for n in range(2 * GIVE_UP_AFTER)},
    }
    server.reply = lambda model, prompt: faults.get(prompt, "<think>Hm.</think> Fine")
    with runtime.using(runtime.Runtime(journal=runtime.Journal(replies={}))) as used:
        found = write(server, tmp_path, [*faults, "plain"])
    assert found == [Written("It is", True), *[Written("")] * (len(faults) - 1), Written("Fine")]

    replies.record(replies.REPLIES, used.journal.replies, tmp_path)
    replies.replay(replies.REPLIES, tmp_path / replies.REPLIES.file, tmp_path / "elsewhere")
    server.prompts.clear()
    assert write(server, tmp_path / "elsewhere", [*faults, "plain"]) == found and not server.prompts


def test_a_reasoning_model_works_with_the_default_options(server, tmp_path):
    def reply(model, prompt):
        asked = server.requests[-1]
        for name in {"max_tokens", "temperature"} & set(asked):
            return error(400, "Not with this model.", param=name, code="unsupported_parameter")
        return "A" if asked["max_completion_tokens"] > 1000 else ended("", "length")

    server.reply, endpoint = reply, Endpoint("m", server.url, Endpoints(), tmp_path)
    assert endpoint.write("first") == endpoint.write("second") == "A"
    assert server.prompts.count("second") == 1
    assert server.requests[-1]["max_completion_tokens"] == 256 + THINKING_TOKENS


def test_a_verdict_is_structured_until_the_server_refuses_that(server, tmp_path):
    def reply(model, prompt):
        better = "AB"[shown(prompt)[1] == "good"]
        if "response_format" not in server.requests[-1]:
            return better
        return json.dumps({"verdict": better}) if model == "new" else error(400, "Unknown field.")

    server.reply, pairs = reply, [Comparison(f"Task {n}", "bad", "good") for n in range(3)]
    for model, structured in (("new", 6), ("old", 1)):
        server.requests.clear()
        panel = Panel(models=[f"{model}@{server.url}"], endpoints=Endpoints(concurrency=1))
        assert [x.winner for x in judge_pairs(pairs, panel, tmp_path)] == ["b"] * 3
        assert sum("response_format" in request for request in server.requests) == structured


def like_ollama(frame, context):
    """A word is a token. It halves a prompt that is too long, and says nothing."""

    def reply(model, prompt):
        read = frame + len(prompt.split())
        usage = {"prompt_tokens": read if read <= context else context // 2, "completion_tokens": 1}
        choice = {"message": {"content": "Hi"}, "text": "Hi"}
        body = {"choices": [choice], "usage": usage, "system_fingerprint": "fp_ollama"}
        return 200, {}, json.dumps(body)

    return reply


def test_ollama_is_caught_cutting_a_prompt_or_framing_a_text(server, tmp_path):
    server.reply, endpoint = like_ollama(9, 100), Endpoint("m", server.url, Endpoints(), tmp_path)
    assert [endpoint.write("word " * n) for n in (50, 40)] == ["Hi"] * 2
    assert len(server.prompts) == 3
    with pytest.raises(NoReply, match="Ollama cut the prompt"):
        endpoint.write("word " * 95)
    with pytest.raises(BadInput, match="frames a text for 'm' as a chat"):
        endpoint.reply("Once upon", "completions")
    server.reply = like_ollama(1, 100)
    assert endpoint.reply("Once upon", "completions") == ("Hi", "", 3, 1)


def test_a_reply_of_format_1_is_a_whole_text():
    assert replies.unpack("Hi") == ("Hi", "", 0, 0)
