"""Accumulation, checkpointing, bfloat16 and several processes, all on the CPU."""

import os
import subprocess
from pathlib import Path

import guided
import pytest
import torch
from safetensors.torch import load_file

from tandem import BadInput, machine
from tandem.datasets.preferences import unpair
from tandem.datasets.records import Preference
from tandem.lm import large, tuner
from tandem.lm.finetune import imitate, train_dpo, train_kto
from tandem.lm.model import load, load_frozen
from tandem.lm.sampling import Request, sample
from tandem.lm.scoring import Question, log_probs
from tandem.lm.tuner import Tuner

ASKED = Question("What next?", ("explore", "go to the red ball", "go to the key"))
PAIRS = [
    Preference(f"You carry {n} keys.", "drop the key", rejected, 1, 0)
    for n in range(5)
    for rejected in ("explore", "go to the red ball", "open the door")[: 1 + n % 3]
]
SHARED = dict(steps=3, batch_prompts=4, seed=0)
METHODS = {
    "dpo": lambda x: train_dpo(x, PAIRS, beta=0.5, choice_weight=1, likelihood_weight=1, **SHARED),
    "kto": lambda x: train_kto(x, unpair(PAIRS), beta=0.5, likelihood_weight=1, **SHARED),
    "imitate": lambda x: imitate(x, [ASKED, Question("Where?", ("here",))], **SHARED),
}


def trained(name, method="dpo", processes=1):
    """Every figure of the curve, then the scores of the trained model."""
    with Tuner(lm := load(name), 4, 0.003, Path("none"), 0, processes) as learner:
        curve = METHODS[method](learner)
    figures = [x for row in curve for key, x in row.items() if key != "accuracy"]
    return figures + log_probs(lm, [ASKED])[0].tolist()


@pytest.mark.parametrize("method", METHODS)
def test_a_batch_in_parts_trains_as_it_does_whole(models, monkeypatch, method):
    whole = trained(models["gpt2"], method)
    monkeypatch.setattr(tuner, "BATCH_TOKENS", 1)
    assert trained(models["gpt2"], method) == pytest.approx(whole, abs=1e-3)


def test_the_guided_learners_batch_in_parts_trains_as_it_does_whole(base, monkeypatch):
    base |= {"task.references": "answer", "task.warm_start.steps": 0, "train_student.iterations": 1}
    base |= {"train_student.supervised_weight": 1.0}
    weights = []
    for tokens in (1024, 60):
        monkeypatch.setattr(tuner, "BATCH_TOKENS", tokens)
        guided.run(base, ["train_student"])
        weights.append(load_file(guided.NEW.student / "adapter_model.safetensors"))
    torch.testing.assert_close(*weights, atol=2e-5, rtol=0)
    assert all(x.abs().max() > 2e-4 for x in weights[0].values())


def test_two_processes_train_as_one_does_and_each_takes_its_part(models, monkeypatch):
    alone, backward, own = trained(models["llama"]), tuner.distributed.backward, []

    def counted(lm, share, parts):
        own.append(sum(map(len, parts)))
        return backward(lm, share, parts)

    monkeypatch.setattr(tuner.distributed, "backward", counted)
    assert trained(models["llama"], processes=2) == pytest.approx(alone, abs=1e-3)
    assert own == [2, 2, 2]
    assert not torch.distributed.is_initialized()


@pytest.mark.parametrize("kind", ["t5", "bart", "llama"])
def test_a_large_model_keeps_fewer_activations_and_trains_the_same(models, monkeypatch, kind):
    def run():
        kept = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x) or x, lambda x: x):
            return trained(models[kind]), len(kept)

    plain, many = run()
    monkeypatch.setattr(large, "LARGE", 1)
    checkpointed, few = run()
    assert checkpointed == pytest.approx(plain, abs=1e-4)
    assert few < many / 2


@pytest.mark.parametrize("kind", ["t5", "llama"])
def test_a_large_model_in_bfloat16_trains_scores_and_writes(models, tmp_path, monkeypatch, kind):
    exact = log_probs(load(models[kind]), [ASKED])[0].tolist()
    monkeypatch.setattr(large, "has_bfloat16", lambda device: True)
    assert load(models[kind]).dtype == torch.float32
    monkeypatch.setattr(large, "LARGE", 1)
    learner = Tuner(lm := load(models[kind]), 4, 0.02, tmp_path, 0)
    assert log_probs(lm, [ASKED])[0].tolist() == pytest.approx(exact, rel=0.01)
    assert (lm.dtype, lm.packs) == (torch.bfloat16, True)

    curve = METHODS["imitate"](learner)
    assert curve[-1]["loss"] < curve[0]["loss"]
    learner.save(tmp_path)
    saved = load_file(tmp_path / "adapter_model.safetensors")
    assert {x.dtype for x in saved.values()} == {torch.float32}
    frozen = load_frozen(models[kind], tmp_path, 512)
    assert torch.equal(log_probs(frozen, [ASKED])[0], log_probs(lm, [ASKED])[0])
    requests = [Request(ASKED.prompt, 1.0, seed) for seed in range(3)]
    assert sample(frozen, requests, 5) == sample(lm, requests, 5)


@pytest.mark.parametrize(("cuda", "mps", "kind"), [(2, 1, "cuda"), (0, 1, "mps"), (0, 0, "cpu")])
def test_auto_takes_a_gpu_if_there_is_one_and_a_missing_one_is_named(monkeypatch, cuda, mps, kind):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: bool(mps))
    monkeypatch.setattr(machine, "_computes", lambda kind: True)
    assert (machine.find("auto"), machine.find("cpu", processes=8)) == (kind, "cpu")
    with pytest.raises(BadInput, match="this machine has 2" if cuda else "finds no cuda device"):
        machine.find("cuda", processes=3)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a torch that cannot use CUDA")
def test_a_gpu_that_torch_counts_but_cannot_use_is_passed_over(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    assert machine.find("auto") == "cpu"
    with pytest.raises(BadInput, match="no cuda device that it can use"):
        machine.find("cuda")


def test_on_a_busy_machine_idle_threads_do_not_spin(monkeypatch):
    monkeypatch.setenv("GOMP_SPINCOUNT", "10000")
    loops = [
        subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in range(3 * os.cpu_count())
    ]
    try:
        machine.fit_to_load()
    finally:
        for loop in loops:
            loop.kill()
            loop.wait()
    assert machine.thread_settings(2)["GOMP_SPINCOUNT"] == "0"
