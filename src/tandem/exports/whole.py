"""The student with its adapter merged in: for plain transformers, or for llama.cpp and Ollama."""

import json
from copy import copy
from pathlib import Path
from typing import Any

from peft import PeftModel
from transformers import GenerationConfig

from tandem import runtime
from tandem.datasets.records import new_folder
from tandem.exports.student import Student
from tandem.lm.chat import standalone_template
from tandem.lm.llama_cpp import write_gguf
from tandem.lm.model import LanguageModel, load
from tandem.workspace.workspace import Workspace

GGUF = "champion.gguf"
_SLOT = "<<tandem-slot>>"


def export_merged(workspace: Workspace, out: Path, number: int | None = None) -> Path:
    with new_folder(out, last="config.json") as folder:
        lm = _merged(Student(workspace, number))
        lm.network.save_pretrained(folder)
        lm.tokenizer.save_pretrained(folder)
    return out.expanduser().resolve()


def export_gguf(workspace: Workspace, out: Path, number: int | None = None) -> Path:
    with new_folder(out, last=GGUF) as folder:
        lm = _merged(student := Student(workspace, number))
        write_gguf(lm, folder / GGUF)
        (folder / "Modelfile").write_text(_modelfile(lm, student.params.answer_tokens), "utf-8")
    return out.expanduser().resolve() / GGUF


def _merged(student: Student) -> LanguageModel:
    """In float32, since 16 bits would round much of an adapter away. It answers greedily."""
    with runtime.using(runtime.Runtime(student.folder, "cpu")):
        lm = load(student.base, student.adapter, student.params.student.max_tokens)
    if isinstance(lm.network, PeftModel):
        lm.network = lm.network.merge_and_unload()
    lm.network.generation_config = GenerationConfig(
        max_new_tokens=student.params.answer_tokens,
        eos_token_id=sorted(lm.ends),
        pad_token_id=lm.generation.pad_token_id,
        decoder_start_token_id=lm.generation.decoder_start_token_id,
    )
    if lm.is_causal and lm.tokenizer.chat_template:
        lm.tokenizer = copy(lm.tokenizer)  # the hub's is shared
        lm.tokenizer.chat_template = standalone_template(
            lm.tokenizer, student.system, lm.shown(student.tools)
        )
    return lm


def _modelfile(lm: LanguageModel, tokens: int) -> str:
    """Ollama has templates in Go's language. This one is cut from what the model's own gives."""

    def frame(*roles: str) -> Any:
        messages = [{"role": role, "content": _SLOT} for role in roles]
        text = lm.tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=True
        )
        return map(_go_text, text.split(_SLOT))

    (lone, _), (first, after_system, after_user, after_answer, _) = (
        frame("user"),
        frame("system", "user", "assistant", "user"),
    )
    template = "".join(
        [
            *("{{ if .System }}", first, "{{ .System }}", after_system),
            *("{{ else }}", lone, "{{ end }}{{ range .Messages }}"),
            *('{{ if eq .Role "user" }}{{ .Content }}', after_user),
            *('{{ else if eq .Role "assistant" }}{{ .Content }}', after_answer),
            "{{ end }}{{ end }}",
        ]
    )
    settings = dict(temperature=0, repeat_penalty=1, num_ctx=lm.max_tokens, num_predict=tokens)
    lines = (f"PARAMETER {name} {value}\n" for name, value in settings.items())
    return f'FROM ./{GGUF}\nTEMPLATE """{template}"""\n{"".join(lines)}'


def _go_text(text: str) -> str:
    """Quoted, so that no system prompt can end the template or act in it."""
    inside = json.dumps(text, ensure_ascii=False)[1:-1].replace('"', "u0022")
    return f'{{{{ "{inside}" }}}}'
