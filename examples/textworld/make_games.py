"""Generates TextWorld's games into data/, in about two seconds each. Run it in the workspace.

The examples are the walkthroughs of games of their own. No model sees any other walkthrough.
"""

import json
from itertools import count
from pathlib import Path

import textworld
from task.game import Game

GAMES = {"examples": 6, "test": 60, "train": 240}
ROOMS, OBJECTS, STEPS = 3, 6, 3


def generate(seed):
    """A row, and the commands that win its game."""
    options = textworld.GameOptions()
    options.seeds, options.path = seed, f"data/games/{seed}.z8"
    options.nb_rooms, options.nb_objects, options.quest_length = ROOMS, OBJECTS, STEPS
    _, game = textworld.make(options)
    Path(options.path).with_suffix(".ni").unlink(missing_ok=True)  # the source that was compiled
    start = textworld.start(options.path, textworld.EnvInfos(inventory=True)).reset()
    return {"prompt": f"{game.objective} {start.inventory}", "game": options.path}, game.walkthrough


def played(row, commands):
    (game := Game()).reset(**row)
    messages = [{"role": "user", "content": row["prompt"]}]
    for command in commands:
        call = {"type": "function", "function": {"name": "act", "arguments": {"command": command}}}
        messages.append({"role": "assistant", "tool_calls": [call]})
        messages.append({"role": "tool", "content": game.act(command)})
    return {"messages": [*messages, {"role": "assistant", "content": "Done."}]}


def main(games):
    seeds = count()
    for name, number in games.items():
        made = [generate(next(seeds)) for _ in range(number)]
        rows = [played(*each) if name == "examples" else each[0] for each in made]
        Path(f"data/{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


if __name__ == "__main__":
    main(GAMES)
