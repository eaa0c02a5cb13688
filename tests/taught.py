"""A tiny tutor's workspace after one round, and its server."""

import json
import threading
from contextlib import contextmanager

import openai
from helpers import run_round

from tandem import create_workspace
from tandem.serving import server

CALL = '{"name": "go", "arguments": {"to": 7}}'
ANSWERS = {"key": "open the blue door", "ball": "go to the red ball", "box": CALL}
SYSTEM, TOOLS = 'What "next"? {{ x }} %}', [{"type": "function", "function": {"name": "go"}}]


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def teach(root, learner):
    workspace = create_workspace(root, "tutor", lesson(root, learner))
    assert run_round(workspace).promoted
    return workspace


def lesson(root, learner):
    """Round 1 teaches it three answers. It has never seen a `door`, which the test file has."""
    (data := root / "data").mkdir(parents=True)

    def rows(numbers, answers):
        return [
            {"prompt": f"{n} {x}", "answer": answer, "kind": x}
            for n in numbers
            for x, answer in answers.items()
        ]

    write_rows(data / "train.jsonl", rows(range(60), ANSWERS))
    write_rows(data / "test.jsonl", rows(range(60, 64), ANSWERS | {"door": "drop"}))
    (data / "tools.json").write_text(json.dumps(TOOLS))
    return {
        **dict.fromkeys(("teacher.model", "student.model"), learner),
        **dict.fromkeys(("task.warm_start.epochs", "task.warm_start.teacher_epochs"), 0),
        **dict.fromkeys(("feedback.cases", "rollouts.prompts"), 0),
        **dict.fromkeys(("promote.max_drift_from_parent", "promote.max_drift_from_start"), 100),
        "threads": 1,
        "task.examples": "data/train.jsonl",
        "task.test": "data/test.jsonl",
        "task.system": SYSTEM,
        "task.tools": "data/tools.json",
        "task.tokens": 48,
        "student.int8": False,
        "student.max_tokens": 256,
        "train_student.steps": 150,
        "train_student.max_repeats": 20,
        "train_student.learning_rate": 0.01,
    }


@contextmanager
def serving(workspace, key="none"):
    with server.opened(workspace, "127.0.0.1", 0) as (running, listener):
        (thread := threading.Thread(target=running.run, args=([listener],))).start()
        try:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
            yield openai.OpenAI(base_url=url, api_key=key, max_retries=0)
        finally:
            running.should_exit = True
            thread.join()


def ask(client, text, **more):
    given = {"model": "champion", "messages": [{"role": "user", "content": text}]}
    return client.chat.completions.create(**given | more)
