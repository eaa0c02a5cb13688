"""`tandem serve` under load: what batching gains, and whether a promotion loses a request.

The speed is that of the default student, untrained. The promotion is that of a tiny model with
random weights, which a real round teaches one answer while 16 clients keep asking.
"""

import asyncio
import json
import os
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any

from workspaces import serving, tandem

from tandem import Workspace, create_workspace
from tandem.params import ParamsFile

# isort: split
import transformers
from openai import APIError, AsyncOpenAI

STUDENT, CLIENTS, REQUESTS, TOKENS = "HuggingFaceTB/SmolLM2-135M-Instruct", 16, 10_000, 64
TOPICS = ("rivers", "bread", "chess", "the moon", "bicycles", "glass", "owls", "paper")


def untrained(root: Path, model: str) -> Path:
    """A workspace after a round that changed nothing."""
    (root / "data").mkdir(parents=True)
    rows = (json.dumps({"prompt": f"Is {n} a number?", "answer": "yes"}) for n in range(200))
    (root / "data/train.jsonl").write_text("\n".join(rows))
    idle = ("task.warm_start.epochs", "task.warm_start.teacher_epochs", "train_student.steps")
    settings = {
        **dict.fromkeys((*idle, "rollouts.prompts", "feedback.cases", "feedback.questions"), 0),
        **dict.fromkeys(("student.model", "teacher.model"), model),
        **dict.fromkeys(("promote.max_drift_from_parent", "promote.max_drift_from_start"), 100),
        "promote.max_collapse": 1,
        "threads": len(os.sched_getaffinity(0)),
        "task.examples": "data/train.jsonl",
        "task.tokens": 4,
        "task.system": "Answer.",
    }
    tandem("run", create_workspace(root, "tutor", settings).root)
    return root


async def ask(url: str, clients: int, tokens: int, go_on: Callable[[list[Any]], bool]) -> list[Any]:
    """The replies, and an error for each request that was lost."""
    client, numbers = AsyncOpenAI(base_url=url, api_key="none", max_retries=0), count()
    replies: list[Any] = []

    async def one() -> None:
        while go_on(replies):
            text = f"Write {(n := next(numbers)) + 5} facts about {TOPICS[n % len(TOPICS)]}."
            asked: Any = {"messages": [{"role": "user", "content": text}], "max_tokens": tokens}
            try:
                replies.append(await client.chat.completions.create(model="champion", **asked))
            except APIError as error:
                replies.append(error)

    await asyncio.gather(*(one() for _ in range(clients)))
    return replies


def speed(root: Path) -> dict[str, float]:
    def rate(url: str, clients: int, requests: int) -> float:
        started = time.monotonic()
        replies = asyncio.run(ask(url, clients, TOKENS, lambda done: len(done) < requests))
        return sum(x.usage.completion_tokens for x in replies) / (time.monotonic() - started)

    with serving(untrained(root, STUDENT)) as url:
        rate(url, 1, 1)
        one, many = rate(url, 1, 6), rate(url, CLIENTS, 3 * CLIENTS)
    return {"one_client": one, "many_clients": many, "ratio": many / one}


def promotion(root: Path) -> dict[str, int]:
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "head_dim": 8}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 4}
    whole: Any = transformers.AutoTokenizer.from_pretrained(STUDENT)
    tokenizer = whole.train_new_from_iterator(["yes", *TOPICS], 320, show_progress=False)
    sizes |= {"vocab_size": len(tokenizer), "eos_token_id": tokenizer.eos_token_id}
    sizes |= {"tie_word_embeddings": False}  # or it could never end: the padding's row is zero
    transformers.set_seed(0)
    config = transformers.AutoConfig.from_pretrained(STUDENT, **sizes, initializer_range=0.2)
    network = transformers.AutoModelForCausalLM.from_config(config)
    network.model.norm.weight.data *= 4  # so that an adapter alone can make it sure of a word
    network.save_pretrained(model := root / "model")
    tokenizer.save_pretrained(model)
    file = ParamsFile.read((root := untrained(root / "workspace", str(model))) / "params.yaml")
    file.update({"train_student.steps": 100, "train_student.learning_rate": 0.01})
    (root / "params.yaml").write_text(file.text())

    def train() -> None:
        tandem("run", root)
        if not (record := Workspace(root).history().rounds[-1]).promoted:
            raise RuntimeError(record.reason)

    async def both(url: str) -> list[Any]:
        night = asyncio.create_task(asyncio.to_thread(train))

        def go_on(done: list[Any]) -> bool:
            if night.done():
                night.result()
            is_new = done and getattr(done[-1], "system_fingerprint", "") == "round-2"
            return not (night.done() and is_new and len(done) >= REQUESTS)

        return await ask(url, CLIENTS, 2, go_on)

    with serving(root) as url:
        replies = asyncio.run(both(url))
    return {"lost": 0, **Counter(getattr(x, "system_fingerprint", "lost") for x in replies)}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for part in (speed, promotion):
            print(json.dumps({part.__name__: part(Path(scratch, part.__name__))}), flush=True)
