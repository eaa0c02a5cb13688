"""Generates TextWorld's games into data/, in a second or two each. Run it in the workspace.

No model sees a walkthrough. Both read the rules.
"""

import json
from itertools import count
from pathlib import Path

import textworld

GAMES = {"train": 200, "test": 100}
ROOMS, OBJECTS, STEPS = 3, 6, 3
RULES = (
    "You play a text game. Do the quest's steps in order, one in each turn. Answer only with a "
    'call, such as {"name": "act", "arguments": {"command": "go east"}}. When you have won, say '
    '"Done."\nThe commands are: go DIRECTION, take THING, take THING from PLACE, drop THING, put '
    "THING on PLACE, insert THING into BOX, open BOX, close BOX, unlock BOX with KEY, lock BOX "
    "with KEY, eat FOOD."
)


def generate(seed):
    options = textworld.GameOptions()
    options.seeds, options.path = seed, f"data/games/{seed}.z8"
    options.nb_rooms, options.nb_objects, options.quest_length = ROOMS, OBJECTS, STEPS
    _, game = textworld.make(options)
    Path(options.path).with_suffix(".ni").unlink(missing_ok=True)  # the source that was compiled
    start = textworld.start(options.path, textworld.EnvInfos(inventory=True)).reset()
    return {"prompt": f"{game.objective} {start.inventory}", "game": options.path}


def main(games):
    seeds = count()
    for name, number in games.items():
        rows = [generate(next(seeds)) for _ in range(number)]
        Path(f"data/{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    Path("data/rules.txt").write_text(RULES)


if __name__ == "__main__":
    main(GAMES)
