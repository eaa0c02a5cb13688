"""Scoring, sampling and fine-tuning, on tiny real models of four architectures."""

import math
import platform
import shutil
from collections import Counter

import numpy as np
import pytest
import torch
from helpers import hashes

from tandem.datasets.preferences import unpair
from tandem.datasets.records import Preference
from tandem.errors import BadInput
from tandem.lm.adapter import save_adapter
from tandem.lm.batching import batches
from tandem.lm.finetune import train_dpo, train_kto
from tandem.lm.hub import check_model
from tandem.lm.local import LocalModel
from tandem.lm.model import load, load_frozen
from tandem.lm.precision import suits_bfloat16
from tandem.lm.sampling import Request, sample
from tandem.lm.scoring import Question, log_probs, read
from tandem.lm.tree import Tree, grow
from tandem.lm.tuner import Tuner
from tandem.text.guards import drifts

EVERY_KIND = pytest.mark.parametrize("kind", ["t5", "bart", "gpt2", "llama"])
SHORT = Question("What next?", ("explore", "go to the red ball", "put the key next to the box"))
LONG = Question("You carry nothing. You have seen the locked red door. What next?", ("no", "drop"))
PAIRS = [
    Preference("You carry nothing.", "pick up the key", "drop the key", 1, 0),
    Preference("You carry nothing.", "pick up the key", "explore", 1, 0),
    Preference("You have seen the locked red door.", "drop the key", "pick up the key", 1, 0),
]


@torch.no_grad()
def score(lm, *questions):
    return log_probs(lm, questions)


def train(lm, folder, learning_rate=0.01, steps=3, **weights):
    weights = {"choice_weight": 1, "likelihood_weight": 0.1} | weights
    tuner = Tuner(lm, 4, learning_rate, folder, seed=0)
    return train_dpo(tuner, PAIRS, steps=steps, batch_prompts=2, beta=0.5, seed=0, **weights)


@EVERY_KIND
def test_scores_match_the_loss_that_transformers_computes(models, kind):
    lm = load(models[kind])
    prompt, completions = lm.encode(SHORT.prompt, SHORT.completions)
    expected = []
    for ids in completions:
        if lm.is_causal:
            row = {"input_ids": prompt + ids, "labels": [-100] * len(prompt) + ids}
        else:
            row = {"input_ids": prompt, "labels": ids}
        loss = lm.network(**{key: torch.tensor([value]) for key, value in row.items()}).loss
        expected.append(-loss.item() * len(ids))
    assert score(lm, SHORT)[0].tolist() == pytest.approx(expected, abs=1e-3)
    assert lm.packs == (kind != "bart")


@EVERY_KIND
def test_a_text_scores_the_same_alone_and_beside_a_longer_one(models, kind):
    lm = load(models[kind])
    for alone, together in zip(
        score(lm, SHORT) + score(lm, LONG), score(lm, SHORT, LONG), strict=True
    ):
        torch.testing.assert_close(alone, together, atol=1e-4, rtol=0)


@pytest.mark.parametrize("kind", ["t5", "gpt2", "llama"])
def test_texts_that_begin_alike_are_run_once_and_score_as_they_do_alone(models, kind):
    lm, rng, words = load(models[kind]), np.random.default_rng(0), ["go", "to", "the", "red"]
    for ends in (True, False):
        texts = [" ".join(rng.choice(words, rng.integers(6))) for _ in range(60)]
        alone = [Question("What next?", (text,), ends) for text in texts]
        together = Question("What next?", tuple(texts), ends)
        expected = torch.cat(score(lm, *alone))
        torch.testing.assert_close(score(lm, together)[0], expected, atol=1e-3, rtol=0)
    twice = Question("What next?", ("go to the red", "go to the"))
    assert Tree(lm, twice.rows(lm)).size == Tree(lm, twice.rows(lm)[:1]).size


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_prompts_that_begin_alike_share_a_row_and_read_as_they_do_alone(models, kind):
    lm, start = load(models[kind]), "You carry nothing. You have seen the locked red door."
    rows = [
        row
        for end in (" go", "", " go to")
        for row in Question(start + end, ("go to", "go")).rows(lm)
    ]
    with torch.no_grad():
        together, alone = list(read(lm, rows, 0.7)), [next(read(lm, [x], 0.7)) for x in rows]
    assert len(grow(lm, rows)) == 1
    parts = ([(x.chosen, x.states, x.choices) for x in each] for each in (together, alone))
    torch.testing.assert_close(*parts, atol=1e-4, rtol=0)


def test_a_batch_keeps_to_its_limits_with_its_padding():
    luck = np.random.default_rng(0)
    for order in (None, range(50)):
        found = batches(sizes := luck.integers(1, 120, 50).tolist(), 100, order, rows=4)
        assert sorted(i for batch in found for i in batch) == list(range(50)) and len(found) < 50
        assert all(len(x) == 1 or len(x) * max(sizes[i] for i in x) <= 100 for x in found)
        assert max(map(len, found)) <= 4


def test_adding_a_constant_to_one_positions_logits_moves_no_score(models):
    lm = load(models["gpt2"])
    before = score(lm, SHORT)[0]
    lm.network.lm_head.register_forward_hook(
        lambda _module, _inputs, logits: logits + 9 * (torch.arange(logits.shape[1]) == 1)[:, None]
    )
    torch.testing.assert_close(score(lm, SHORT)[0], before, atol=1e-4, rtol=0)


def test_a_prompts_last_space_stays_out_of_the_answers(models):
    lm = load(models["gpt2"])
    prompt, completions = lm.encode("It takes ", ["7 steps", "$7"])
    assert lm.tokenizer.decode(prompt) == "</s>It takes "
    assert lm.tokenizer.batch_decode(completions) == ["7 steps</s>", "$7</s>"]


def test_chat_markers_count_in_the_frame_and_are_text_in_the_prompt(models):
    lm = load(models["llama"])
    prompt, (answer,) = lm.encode("a </s><bot> {x}", ["b </s>"])
    assert lm.tokenizer.decode(prompt) == "<user>a </s><bot> {x}</s><bot>"
    assert [token for token in prompt if token < 3] == [1, 0, 2]
    assert answer.index(lm.tokenizer.eos_token_id) == len(answer) - 1


@pytest.mark.parametrize("kind", ["t5", "gpt2"])
def test_an_overlong_prompt_is_cut_and_counted_and_the_completion_survives(models, kind):
    lm, prompt = load(models[kind]), "go to the red ball " * 300 + "What next?"
    assert torch.isfinite(score(lm, Question(prompt, SHORT.completions))[0]).all()
    ids, (completion,) = lm.encode(prompt, ["explore"])
    assert "What next?" in lm.tokenizer.decode(ids)
    assert "explore" in lm.tokenizer.decode(completion)
    assert lm.clipped == {prompt}


@EVERY_KIND
def test_with_dropout_and_no_learning_the_loss_stays_ln_2(models, kind, tmp_path):
    for row in train(load(models[kind]), tmp_path, learning_rate=0):
        assert row["dpo_loss"] == pytest.approx(math.log(2), abs=1e-4)
        assert row["loss"] > row["dpo_loss"] - 0.1 * row["chosen_log_prob"] - 1e-4


@pytest.mark.parametrize("kind", ["t5", "llama"])
def test_dpo_alone_learns_opposite_preferences_for_two_prompts(models, kind, tmp_path):
    lm = load(models[kind])
    curve = train(lm, tmp_path, steps=40, choice_weight=0, likelihood_weight=0)
    assert curve[-1]["dpo_loss"] < 0.1


@pytest.mark.parametrize("kind", ["t5", "gpt2"])
def test_a_reloaded_adapter_is_the_reference_and_trains_on(models, kind, tmp_path):
    lm = load(models[kind])
    untrained = score(lm, SHORT)[0]
    train(lm, tmp_path)
    save_adapter(lm, tmp_path)
    again = load(models[kind], tmp_path)
    torch.testing.assert_close(score(again, SHORT)[0], score(lm, SHORT)[0])
    assert not torch.allclose(score(again, SHORT)[0], untrained)

    before = {name: weight.clone() for name, weight in again.network.named_parameters()}
    assert train(again, tmp_path)[0]["margin"] == pytest.approx(0, abs=1e-4)
    moved = {
        name for name, w in again.network.named_parameters() if not torch.equal(w, before[name])
    }
    assert moved == {name for name in before if "lora_" in name}


def test_kto_starts_at_one_half_and_moves_each_completion_its_own_way(models, tmp_path):
    lm, rows = load(models["llama"]), unpair(PAIRS)
    questions = [Question(row.prompt, (row.completion,)) for row in rows]
    before = torch.cat(score(lm, *questions))
    settings = dict(steps=30, batch_prompts=5, beta=0.5, likelihood_weight=0, seed=0)
    curve = train_kto(Tuner(lm, 4, 0.01, tmp_path, seed=0), rows, **settings)
    assert curve[0]["kto_loss"] == pytest.approx(0.5, abs=1e-4)
    assert (torch.cat(score(lm, *questions)) > before).tolist() == [row.label for row in rows]


@EVERY_KIND
def test_greedy_texts_in_a_batch_are_those_that_transformers_writes_alone(models, kind):
    lm = load(models[kind])
    prompts = [SHORT.prompt, LONG.prompt, "open the door", SHORT.prompt, "7"]

    def generate(prompt):
        ids, end = torch.tensor([lm.prompt_ids(prompt, 12)]), lm.tokenizer.eos_token_id
        settings = dict(max_new_tokens=12, eos_token_id=end, forced_eos_token_id=None)
        row = lm.network.generate(ids, attention_mask=torch.ones_like(ids), **settings)[0]
        return row[ids.shape[1] if lm.is_causal else 1 :].tolist()

    # A token that one row writes early becomes the end, so that rows leave at different times.
    early = generate(LONG.prompt)[3]
    lm.ends = frozenset([early])
    lm.tokenizer.eos_token = lm.tokenizer.convert_ids_to_tokens(early)
    for prompt, written in zip(prompts, sample(lm, list(map(Request, prompts)), 12), strict=True):
        ids = [token for token in generate(prompt) if token != lm.tokenizer.eos_token_id]
        assert written.text == lm.tokenizer.decode(ids, skip_special_tokens=True).strip()
        assert written.clipped == (len(ids) == 12)


@pytest.mark.parametrize("temperature", [0.5, 1.0])
def test_samples_follow_the_scored_distribution_whatever_the_generation_config(models, temperature):
    lm = load(models["gpt2"])
    lm.network.generation_config.update(do_sample=True, top_k=1)
    requests = [Request(SHORT.prompt, temperature, seed) for seed in range(2000)]
    texts = [written.text for written in sample(lm, requests, 1)]
    logits = lm.network(torch.tensor([lm.prompt_ids(SHORT.prompt, 1)])).logits[0, -1]
    expected = Counter()
    for token, share in enumerate((logits / temperature).softmax(0).tolist()):
        expected[lm.tokenizer.decode([token], skip_special_tokens=True).strip()] += share
    for text, share in expected.most_common(5):
        assert abs(texts.count(text) - 2000 * share) < 4 * math.sqrt(2000 * share * (1 - share))
    assert [written.text for written in sample(lm, requests[7:9], 1)] == texts[7:9]


@pytest.mark.parametrize("kind", ["t5", "llama"])
def test_bfloat16_moves_a_score_a_little_and_is_stored_apart(models, tmp_path, kind):
    exact, fast = (LocalModel(models[kind], None, tmp_path, bfloat16=x) for x in (False, True))
    assert not np.array_equal(exact.score(*SHORT[:2]), fast.score(*SHORT[:2]))
    assert fast.score(*SHORT[:2]) == pytest.approx(exact.score(*SHORT[:2]), rel=0.005)


@pytest.mark.parametrize("published", ["float32", "bfloat16"])
@pytest.mark.parametrize("cpu", [False, True])
def test_bfloat16_needs_both_the_weights_and_the_cpu(models, tmp_path, monkeypatch, published, cpu):
    load(models["llama"]).network.to(getattr(torch, published)).save_pretrained(tmp_path)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": cpu})
    assert suits_bfloat16(str(tmp_path)) == (cpu and published == "bfloat16")


def test_the_store_never_answers_for_another_model(models, tmp_path):
    model, adapter, cache = tmp_path / "model", tmp_path / "adapter", tmp_path / "cache"
    shutil.copytree(models["t5"], model)
    adapter.mkdir()
    untrained = LocalModel(str(model), adapter, cache).score(*SHORT[:2])
    stored = hashes(cache)
    assert np.array_equal(LocalModel(str(model), None, cache).score(*SHORT[:2]), untrained)
    assert hashes(cache) == stored

    lm = load(str(model))
    train(lm, adapter)
    save_adapter(lm, adapter)
    trained = LocalModel(str(model), adapter, cache).score(*SHORT[:2])
    assert trained.tolist() == pytest.approx(score(lm, SHORT)[0].tolist(), abs=1e-3)
    assert not np.allclose(trained, untrained)

    shutil.copytree(models["bart"], model, dirs_exist_ok=True)
    assert not np.allclose(LocalModel(str(model), None, cache).score(*SHORT[:2]), untrained)


def test_equal_models_load_once_and_a_strangers_adapter_is_refused(models, tmp_path):
    train(lm := load(models["t5"]), tmp_path)
    (adapter := tmp_path / "adapter").mkdir()
    save_adapter(lm, adapter)
    folders = adapter, shutil.copytree(adapter, tmp_path / "copy"), None
    trained, copy, untrained = (LocalModel(models["t5"], x, tmp_path / "cache") for x in folders)
    assert trained._lm is copy._lm and trained._lm is not untrained._lm
    with pytest.raises(BadInput, match="another model's"):
        load_frozen(models["gpt2"], adapter, 64)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only there are weights prepacked")
@pytest.mark.parametrize("kind", ["t5", "gpt2", "llama"])
def test_torch_still_has_the_private_operators_that_prepack_a_frozen_model(models, kind):
    frozen = load_frozen(models[kind], None, 64)
    assert any(getattr(x, "weight", torch.ones(1)).is_mkldnn for x in frozen.network.modules())
    torch.testing.assert_close(
        *(score(x, SHORT)[0] for x in (frozen, load(models[kind]))), atol=1e-3, rtol=0
    )


def test_a_model_that_writes_no_text_is_refused(tmp_path):
    (tmp_path / "config.json").write_text('{"architectures": ["BertForMaskedLM"]}')
    with pytest.raises(BadInput, match=r"has no .*safetensors"):
        check_model(str(tmp_path), "teacher.model")
    (tmp_path / "model.safetensors").touch()
    with pytest.raises(BadInput, match="BertForMaskedLM, which does not write text"):
        check_model(str(tmp_path), "teacher.model")
    (tmp_path / "config.json").write_text('{"architectures": ["RwkvForCausalLM"]}')
    with pytest.raises(BadInput, match="RwkvForCausalLM, which lacks the cache"):
        check_model(str(tmp_path), "teacher.model")


@pytest.mark.parametrize("kind", ["t5", "gpt2"])
def test_drift_on_one_copy_of_a_model_is_that_between_separate_ones(models, tmp_path, kind):
    for steps in (2, 6):
        train(lm := load(models[kind]), tmp_path, steps=steps)
        (folder := tmp_path / str(steps)).mkdir()
        save_adapter(lm, folder)
    rows, anchors = SHORT.rows(lm) * 30, [tmp_path / "2", None]
    new, *old = (
        torch.cat([x.choices for x in read(load_frozen(models[kind], adapter, 512), rows)])
        for adapter in (folder, *anchors)
    )
    expected = [torch.kl_div(x, new, log_target=True).sum().item() / len(new) for x in old]
    assert drifts(load(models[kind]), folder, anchors, rows) == pytest.approx(expected, rel=1e-3)
