"""A sparse task for the `guided` recipe: only a text that begins with the right code is rewarded.

Both models are tiny GPT-2s that write digits and never stop early. The learner's weights are
random, so it hits the code about once in 100,000 tries. The guide knows it, and sometimes slips.
"""

from pathlib import Path
from typing import Any

import torch
import transformers as tf
from tokenizers import Tokenizer, models, pre_tokenizers

CODE = "3 1 4 5 9"
WORDS = ["</s>", "door", *"0123456789"]
PROMPTS = [f"door {' '.join(f'{number:03}')} door" for number in range(1000)]


def reward(prompt: str, answer: str) -> float:
    return float(answer.startswith(CODE))


def build(folder: Path) -> dict[str, Any]:
    """Writes the prompts and the models, and returns the parameters that use them."""
    folder = folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "doors.txt").write_text("\n".join(PROMPTS))
    words = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, "door"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = tf.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="</s>")
    sizes = dict(vocab_size=len(WORDS), n_positions=32, n_embd=96, n_layer=1, n_head=4)
    config = tf.GPT2Config.from_dict(
        sizes | dict(bos_token_id=0, eos_token_id=0, activation_function="tanh")
    )
    for seed, name in enumerate(("learner", "guide")):
        torch.manual_seed(seed)
        network = tf.GPT2LMHeadModel(config).eval()
        with torch.no_grad():
            # Places and words have units of their own, so at first all digits are about as likely.
            network.transformer.wpe.weight.zero_()[:, 48:].normal_(0, 1)
            network.lm_head.weight.zero_()[:, :48].normal_(0, 0.12)
            # One constant unit rules out the two words that are no digits.
            network.transformer.ln_f.weight[0], network.transformer.ln_f.bias[0] = 0, 100
            network.lm_head.weight[:, 0] = torch.tensor([-0.3] * 2 + [0] * 10)
        if name == "guide":
            texts = [f"</s> {prompt} {CODE}" for prompt in PROMPTS[::7]]
            _teach(network, tokenizer(texts, return_tensors="pt").input_ids)
        network.save_pretrained(folder / name)
        tokenizer.save_pretrained(folder / name)
    return {
        "task.prompts": str(folder / "doors.txt"),
        "task.tokens": len(CODE.split()) + 1,  # aggrevated never trains a last token
        "task.reward": "lock:reward",
        "teacher.model": str(folder / "guide"),
        "teacher.temperature": 1.0,
        "teacher.top_p": 1.0,
        "student.model": str(folder / "learner"),
        "student.temperature": 1.0,
        "student.lora_rank": 64,
        "rollouts.prompts": 0,
        "train_student.iterations": 200,
        "train_student.episodes": 96,
        "train_student.batch_episodes": 96,
        "train_student.roll_in": 0.8,
        "train_student.d2lols_switch": 16,
        "train_student.learning_rate": 0.0015,
        "train_student.critic_learning_rate": 0.01,
        "train_student.kl_weight": 0.025,  # with much less, it settles on a wrong digit
        "evaluate.perplexity_model": str(folder / "guide"),
        # To give one answer to every prompt is the task, so no guard may object to it.
        "promote.max_collapse": 1.0,
        "promote.max_drift_from_parent": 100.0,
        "promote.max_drift_from_start": 100.0,
    }


def _teach(network: Any, texts: torch.Tensor) -> None:
    labels = texts.clone()
    labels[:, : -len(CODE.split())] = -100
    optimizer = torch.optim.Adam(network.parameters(), lr=0.001)
    while (loss := network(input_ids=texts, labels=labels).loss) > 0.03:
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
