"""How often the gate promotes a candidate that is no better, or worse, by simulation."""

import argparse

import numpy as np
from arms import table

from tandem.learning.statistics import estimate
from tandem.params import ParamsFile, Promote
from tandem.recipes.interface import Health
from tandem.recipes.subgoals import RECIPE
from tandem.rounds import gate

NIGHTS = 365
CHAMPION = 0.7  # its true rate of success
AGREEMENT = 0.5  # the share of the cases on which a pairing has the champion's luck
SOUND = {role: gate.NewModel(True, Health(0, 0, 0)) for role in gate.ROLES}


def promotes(gain: float, cases: int, limits: Promote, rng: np.random.Generator) -> bool:
    """One night. All three pairings with a new model truly differ by `gain`, which tempts most."""
    luck = rng.random(cases)
    scores = {gate.CHAMPION: luck < CHAMPION}
    for name in gate.PAIRINGS:
        own = np.where(rng.random(cases) < AGREEMENT, luck, rng.random(cases))
        scores[name] = own < CHAMPION + gain
    as_lists = {name: x.tolist() for name, x in scores.items()}
    return gate.decide(as_lists, SOUND, limits, seed=0).promoted


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--years", type=int, default=40)
    years = parser.parse_args().years
    file = ParamsFile.read(RECIPE.defaults)
    default, cases = Promote(**file.get("promote")), file.get("evaluate.gate_episodes")
    rng, rows = np.random.default_rng(1), []
    for limits in (default, default.model_copy(update={"confidence": 0.999})):
        for gain in (0, -0.005, -0.01, -0.03, 0.03, 0.05):
            nights = np.array([promotes(gain, cases, limits, rng) for _ in range(years * NIGHTS)])
            in_a_year = nights.reshape(years, NIGHTS).any(axis=1)
            rows.append(
                (
                    limits.confidence,
                    f"{100 * gain:+g}",
                    "{:.2f} ({:.2f} to {:.2f})".format(*(100 * x for x in estimate(nights))),
                    "{:.0f} ({:.0f} to {:.0f})".format(*(100 * x for x in estimate(in_a_year))),
                    f"{nights.sum() / years:.2f}",
                )
            )
    header = ["Confidence", "True gain, points", "One night, %", "Ever in 365, %", "Times in 365"]
    table(f"Promotions, in {years} years of {cases:,} cases a night", header, rows)


if __name__ == "__main__":
    main()
