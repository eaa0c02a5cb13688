"""An episode from its start to its end."""

from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import NamedTuple

from more_itertools import chunked

from tandem.agents.episode import CUT, Move, Play
from tandem.agents.toolbox import Session, Toolbox
from tandem.datasets.conversation import Prompt, request_in
from tandem.errors import BadInput
from tandem.lm.dialogues import Dialogue, Speaker, converse
from tandem.lm.model import LanguageModel
from tandem.lm.sampling import TREE_TEXTS, Request, Written, sample
from tandem.lm.served import Served
from tandem.seeds import derive
from tandem.text.cases import Case

ENVIRONMENTS = 64  # that are open at once
Fits = Callable[[Prompt], bool]
Writer = LanguageModel | Served


class Ask(NamedTuple):
    case: Case
    request: Request
    past: Play = Play()  # whose moves are made again for as long as they have their results


def write(
    toolbox: Toolbox | None, lm: Writer, tokens: int, asks: Sequence[Ask], name: object = ""
) -> list[Written]:
    """As `play`, or with no tools to run, an answer to each."""
    draw = lm.sample if isinstance(lm, Served) else partial(sample, lm)
    if not toolbox:
        return draw([x.request for x in asks], tokens)
    fits = partial(lm.fits, tokens=tokens)
    return play(toolbox, asks, lambda x, thens: draw(x, tokens, thens), fits, name)


def play(
    toolbox: Toolbox, asks: Sequence[Ask], speak: Speaker, fits: Fits, name: object
) -> list[Written]:
    """Each text is a `Play`. `name` tells these episodes from all others that are recorded."""

    def begin(number: int) -> Dialogue:
        case = asks[number].case
        row, seed = case.rows[0].cells if case.rows else {}, derive(request_in(case.prompt))
        session = Session(toolbox, row, seed, (name, number))
        return _dialogue(session, asks[number], fits, toolbox.limits.turns)

    # Those that begin alike go together, so that what they share is read once.
    order = sorted(range(len(asks)), key=lambda i: str(asks[i].request.prompt))
    with closing(toolbox):
        parts = chunked(order, ENVIRONMENTS if toolbox.methods else TREE_TEXTS)
        found = [x for part in parts for x in converse(speak, list(map(begin, part)))]
    return [x for _, x in sorted(zip(order, found, strict=True))]


def _dialogue(session: Session, ask: Ask, fits: Fits, turns: int) -> Dialogue:
    (prompt, temperature, seed), past = ask.request, ask.past
    now, log_prob, is_cut = Play((), session.reset()), 0.0, False
    while (count := len(now.moves)) < turns and (not count or now.moves[-1].results):
        if count < len(past.moves) and now.first(count) == past.first(count):
            said, is_cut = past.moves[count].said, CUT in past.moves[count].faults
            now = now._replace(start=min(count + 1, past.start))
        elif _fits(fits, context := now.context(prompt), count):
            said, is_cut, own = yield Request(context, temperature, derive(seed, count))
            log_prob += own
        else:
            break
        move = Move(said, (), (CUT,)) if is_cut else session.move(said)
        now = now._replace(moves=(*now.moves, move))
        if move.failed and now.moves[-2:] == (move, move):  # it would go on repeating itself
            break
    now = now._replace(reward=session.reward())
    session.close()
    # An environment's goal may be reached with no last word.
    is_open = now.reward is None and not now.answer
    return Written(now.text, is_cut or is_open, log_prob)


def _fits(fits: Fits, context: Prompt, count: int) -> bool:
    """A chat template may refuse what a model did, such as two calls in one turn."""
    with suppress(*[BadInput] * bool(count)):
        return fits(context)
    return False
