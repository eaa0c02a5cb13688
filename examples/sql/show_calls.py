"""Rewrites data/examples.jsonl as data/episodes.jsonl, in which each query is run. Run it in the
workspace.
"""

import json
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent / "task"))
from agent import run


def episode(question, answer):
    call = {"type": "function", "function": {"name": "run", "arguments": {"query": answer}}}
    return [
        {"role": "user", "content": question},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "content": run(answer)},
        {"role": "assistant", "content": "Done."},
    ]


if __name__ == "__main__":
    examples = map(json.loads, Path("data/examples.jsonl").read_text("utf-8-sig").splitlines())
    lines = [json.dumps({"messages": episode(**row)}) + "\n" for row in examples]
    Path("data/episodes.jsonl").write_text("".join(lines))
