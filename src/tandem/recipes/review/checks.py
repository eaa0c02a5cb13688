"""Refuses models, files and a reward that would fail later in a round."""

from tandem.recipes.review.params import BUILT_IN, JUDGES, ReviewParams
from tandem.recipes.review.rewards import reward_function
from tandem.recipes.review.task import read_cases, read_examples, read_mixed
from tandem.text.checks import check_names, tell_unread


def check(params: ReviewParams) -> None:
    check_names(params)
    unread: dict[str, None] = {}
    (cases := read_cases(params, unread)).tell()
    tell_unread(params.task.title, unread)
    if params.task.examples not in (None, BUILT_IN):
        read_examples(str(params.task.examples))
    for mixed in params.preferences.mix:
        read_mixed(mixed)
    if params.task.rewarded_by != JUDGES:
        reward_function(params.task).require_rows(cases.attempts)
