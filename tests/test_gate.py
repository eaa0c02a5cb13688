import math

import numpy as np
import pytest
from scipy import stats

from tandem.learning.statistics import estimate, p_better
from tandem.params import Promote
from tandem.recipes.interface import Health
from tandem.rounds.gate import CANDIDATE, CHAMPION, PARENT, NewModel, decide

LIMITS = Promote(confidence=0.95, max_drift_from_parent=1, max_drift_from_start=2, max_collapse=0.9)
SOUND = NewModel(True, Health(0.1, 0.1, 0.1))
BOTH = {"teacher": SOUND, "student": SOUND}
STUDENT_ONLY, TEACHER_ONLY = "parent_teacher_new_student", "new_teacher_parent_student"


def scores(both, student=50, teacher=50, champion=50):
    wins = {CANDIDATE: both, STUDENT_ONLY: student, TEACHER_ONLY: teacher, CHAMPION: champion}
    return {name: (np.arange(100) < n).astype(float) for name, n in (wins | {PARENT: 50}).items()}


@pytest.mark.parametrize(
    ("cases", "champion", "training", "words"),
    [
        (scores(80), CANDIDATE, CANDIDATE, "Promoted: the new pair scored 0.800 against"),
        (scores(79, student=80), CANDIDATE, CANDIDATE, "the new pair"),
        (scores(30, student=80), STUDENT_ONLY, STUDENT_ONLY, "only the new student"),
        (scores(30, teacher=80), TEACHER_ONLY, TEACHER_ONLY, "only the new teacher"),
        (scores(53), CHAMPION, CANDIDATE, "no clear gain at 95% confidence"),
        (scores(0, 0, 0, 0), CHAMPION, CANDIDATE, "no clear gain"),
        (scores(20, 20, 20), CHAMPION, CHAMPION, "training restarts from the champion"),
    ],
)
def test_who_becomes_champion_and_who_trains_on(cases, champion, training, words):
    verdict = decide(cases, BOTH, LIMITS, seed=0)
    assert (verdict.champion, verdict.training) == (champion, training)
    assert words in verdict.reason


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (NewModel(False, Health(0, 0, 0)), "not finite"),
        (NewModel(True, Health(math.nan, 0, 0)), "not finite"),
        (NewModel(True, Health(1.5, 0, 0)), "too far from its parent"),
        (NewModel(True, Health(0, 2.5, 0)), "too far from round 0"),
        (NewModel(True, Health(0, 0, 0.95)), "has collapsed"),
    ],
)
def test_a_guard_drops_a_model_however_well_it_scores(model, words):
    verdict = decide(scores(100, 80, 100), {"teacher": model, "student": SOUND}, LIMITS, 0)
    assert verdict.champion == verdict.training == STUDENT_ONLY
    assert words in verdict.reason
    verdict = decide(scores(100, 100, 100), {"teacher": model}, LIMITS, 0)
    assert (verdict.champion, verdict.training) == (CHAMPION, PARENT)


@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_a_score_that_is_not_finite_is_never_promoted(bad):
    cases = scores(100, student=100)
    cases[STUDENT_ONLY][0] = bad
    verdict = decide(cases, {"student": SOUND}, LIMITS, 0)
    assert not verdict.promoted
    assert "not finite" in verdict.reason


def test_a_round_that_trained_nothing_says_so():
    verdict = decide(scores(100, 100, 100), {}, LIMITS, 0)
    assert not verdict.promoted
    assert "the teacher was not trained; the student was not trained" in verdict.reason


def test_pairs_that_are_no_better_pass_no_more_often_than_the_confidence_allows():
    rng = np.random.default_rng(0)
    rounds = [{name: 1.0 * (rng.random(200) < 0.5) for name in scores(0)} for _ in range(600)]
    assert np.mean([decide(cases, BOTH, LIMITS, 0).promoted for cases in rounds]) <= 0.05


def test_the_paired_test():
    assert p_better([1, 1, 1, 1, 0, 1], [0, 0, 0, 0, 1, 1], 0) == pytest.approx(6 / 32)
    gains = np.random.default_rng(0).normal(0.4, size=12)
    exact = stats.permutation_test(
        (gains,), np.mean, permutation_type="samples", alternative="greater"
    )
    assert p_better(gains, np.zeros(12), 0) == pytest.approx(exact.pvalue, abs=0.01)


def test_intervals():
    assert estimate([1] * 100) == pytest.approx((1, 100 / (100 + 1.96**2), 1), abs=1e-4)
    half = 4.303 / math.sqrt(3)
    assert estimate([1, 2, 3]) == pytest.approx((2, 2 - half, 2 + half), abs=1e-3)
    assert estimate([0.7, 0.8, 0.9]) == pytest.approx((0.8, 0.8 - half / 10, 1), abs=1e-3)
