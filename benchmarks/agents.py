"""Makes the workspace in which `tandem compare` sets GeoQuery with a tool against one turn.

Its arms are `one-turn` and `tool`. Both have the same five examples, notes and frozen teacher.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import yaml
from tutor_tasks import geoquery

from tandem import create_workspace

TOOL = {
    "task.tools": "agent:TOOLS",
    "task.reward": "agent:reward",
    "task.examples": "data/episodes.jsonl",
    "task.tokens": 96,  # 16 more, for the call's JSON
    "task.turns": 4,
}


def main(folder: Path, root: Path) -> None:
    settings = geoquery(folder, root) | {"feedback.rl": False, "threads": 1, "seed": 1}
    script = Path(__file__).resolve().parents[1] / "examples/sql/show_calls.py"
    subprocess.run([sys.executable, script], cwd=root, check=True)
    (root / "arms.yaml").write_text(yaml.safe_dump({"one-turn": {}, "tool": TOOL}))
    create_workspace(root, "tutor", settings)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="GeoQuery's files")
    parser.add_argument("root", type=Path, help="the new workspace")
    main(**vars(parser.parse_args()))
