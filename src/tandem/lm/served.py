"""Samples from a server that holds a model's adapter, such as vLLM or llama-server.

It runs only while it samples, so that the GPU is free for training. It gets token ids, so it reads
just what the model is trained on.
"""

import shlex
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from subprocess import STDOUT, Popen
from tempfile import TemporaryDirectory

import httpx

from tandem import runtime
from tandem.errors import BadInput, Failure
from tandem.lm.framing import Framing
from tandem.lm.hub import split_name
from tandem.lm.llama_cpp import write_adapter
from tandem.lm.model import known_tools, load_framing
from tandem.lm.sampling import Request, Then, Written
from tandem.ports import HOST, free_port
from tandem.processes import child_process

AT_ONCE = 64  # requests
# Either server would otherwise narrow the model's distribution.
_WHOLE = {"top_k": 0, "top_p": 1, "min_p": 0, "repetition_penalty": 1}


@dataclass(kw_only=True)
class Served(Framing):
    client: httpx.Client

    def sample(
        self, requests: Sequence[Request], tokens: int, thens: Sequence[Then] = ()
    ) -> list[Written]:
        runtime.current().journal.calls += len(requests)
        prompts = [self.prompt_ids(request.prompt, tokens) for request in requests]
        with ThreadPoolExecutor(AT_ONCE) as pool:
            found = list(pool.map(partial(self._write, tokens), requests, prompts))
        for then, written in zip(thens, found, strict=False):
            then(written)
        return found

    def _write(self, tokens: int, request: Request, ids: list[int]) -> Written:
        asked = {"model": "student", "prompt": ids, "max_tokens": tokens, **_WHOLE}
        asked |= {"temperature": request.temperature, "seed": request.seed % 2**31}
        asked |= {"stop_token_ids": sorted(self.ends)}
        if (answer := self.client.post("/v1/completions", json=asked)).is_error:
            if "Failed to parse input" in answer.text:  # llama-server's, for a broken character
                return Written("", clipped=True)
            raise Failure(f"The server did not write a text: {answer.text[:300]}")
        choice = answer.json()["choices"][0]
        return Written(choice["text"].strip(), choice["finish_reason"] == "length")


@contextmanager
def served(command: str, base: str, adapter: Path, max_tokens: int) -> Iterator[Served]:
    """Starts the command, with its `{model}`, `{revision}`, `{adapter}` and `{gguf}` filled in."""
    lm = replace(load_framing(base, max_tokens), known_tools=known_tools(adapter))
    with ExitStack() as stack:
        folder, port = Path(stack.enter_context(TemporaryDirectory())), free_port(0)
        (model, revision), gguf = split_name(base), folder / "adapter.gguf"
        if "{gguf}" in command:
            write_adapter(lm.config, adapter, gguf)
        known = dict(model=model, revision=revision or "main", adapter=adapter.resolve(), gguf=gguf)
        words = [*shlex.split(command), "--host", HOST, "--port", str(port)]
        for name, value in known.items():
            words = [word.replace(f"{{{name}}}", str(value)) for word in words]
        client = httpx.Client(base_url=f"http://{HOST}:{port}", timeout=None, trust_env=False)
        output = stack.enter_context((log := folder / "log").open("w"))
        start = child_process(words, stdout=output, stderr=STDOUT, cwd=runtime.current().root)
        try:
            _await(stack.enter_context(start), stack.enter_context(client), log)
        except OSError as error:
            raise BadInput(f"The server's command, {words[0]}, cannot run: {error}") from None
        yield Served(**vars(lm), client=client)


def _await(server: "Popen[bytes]", client: httpx.Client, log: Path) -> None:
    while server.poll() is None:
        with suppress(httpx.TransportError):
            if client.get("/health").is_success:
                return
        time.sleep(0.2)
    last = "\n".join(log.read_text(errors="replace").splitlines()[-10:])
    raise BadInput(f"The server ended before it answered:\n{last}")
