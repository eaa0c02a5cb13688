"""Attention over many texts in one row, against torch's with a mask."""

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

from tandem.lm import attention
from tandem.lm.tree import additive


@pytest.mark.parametrize(("dense", "few"), [(1, 0), (30, 0), (10**6, 0), (30, 10**6)])
@pytest.mark.parametrize("seed", range(12))
def test_it_is_torchs_attention_whichever_keys_are_shared(monkeypatch, seed, dense, few):
    monkeypatch.setattr(attention, "DENSE", dense)
    monkeypatch.setattr(attention, "FEW", few)
    monkeypatch.setattr(attention, "_ROWS", 4)
    torch.manual_seed(seed)
    queries, keys, groups = (1, 7, 30)[seed % 3], 40, (1, 2, 4)[seed // 4]
    runs = torch.rand(queries, keys // 5) < torch.rand(keys // 5) ** (4, 0.1)[seed % 2]
    seen = runs.repeat_interleave(5, 1).tril(keys - queries)
    seen[:, -queries:] |= torch.eye(queries, dtype=torch.bool)
    sight = attention.Sight(seen)
    for _ in range(2):  # layers
        query = 3 * torch.randn(1, queries, 4, 8).transpose(1, 2)
        rooms = torch.full((2, 1, groups, keys + seed, 8), torch.nan)
        key, value = rooms[..., :keys, :].normal_()
        expected = scaled_dot_product_attention(query, key, value, seen, scale=0.3, enable_gqa=True)
        assert torch.allclose(sight.attend(query, key, value, 0.3), expected, atol=1e-5)


@pytest.mark.parametrize("seed", range(6))
def test_strips_give_torchs_attention_and_its_gradients(monkeypatch, seed):
    monkeypatch.setattr(attention, "_ROWS", 8)
    torch.manual_seed(seed)
    seen = (torch.rand(2, 21, 21) < 0.1).tril() | torch.eye(21, dtype=torch.bool)
    given = [
        torch.randn(2, heads, 21, 8, requires_grad=True) for heads in (4, *[2 ** (seed % 3)] * 2)
    ]
    ours = attention.in_strips(*given, additive(seen, torch.float32))
    theirs = scaled_dot_product_attention(*given, seen[:, None], scale=1, enable_gqa=True)
    found = ([x, *torch.autograd.grad(x.square().sum(), given)] for x in (ours, theirs))
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)
