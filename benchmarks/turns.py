"""What four times the turns cost, with the keys and values of earlier turns and without."""

import time
from collections.abc import Sequence

from arms import table

from tandem.datasets.conversation import Chat, Message
from tandem.lm.dialogues import Dialogue, Speaker, converse
from tandem.lm.model import load_frozen
from tandem.lm.sampling import Request, Then, sample

EPISODES, TOKENS, TURNS = 16, 20, (2, 8)
SYSTEM = "You walk through a house, and tell at length what you do next in each of its rooms. " * 10


def episode(number: int, turns: int) -> Dialogue:
    messages = [Message("system", SYSTEM), Message("user", f"You are in room {number}. Go on.")]
    for turn in range(turns):
        written = yield Request(Chat(tuple(messages)), 1.0, 100 * number + turn)
        result = Message("tool", f"You are in room {number + turn}, which has a door to the east.")
        messages += [Message("assistant", written.text), result]
    return written


def seconds(speak: Speaker, turns: int) -> float:
    started = time.monotonic()
    converse(speak, [episode(number, turns) for number in range(EPISODES)])
    return time.monotonic() - started


if __name__ == "__main__":
    lm = load_frozen("HuggingFaceTB/SmolLM2-135M-Instruct", None, 2048, int8=True)

    def reusing(requests: Sequence[Request], thens: Sequence[Then]) -> None:
        sample(lm, requests, TOKENS, thens)

    def afresh(requests: Sequence[Request], thens: Sequence[Then]) -> None:
        for then, written in zip(thens, sample(lm, requests, TOKENS), strict=True):
            then(written)

    seconds(reusing, 1)
    rows = []
    for speak in (reusing, afresh):
        runs = [[seconds(speak, turns) for turns in TURNS] for _ in range(3)]
        few, many = sorted(runs, key=lambda run: run[1] / run[0])[1]  # the median ratio's
        rows.append([speak.__name__, f"{few:.1f}", f"{many:.1f}", f"{many / few:.1f}"])
        print(*rows[-1], flush=True)
    table("turns", ["Earlier turns", *(f"{x} turns, s" for x in TURNS), "Ratio"], rows)
