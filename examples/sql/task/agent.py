"""Lets the student try again if its query fails. The last query that it runs is its answer.

`task.tools` is `agent:TOOLS`, and `task.reward` is `agent:reward`.
"""

import sql

SHOWN = 3  # rows


def run(query: str) -> str:
    """Runs a query.

    Args:
        query: In SQLite.
    """
    rows = sql.run(query)
    if all(value is None for row in rows for value in row):
        raise ValueError("it returns nothing")
    lines = [", ".join(map(str, row)) for row in rows[:SHOWN]]
    return "\n".join([f"{len(rows)} rows", *lines])


def last_query(messages):
    calls = [call["function"] for message in messages for call in message.get("tool_calls", ())]
    return str(calls[-1]["arguments"].get("query")) if calls else ""


def reward(completions, answer, **_):
    """As for TRL, so each completion is an episode's messages."""
    each = zip(completions, answer, strict=True)
    return [sql.reward("", last_query(messages), {"answer": wanted}) for messages, wanted in each]


TOOLS = [run]
