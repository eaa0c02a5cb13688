"""Runs one DVC command after another, since importing DVC takes longer than most of them.

Each line of input is a command's arguments in JSON. Each line of output is its exit status.
"""

import json
import os
import sys


def main() -> None:
    from dvc.cli import main as dvc

    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # the stages inherit these two
    os.dup2(sys.stderr.fileno(), 1)
    for request in requests:
        print(dvc(json.loads(request)), file=replies, flush=True)


if __name__ == "__main__":
    main()
