"""The threads and the device that this process computes with. It imports torch only if it must."""

import atexit
import ctypes
import gc
import hashlib
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from threadpoolctl import threadpool_limits

from tandem import runtime
from tandem.errors import BadInput

if TYPE_CHECKING:
    import torch

_SPINS, _SOON = "GOMP_SPINCOUNT", "10000"
_RARELY = (200_000, 20, 20)


def use(threads: int) -> None:
    settings = thread_settings(threads)
    if not settings.items() <= dict(os.environ).items():  # libraries read them only on import
        threadpool_limits(threads, "blas")
        if "torch" in sys.modules:
            sys.modules["torch"].set_num_threads(threads)
    os.environ.update(settings)


def thread_settings(threads: int) -> dict[str, str]:
    """Sums come out differently on different numbers of threads, so the number is a parameter.

    An idle thread soon sleeps, though not at once, since waking it is slow. Large tensors get large
    pages, which cost few faults.
    """
    counts = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(threads))
    defaults = {_SPINS: _SOON, "THP_MEM_ALLOC_ENABLE": "1"}
    return counts | {key: os.environ.get(key, value) for key, value in defaults.items()}


def fit_to_load() -> None:
    """Unless two cores are free now, idle threads of later processes sleep at once.

    There, one that spins holds up the one that it waits for. No result depends on this.
    """
    began, used = time.monotonic(), time.process_time()

    def spin(block: bytes) -> None:
        while time.monotonic() < began + 0.2:
            hashlib.sha256(block)  # which lets the other thread run

    with ThreadPoolExecutor(2) as pool:
        pool.map(spin, [bytes(2**20)] * 2)
    cores = (time.process_time() - used) / (time.monotonic() - began)
    os.environ[_SPINS] = _SOON if cores > 1.5 else "0"


def collect_garbage_rarely() -> None:
    """Searching the objects of torch and transformers for cycles takes seconds in each process."""
    if gc.get_threshold() != _RARELY:  # a stage's fork inherits it, and must see its files at exit
        gc.set_threshold(*_RARELY)
        atexit.register(gc.freeze)


def return_free_memory() -> None:
    """glibc keeps the holes that tensors leave, but seldom finds that a new one fits into them."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def device() -> "torch.device":
    """Where language models and classifiers run. All else stays on the CPU."""
    import torch

    return torch.device(find(runtime.current().device))


def find(wanted: str, processes: int = 1) -> str:
    """The kind of device that the parameter `device` stands for here."""
    import torch

    gpus = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available())}
    usable = (name for name in gpus if gpus[name] and _computes(name))
    kind = wanted if wanted != "auto" else next(usable, "cpu")
    if kind in gpus and not (gpus[kind] and _computes(kind)):
        raise BadInput(f"device: torch finds no {kind} device that it can use. Set it to auto.")
    if processes > gpus.get(kind, processes):
        raise BadInput(
            f"processes: each of the {processes} needs a {kind} device of its own, and this "
            f"machine has {gpus[kind]}."
        )
    return kind


def identity() -> list[object]:
    """What the last digits of a result depend on, besides the software."""
    import torch

    kind = device().type
    name = torch.cuda.get_device_name() if kind == "cuda" else kind
    return [torch.get_num_threads(), torch.backends.cpu.get_cpu_capability(), has_vnni(), name]


def has_vnni() -> bool:
    """Whether the CPU adds up products of 8-bit integers in 32 bits."""
    import torch

    return any(map(torch.cpu.get_capabilities().get, ("avx512_vnni", "avx_vnni")))


def _computes(kind: str) -> bool:
    """torch also counts a GPU whose driver is too old for it, or for which it has no kernels."""
    import torch

    try:
        return bool(torch.ones(1, device=kind).add(1).item() == 2)
    except (AssertionError, RuntimeError):
        return False
