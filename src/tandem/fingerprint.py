"""What a result depends on besides the workspace: this library's source and package versions."""

import hashlib
import sys
from functools import cache
from importlib.metadata import version
from pathlib import Path

# The packages that compute or write a stage's outputs.
PACKAGES = (
    "envpool",
    "numpy",
    "peft",
    "pillow",
    "pyarrow",
    "safetensors",
    "scipy",
    "tokenizers",
    "torch",
    "transformers",
)


@cache
def fingerprint() -> dict[str, str]:
    """The same for a checkout and for a wheel built from it, wherever either lies."""
    package = Path(__file__).parent
    source = hashlib.sha256()
    for name in sorted(file.relative_to(package).as_posix() for file in package.rglob("*.py")):
        if not name.startswith("_template/"):  # a workspace has its own copy, which DVC tracks
            source.update(name.encode() + hashlib.sha256((package / name).read_bytes()).digest())
    return {
        "tandem": source.hexdigest(),
        "python": f"{sys.version_info.major}.{sys.version_info.minor}",
        **{name: version(name) for name in PACKAGES},
    }
