"""Lets the student try a query before it answers. `task.tools` is `agent:TOOLS`."""

import sql

SHOWN = 5  # rows


def run(query: str) -> str:
    """Runs a query.

    Args:
        query: In SQLite.
    """
    rows = sql.run(query)
    lines = [", ".join(map(str, row)) for row in rows[:SHOWN]]
    return "\n".join([f"{len(rows)} rows", *lines])


TOOLS = [run]
