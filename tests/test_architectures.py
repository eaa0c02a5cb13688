"""Models that people pick agree with plain transformers. These have tiny random weights."""

import json
import time
from http.server import BaseHTTPRequestHandler

import pytest
import torch
import transformers as tf
from helpers import refusal_of_init
from peft import PeftModel
from tokenizers import Tokenizer, pre_tokenizers
from tokenizers.models import Unigram

from tandem.datasets.conversation import with_system
from tandem.lm import decoding, guessing
from tandem.lm.adapter import ensure_adapter, save_adapter
from tandem.lm.chat import text_ids
from tandem.lm.hub import check_model
from tandem.lm.model import load, load_framing, load_frozen
from tandem.lm.sampling import Draw, Request, draw_tokens, sample
from tandem.lm.scoring import Question, log_probs, read
from tandem.lm.tree import Tokens

# As Gemma's and Phi's, it ends a turn otherwise than a document, and trims the texts.
TEMPLATE = (
    "{% for m in messages %}{{ '<user>' if m.role == 'user' else '<bot>' }} {{ m.content | trim }}"
    "<turn>{% endfor %}{{ '<bot> ' if add_generation_prompt }}"
)
SMALL = dict(hidden_size=32, intermediate_size=32, num_hidden_layers=2, num_attention_heads=4)
SMALL |= dict(num_key_value_heads=2, head_dim=8, initializer_range=0.2)
WINDOW = dict(sliding_window=16, layer_types=["sliding_attention", "full_attention"])
EXPERTS = dict(num_experts_per_tok=2, moe_intermediate_size=16)
LINEAR = dict(linear_key_head_dim=8, linear_value_head_dim=8)
LINEAR |= dict(linear_num_key_heads=2, linear_num_value_heads=2)
KINDS = {
    "gemma3_text": WINDOW,
    "gemma4": WINDOW | dict(global_head_dim=8, hidden_size_per_layer_input=0),
    "gpt_neo": dict(window_size=16, attention_types=[[["global", "local"], 1]], num_layers=2),
    "phi3": {},
    "mamba": dict(state_size=4),
    "smollm3": {},
    "lfm2": dict(layer_types=["conv", "full_attention"]),
    "qwen3_5_text": LINEAR | dict(layer_types=["linear_attention", "full_attention"]),
    "qwen3_moe": EXPERTS | dict(num_experts=4),
    "mixtral": EXPERTS | dict(num_local_experts=4),
}
PROMPTS = ("Go.", "You carry nothing. You have seen the locked red door. " * 3 + "What next?\n")
ANSWERS = ("go to the red ball", "go to the blue door and drop the grey key", "explore")


def build(kind, models, folder, template=TEMPLATE):
    tokenizer = tf.AutoTokenizer.from_pretrained(models["llama"], chat_template=template)
    tokenizer.add_tokens(["<turn>"], special_tokens=True)
    sizes = SMALL | KINDS.get(kind, {}) | dict(vocab_size=len(tokenizer))
    sizes |= dict(pad_token_id=0, bos_token_id=0, eos_token_id=0)
    nested = dict(text_config=sizes, vision_config=None, audio_config=None)
    config = tf.AutoConfig.for_model(kind, **nested if kind == "gemma4" else sizes)
    torch.manual_seed(0)
    network = tf.AutoModelForCausalLM.from_config(config).eval()
    network.generation_config.eos_token_id = [0, len(tokenizer) - 1]
    for part in (network, tokenizer):
        part.save_pretrained(folder)
    return network, tokenizer


def framed(tokenizer, prompt):
    chat = [{"role": "user", "content": prompt}]
    return tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=False)


@pytest.mark.parametrize("kind", KINDS)
@torch.no_grad()
def test_scores_and_greedy_tokens_with_an_adapter(kind, models, tmp_path):
    network, tokenizer = build(kind, models, name := str(tmp_path / "model"))
    ensure_adapter(trainable := load(name), 4, seed=0)
    for weight in filter(lambda x: x.requires_grad, trainable.network.parameters()):
        weight.normal_(0, 0.1)
    save_adapter(trainable, tmp_path)
    check_model(name, "student.model")
    network, turn = PeftModel.from_pretrained(network, tmp_path).eval(), len(tokenizer) - 1
    prompts = [framed(tokenizer, prompt) for prompt in PROMPTS]
    rows = [Tokens(x, [*tokenizer(y).input_ids, turn]) for x in prompts for y in ANSWERS]
    scores = []
    for prompt, answer in rows:
        logits = network(torch.tensor([prompt + answer])).logits[0, len(prompt) - 1 : -1]
        scores.append(logits.log_softmax(-1)[range(len(answer)), answer].sum().item())
    draws = [Draw(x, limit, 0, 0) for x in prompts for limit in (3, 8)]
    greedy = [
        network.generate(torch.tensor([x.prompt]), max_new_tokens=x.tokens, do_sample=False)[
            0, len(x.prompt) :
        ].tolist()
        for x in draws
    ]
    for lm in (trainable, load_frozen(name, tmp_path, 512)):
        found = torch.cat(log_probs(lm, [Question(prompt, ANSWERS) for prompt in PROMPTS]))
        assert found.tolist() == pytest.approx(scores, abs=2e-3)
        assert [x.chosen.sum().item() for x in read(lm, rows)] == pytest.approx(scores, abs=2e-3)
        assert draw_tokens(lm, draws) == greedy


def test_a_text_stops_at_any_of_the_models_end_tokens(models, tmp_path):
    network, tokenizer = build("llama", models, tmp_path)
    whole = draw_tokens(load(str(tmp_path)), [Draw(framed(tokenizer, "Go."), 8, 0, 0)])[0]
    network.generation_config.eos_token_id = [0, len(tokenizer) - 1, whole[1]]
    network.save_pretrained(tmp_path)
    assert [x[:2] for x in sample(load(str(tmp_path)), [Request("Go.")], 8)] == [
        (tokenizer.decode(whole[:1]).strip(), False)
    ]


def test_a_template_neither_reads_the_clock_nor_asks_for_thinking(models, tmp_path):
    extras = "{{ strftime_now('%Y') }}{{ ' at once' if enable_thinking is false }}"
    build("llama", models, tmp_path, extras + TEMPLATE)
    lm = load(str(tmp_path))
    text = lm.tokenizer.decode(lm.prompt_ids("Go.", 8))
    assert text == "2024 at once<user> Go.<turn><bot> " and time.strftime("%Y") not in text
    assert lm.prompt_ids("Go.<turn><bot> Yes", 8).count(lm.end) == 1


def test_an_end_token_that_is_also_a_piece_of_the_vocabulary_stays_text():
    pieces = Tokenizer(Unigram([("</s>", 0), ("<unk>", 0), *((x, -3) for x in "<>/sa")], 1))
    pieces.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    special = {"eos_token": "</s>", "unk_token": "<unk>"}
    tokenizer = tf.PreTrainedTokenizerFast(tokenizer_object=pieces, **special)
    assert 0 in tokenizer("a</s>a", split_special_tokens=True).input_ids
    assert tokenizer.convert_ids_to_tokens(text_ids(tokenizer, "a</s>a")) == list("a</s>a")


def test_a_repository_with_only_pickled_weights_is_refused_by_init(tmp_path):
    config = json.dumps({"architectures": ["GPT2LMHeadModel"]}).encode()

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200 if self.path.endswith("/config.json") else 404)
            headers = {"X-Repo-Commit": "a" * 40, "ETag": '"b"', "Content-Length": len(config)}
            for header in (headers | {"X-Error-Code": "EntryNotFound"}).items():
                self.send_header(*header)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(config)

    message = refusal_of_init(Hub, "old/model", tmp_path)
    assert "'old/model' has no safetensors weights" in message


def test_a_base_model_that_ships_a_template_goes_on_from_a_text(models, tmp_path):
    network, tokenizer = build("llama", models, tmp_path)
    network.generation_config.eos_token_id = 0
    network.save_pretrained(tmp_path)
    for lm in (load(str(tmp_path)), load_framing(str(tmp_path), 512)):
        prompt, (answer,) = lm.encode("Go", ["on"])
        assert tokenizer.decode(prompt + answer) == "</s>Go on</s>"
        prompt, (answer,) = lm.encode(with_system("Go", "Be kind"), ["on"])
        assert tokenizer.decode(prompt + answer).endswith("<user> Go<turn><bot> on</s>")


@pytest.mark.parametrize("kind", ["llama", "qwen3_moe"])
def test_guesses_save_passes_and_change_no_text(kind, models, tmp_path, monkeypatch):
    """Texts with one seed agree until their given starts part them, so some guesses are wrong."""
    monkeypatch.setattr(decoding, "_CPU_TEXTS", 1)
    build(kind, models, tmp_path)
    lm, passes = load_frozen(str(tmp_path), None, 512), []
    prompts = [lm.prompt_ids(with_system(text, PROMPTS[1] * 4), 24) for text in ANSWERS[:2]]
    lm.network.get_input_embeddings().register_forward_pre_hook(lambda *_: passes.append(1))
    draws = [Draw(x, 24, heat, 0) for x in prompts for heat in (0, 1)]
    firsts = zip(draws, draw_tokens(lm, draws), strict=True)
    draws += [x._replace(start=(*own[:n], 5)) for x, own in firsts for n in (6, 12, 18)]

    def written():
        passes.clear()
        return draw_tokens(lm, draws), len(passes)

    guessed, few = written()
    monkeypatch.setattr(guessing.Guesser, "after", lambda *_: [])
    plain, many = written()
    assert guessed == plain and few < 0.9 * many


@pytest.mark.parametrize("kind", ["llama", "phi3", "qwen3_moe", "gemma3_text", "lfm2"])
@pytest.mark.parametrize("room", [40, 1000])
def test_texts_after_one_long_system_prompt_are_those_written_alone(
    kind, room, models, tmp_path, monkeypatch
):
    monkeypatch.setattr(decoding, "_CHUNK", 32)
    monkeypatch.setattr(decoding, "capacity", lambda _: room)
    monkeypatch.setattr(decoding, "_CPU_TEXTS", 5)
    build(kind, models, tmp_path)
    lm, system = load_frozen(str(tmp_path), None, 512), PROMPTS[1] * 2
    prompts = [lm.prompt_ids(with_system(text, system), 9) for text in ANSWERS]
    draws = [Draw(x, 3 + seed, seed % 2, seed) for x in prompts for seed in range(6)]
    alone, widths = [draw_tokens(lm, [draw])[0] for draw in draws], []
    lm.network.get_input_embeddings().register_forward_pre_hook(
        lambda _, x: widths.append(x[0].numel())
    )
    assert draw_tokens(lm, draws) == alone
    assert (
        (sum(widths) < len(prompts[0]) + 12 * len(draws))
        == lm.packs
        == (kind not in ("gemma3_text", "lfm2"))
    )
