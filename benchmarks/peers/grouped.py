"""Several answers to each of some questions, against llama.cpp at Q8_0 and a bare matrix product.

llama.cpp's own benchmark decodes as many rows after one shared prompt. It reads no questions and
draws no tokens, and its batch is always full, so this is more than its server can do.
"""

import json
import os
import subprocess
from functools import cache
from typing import Any

import numpy as np
from arms import RESULTS

from peers.defaults import CAUSAL
from peers.questions import ANSWERS, PROMPTS, TOKENS
from peers.race import Done, Work

WEIGHTS, SIDE = 134_515_008, 2048


def tandem() -> Work:
    from tandem.lm.sampling import Draw, draw_tokens

    lm = _ours()

    def work() -> Done:
        prompts = [lm.prompt_ids(prompt, TOKENS) for prompt in PROMPTS] * ANSWERS
        draws = [Draw(prompt, TOKENS, 1.0, seed) for seed, prompt in enumerate(prompts)]
        return Done(sum(map(len, draw_tokens(lm, draws))))

    return work


def llama_cpp() -> Work:
    rows, threads = len(PROMPTS) * ANSWERS, os.environ["OMP_NUM_THREADS"]
    options = f"-c 4096 -t {threads} -kvu -pps -npp 200 -ntg 40 -npl {rows} --output-format jsonl"
    command = ["llama-batched-bench", "-m", _quantised(), *options.split()]

    def work() -> Done:
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        found = json.loads(done.stdout[done.stdout.index("{") :])
        return Done(found["tg"] * rows, seconds=found["t"])

    return work


def matrix_product() -> Work:
    """In float32. Its units are tokens, at two operations for each weight."""
    matrix, repeats = np.ones((SIDE, SIDE), np.float32), 32

    def work() -> Done:
        for _ in range(repeats):
            np.matmul(matrix, matrix)
        return Done(repeats * SIDE**3 // WEIGHTS)

    return work


@cache
def _ours() -> Any:
    from tandem.lm.model import load_frozen

    return load_frozen(CAUSAL, None, 2048, int8=True)


@cache
def _quantised() -> str:
    from tandem.lm.llama_cpp import write_gguf
    from tandem.lm.model import load

    RESULTS.mkdir(parents=True, exist_ok=True)
    write_gguf(load(CAUSAL), whole := RESULTS / "student-f16.gguf")
    out = str(RESULTS / "student-q8.gguf")
    subprocess.run(["llama-quantize", str(whole), out, "Q8_0"], capture_output=True, check=True)
    return out
