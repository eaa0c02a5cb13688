import gc
import json
import os
import shutil
import signal
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import dvc  # noqa: F401  # it wraps the streams that it first sees, and a command's are soon closed
import pytest
from helpers import RUNNER, run_round
from workspaces import toy_workspace

from tandem import Workspace, machine, runtime
from tandem.nights import server
from tandem.ports import free_port
from tandem.tracking.sync import catch_up
from tandem.workspace import state

for name in ("MLFLOW_TRACKING_URI", "PREFECT_API_URL", "PREFECT_HOME", "TANDEM_WEBHOOK_URL"):
    os.environ.pop(name, None)
os.environ["OMP_NUM_THREADS"] = "1"
os.environ.setdefault("CUDA_VISIBLE_DEVICES", "")  # many tests are of what only a CPU does
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # the tests start hundreds of processes
# A shell starts background jobs with Ctrl-C ignored, which the commands under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)
machine.collect_garbage_rarely()

CORPUS = [
    "Mission: pick up the green box. You carry nothing. You have seen the locked red door.",
    "What should you do next? explore, go to the red ball, open the blue door, drop the grey key",
    "Instruction: put the purple key next to the yellow box. The student went to the red ball.",
    "Did the student follow the instruction? Answer yes or no. It takes 7 steps and costs $7",
]
GUIDED_REWARDS = """
def length(prompt, answer): return len(answer)
def balls(prompt, answer): return answer.count("ball")
def low(prompt, answer): return answer[0] in "012"
def zero(prompt, answer): return 0
def tenth(prompt, answer): return 0.1
def nan(prompt, answer): return float("nan")
def broken(prompt, answer): return 1 / 0
"""
CHAT = "{% for m in messages %}<user>{{ m.content }}</s>{% endfor %}<bot>"
SLOWEST = ("cluster", "pipeline", "migration", "nights", "tutorials", "kills", "guided_learning")
SLOWEST += ("remotes", "tracking", "own_stages", "review_workspace", "workspace", "record")
SLOWEST += (
    "intake",
    "agents",
    "subgoals_rounds",
    "inputs",
    "install",
    "guided_workspace",
    "tutor",
    "judging",
    "compare",
)


def pytest_collection_modifyitems(items):
    """The slowest files go first, so that both workers finish together."""
    places = {f"test_{name}": place for place, name in enumerate(SLOWEST)}
    items.sort(key=lambda item: places.get(item.path.stem, len(places)))
    gc.freeze()  # an arm collects garbage after each stage, and would search all that was imported


def pytest_sessionfinish():
    RUNNER.close()


@pytest.fixture(autouse=True)
def _runtime(monkeypatch):
    """Each test has its own, and one thread: two workers with two threads each would crawl."""
    monkeypatch.setattr("tandem.lm.server.PAUSE_SECONDS", 0.001)
    with runtime.using(runtime.Runtime()):
        yield
    machine.use(1)


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A toy workspace after two rounds, whose champions score 1 and 2. Only read it."""
    workspace = toy_workspace(tmp_path_factory.mktemp("toy") / "workspace")
    for _ in range(2):
        run_round(workspace)
    catch_up(workspace)
    return workspace


@pytest.fixture
def workspace(trained, tmp_path, monkeypatch):
    """A copy of it, with the files that control the toy recipe in `tmp_path`."""
    monkeypatch.setenv("TOY_CONTROL", str(tmp_path))
    return Workspace(shutil.copytree(trained.root, tmp_path / "workspace"))


@pytest.fixture(scope="session")
def taught(tmp_path_factory, learner):
    from taught import teach

    return teach(tmp_path_factory.mktemp("taught"), learner)


@pytest.fixture
def copy(taught, tmp_path):
    return Workspace(shutil.copytree(taught.root, tmp_path / "copy"))


@pytest.fixture(scope="session")
def prefect_server(tmp_path_factory):
    with server.local_server(tmp_path_factory.mktemp("prefect"), free_port(0)) as (url, _):
        yield url


@pytest.fixture
def prefect(prefect_server, monkeypatch):
    """Spares each command the start of a server."""
    monkeypatch.setenv("PREFECT_API_URL", prefect_server)
    return prefect_server


@pytest.fixture
def webhook(monkeypatch):
    """The bodies of the calls so far."""
    calls = []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            calls.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hook) as hook:
        threading.Thread(target=hook.serve_forever, daemon=True).start()
        monkeypatch.setenv("TANDEM_WEBHOOK_URL", f"http://127.0.0.1:{hook.server_port}/s3cret")
        yield calls
        hook.shutdown()


@pytest.fixture(scope="session")
def learner(models, tmp_path_factory):
    """The tiny Llama with larger logits, so that an adapter alone can make it sure of a word."""
    from tandem.lm.model import load_parts

    network, tokenizer = load_parts(models["llama"])
    network.model.norm.weight.data *= 4
    network.config.attention_dropout = 0.0  # TRL would leave it on
    tokenizer.chat_template = (
        "{% for m in messages %}<{{ 'user' if m.role == 'user' else 'bot' }}>{{ m.content }}</s>"
        "{% endfor %}{{ '<bot>' if add_generation_prompt }}"
    )
    for part in (network, tokenizer):
        part.save_pretrained(folder := tmp_path_factory.getbasetemp() / "learner")
    return str(folder)


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """Folders of tiny real models with random weights, heavy dropout, and pad equal to EOS."""
    import torch
    import transformers as tf
    from tokenizers import ByteLevelBPETokenizer

    bpe = ByteLevelBPETokenizer()
    bpe.train_from_iterator(
        CORPUS, 400, min_frequency=1, special_tokens=["</s>", "<user>", "<bot>"]
    )
    ids = dict(vocab_size=bpe.get_vocab_size(), eos_token_id=0, pad_token_id=0, bos_token_id=0)
    t5 = dict(d_model=32, d_kv=8, d_ff=64, num_layers=2, num_heads=4, dropout_rate=0.5)
    gpt2 = dict(n_embd=32, n_layer=2, n_head=4, n_positions=128, resid_pdrop=0.5)
    llama = dict(hidden_size=32, intermediate_size=64, num_hidden_layers=2, num_attention_heads=4)
    bart = dict(d_model=32, encoder_layers=1, decoder_layers=1, dropout=0.5, init_std=0.2)
    bart |= dict(encoder_ffn_dim=32, decoder_ffn_dim=32)
    configs = {
        "t5": tf.T5Config(**ids, **t5, decoder_start_token_id=0),
        "bart": tf.BartConfig(**ids, **bart, decoder_start_token_id=0),
        "gpt2": tf.GPT2Config(**ids, **gpt2, initializer_range=0.2),
        "llama": tf.LlamaConfig(**ids, **llama, attention_dropout=0.5, initializer_range=0.2),
    }
    folders = {}
    for name, config in configs.items():
        folder = tmp_path_factory.mktemp(name)
        auto = tf.AutoModelForSeq2SeqLM if config.is_encoder_decoder else tf.AutoModelForCausalLM
        torch.manual_seed(0)
        auto.from_config(config).save_pretrained(folder)
        tf.PreTrainedTokenizerFast(
            tokenizer_object=bpe._tokenizer,
            eos_token="</s>",
            pad_token="</s>",
            chat_template=CHAT if name == "llama" else None,
        ).save_pretrained(folder)
        folders[name] = str(folder)
    return folders


@pytest.fixture
def base(tmp_path, monkeypatch, models):
    """What a `guided` stage sees of a workspace, and the parameters that go with it."""
    monkeypatch.chdir(tmp_path)
    for name in ("data", "task"):
        Path(name).mkdir()
    rows = "".join(f"Task {n},go to the red ball\n" for n in range(200))
    Path("data/prompts.csv").write_text("prompt,answer\n" + rows)
    Path("task/guided_rewards.py").write_text(GUIDED_REWARDS)
    state.State().save(Path("parent"))
    return {
        "task.prompts": "data/prompts.csv",
        "task.tokens": 6,
        "task.reward": "guided_rewards:length",
        "teacher.model": models["llama"],
        "student.model": models["gpt2"],
        "evaluate.perplexity_model": models["llama"],
    }


@pytest.fixture
def other_base(learner, tmp_path):
    """With one layer, so that no adapter of the learner's fits it."""
    from tandem.lm.model import load_parts

    network, tokenizer = load_parts(learner)
    network.config.num_hidden_layers, network.model.layers = 1, network.model.layers[:1]
    for part in (network, tokenizer):
        part.save_pretrained(tmp_path / "other")
    return str(tmp_path / "other")
