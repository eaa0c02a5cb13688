"""Losses and estimators against calculations on paper."""

import copy
import math

import pytest
import torch

from tandem.learning.dpo import dpo_loss
from tandem.learning.gae import gae
from tandem.learning.kto import kto_loss
from tandem.learning.optimizer import descend, resume_adam, save_adam
from tandem.learning.ppo import clipped_loss, entropy, kl


def column(*values):
    return torch.tensor(values)[:, None]


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        # The errors are 0.5 * 2 - 1 = 0 and 0.5 * 4 - 2 = 0, then 1 - 4 or 1 + 0.5 * 8 - 4.
        ("terminated", [-3 / 16, -3 / 4, -3]),
        ("truncated", [1 / 16, 1 / 4, 1]),
    ],
)
def test_gae_on_three_steps_followed_by_another_episode(ending, expected):
    flags = {"terminated": column(*[False] * 4), "truncated": column(*[False] * 4)}
    flags[ending][2] = True
    rewards, values = column(0.0, 0.0, 1.0, 100.0), column(1.0, 2.0, 4.0, 0.0)
    found = gae(rewards, values, column(2.0, 4.0, 8.0, 6.0), gamma=0.5, lam=0.5, **flags)
    assert found[:, 0].tolist() == [*expected, 103]


@pytest.mark.parametrize("seed", range(5))
def test_gae_with_lambda_one_is_the_return_less_the_value(seed):
    generator = torch.Generator().manual_seed(seed)
    rewards, values = torch.randn(2, 9, 3, generator=generator)
    terminated = torch.rand(9, 3, generator=generator) < 0.3
    terminated[-1] = True
    found = gae(rewards, values, values.roll(-1, 0), terminated, terminated & False, 0.9, 1.0)
    later = torch.zeros(3)
    for t in reversed(range(9)):
        later = rewards[t] + 0.9 * later * ~terminated[t]
        torch.testing.assert_close(found[t], later - values[t])


def test_ppo_clips_only_moves_that_would_gain():
    log_probs = torch.tensor([1.5, 0.5, 1.5, 0.5]).log().requires_grad_()
    loss = clipped_loss(log_probs, torch.zeros(4), torch.tensor([1.0, 1.0, -1.0, -1.0]), clip=0.2)
    loss.backward()
    assert loss.item() == pytest.approx(-(1.2 + 0.5 - 1.5 - 0.8) / 4)
    assert log_probs.grad.tolist() == pytest.approx([0, -0.5 / 4, 1.5 / 4, 0])


def test_entropy_and_kl_agree_with_torch_distributions():
    p, q = (torch.distributions.Categorical(torch.tensor(x)) for x in ([0.2, 0.8], [0.6, 0.4]))
    torch.testing.assert_close(entropy(p.logits[None]), p.entropy())
    torch.testing.assert_close(kl(p.logits, q.logits), torch.distributions.kl_divergence(p, q))


def test_dpo():
    current, reference = (
        torch.tensor([[-1.0, -5.0], [-2, -2]]),
        torch.tensor([[-2.0, -4.0], [-2, -2]]),
    )
    loss, margins = dpo_loss(current, reference, beta=0.5)
    assert margins.tolist() == [1, 0]
    assert loss.item() == pytest.approx((math.log(1 + math.exp(-1)) + math.log(2)) / 2)


def test_adam_resumes_as_if_it_had_never_stopped(tmp_path):
    def train(pause, folder):
        torch.manual_seed(0)
        model = torch.nn.Linear(3, 1)
        optimizer = resume_adam(model, 0.1, tmp_path / "nothing")
        for step in range(6):
            if step == pause:
                save_adam(optimizer, tmp_path)
                optimizer = resume_adam(model, 0.1, folder)
            descend(optimizer, model(torch.randn(4, 3)).square().mean(), max_norm=1)
        return model.weight

    assert torch.equal(train(3, tmp_path), train(None, tmp_path))
    assert not torch.equal(train(3, tmp_path / "nothing"), train(None, tmp_path))


def test_a_step_is_that_of_torchs_clipping_and_plain_adam(tmp_path):
    torch.manual_seed(0)
    ours = torch.nn.Linear(3, 2)
    theirs = copy.deepcopy(ours)
    fused = resume_adam(ours, 0.1, tmp_path)
    plain, norms = torch.optim.Adam(theirs.parameters(), lr=0.1, eps=1e-6), []
    for scale in (100, 0.01, 5, 0.1):
        inputs = torch.randn(4, 3)
        descend(fused, scale * ours(inputs).square().mean(), max_norm=0.5)
        plain.zero_grad()
        (scale * theirs(inputs).square().mean()).backward()
        norms.append(torch.nn.utils.clip_grad_norm_(theirs.parameters(), 0.5))
        plain.step()
    assert [norm > 0.5 for norm in norms] == [True, False, True, False]
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_kto_loss_matches_a_calculation_on_paper():
    gains, desirable = torch.tensor([3.0, -1.0]), torch.tensor([True, False])
    unrelated = torch.tensor([0.5, 1.5], requires_grad=True)
    # The drift is 1, so both rows are 2 on the right side of it: 1 - sigmoid(0.5 * 2).
    loss = kto_loss(gains, desirable, unrelated, 0.5)
    assert loss.item() == pytest.approx(0.26894, abs=1e-5)
    assert not loss.requires_grad
    # A negative drift counts as 0: the mean of 1 - sigmoid(1.5) and 1 - sigmoid(0.5).
    assert kto_loss(gains, desirable, -unrelated, 0.5).item() == pytest.approx(0.27998, abs=1e-5)
