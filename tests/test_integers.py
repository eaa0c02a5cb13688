"""Models that multiply in 8-bit integers, against the same in float32."""

import platform

import pytest
import torch
import transformers as tf

from tandem import machine
from tandem.lm.adapter import ensure_adapter, save_adapter
from tandem.lm.model import load, load_frozen
from tandem.lm.sampling import Request, sample
from tandem.lm.scoring import Question, log_probs

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="others use float32")
QUESTIONS = [Question("What next?", ("go to the red ball", "open the door", "drop"))]
KINDS = ["llama", "granite", "mistral", "phi3", "qwen2", "qwen3", "smollm3"]


def build(kind, models, folder):
    """Stored in bfloat16, with one channel far larger than the rest, as real models are."""
    torch.manual_seed(0)
    tokenizer = tf.AutoTokenizer.from_pretrained(models["llama"])
    sizes = dict(hidden_size=128, intermediate_size=96, num_hidden_layers=2, head_dim=32)
    heads = dict(num_attention_heads=4, num_key_value_heads=2, tie_word_embeddings=kind == "llama")
    ids = dict(vocab_size=len(tokenizer), eos_token_id=0, pad_token_id=0, bos_token_id=0)
    config = tf.AutoConfig.for_model(kind, **sizes, **heads, **ids, initializer_range=0.05)
    network = tf.AutoModelForCausalLM.from_config(config)
    for layer in network.model.layers:
        layer.post_attention_layernorm.weight.data[3] = 10
    for bias in (x for name, x in network.named_parameters() if name.endswith("bias")):
        bias.data.normal_()
    for part in (network.bfloat16(), tokenizer):
        part.save_pretrained(folder)
    ensure_adapter(lm := load(str(folder)), 4, 0)
    for weight in (x for x in lm.network.parameters() if x.requires_grad):
        weight.data.normal_(0, 0.1)
    (adapter := folder / "adapter").mkdir()
    save_adapter(lm, adapter)
    return str(folder), adapter


@pytest.mark.parametrize(("kind", "vnni"), [*((x, False) for x in KINDS), ("llama", True)])
def test_scores_and_gradients_are_near_those_in_float32(kind, vnni, models, tmp_path, monkeypatch):
    if not vnni:
        monkeypatch.setattr(machine, "has_vnni", lambda: False)
    name, adapter = build(kind, models, tmp_path)

    def scored(int8):
        lm = load(name, adapter, int8=int8)
        (scores := log_probs(lm, QUESTIONS)[0]).sum().backward()
        assert lm.packs and lm.dtype == torch.float32  # or no prompt would be shared
        return scores.detach(), [x.grad for x in lm.network.parameters() if x.requires_grad]

    (exact, slopes), (rounded, rounded_slopes) = scored(False), scored(True)
    with torch.no_grad():
        merged, bare = (
            log_probs(load_frozen(name, x, 512, True), QUESTIONS)[0] for x in (adapter, None)
        )
    for near in (rounded, merged):
        assert 0 < (near - exact).abs().max() < min(0.3, (bare - exact).abs().max() / 3)
    whole = (torch.cat([x.flatten() for x in each]) for each in (slopes, rounded_slopes))
    assert torch.cosine_similarity(*whole, 0) > 0.98
    for slope, near in zip(slopes, rounded_slopes, strict=True):
        assert (slope - near).norm() < 0.4 * slope.norm()


def test_a_model_that_only_infers_lets_go_of_its_stored_weights(models, tmp_path):
    name, _ = build("llama", models, tmp_path)
    before, trained = (tmp_path / "model.safetensors").read_bytes(), load(name, int8=True)
    frozen = load_frozen(name, None, 512, True)
    assert not any(x.numel() for path, x in frozen.network.named_parameters() if "proj" in path)
    assert (tmp_path / "model.safetensors").read_bytes() == before
    assert all(x.ne(0).float().mean() > 0.99 for x in trained.network.parameters())
    with torch.no_grad():
        assert torch.equal(log_probs(frozen, QUESTIONS)[0], log_probs(trained, QUESTIONS)[0])


def test_another_architecture_stays_in_float32(models):
    assert not load_frozen(models["t5"], None, 512, True).int8


def test_a_texts_log_probability_is_the_scorers(learner):
    lm = load_frozen(learner, None, 512)
    (written,) = sample(lm, [Request("What next?", 2.0, 1)], 1)
    with torch.no_grad():
        logits = lm.network(torch.tensor([lm.prompt_ids("What next?", 1)])).logits[0, -1]
    own = [i for i in range(len(logits)) if lm.tokenizer.decode([i]).strip() == written.text]
    assert (logits.log_softmax(0)[own] - written.log_prob).abs().min() < 1e-4
