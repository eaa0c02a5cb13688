"""Sections of params.yaml that the text recipes share."""

from collections.abc import Mapping

from pydantic import Field

from tandem.lm.endpoint import split_endpoint
from tandem.params import Count, CountOrZero, Positive, Section, Weight


class TextModel(Section):
    model: str
    max_tokens: int = Field(ge=16)
    lora_rank: Count

    @property
    def trains(self) -> bool:
        return not split_endpoint(self.model)


class OnPairs(Section):
    epochs: CountOrZero
    batch_prompts: Count
    learning_rate: Weight
    beta: Positive
    likelihood_weight: Weight


class Feedback(Section):
    rl: bool


class HeldOut(Section):
    prompts: int = Field(ge=2, le=1_000_000)
    gate_prompts: int = Field(ge=2, le=1_000_000)


def local_keys(names: Mapping[str, str]) -> tuple[str, ...]:
    """The keys of the models that are no endpoints."""
    return tuple(key for key, name in names.items() if not split_endpoint(name))
