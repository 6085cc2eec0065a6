"""The references against answers that share no code with them."""

import pytest
import torch
import torch.nn.functional as F

import lwot_ext
from lwot_ext._random import random_bits
from tests.helpers import random_block, random_weights


def test_icnn_of_one_unit_by_hand():
    a, b, q, c, w = 2.0, -1.0, 3.0, 0.5, 0.25
    u = a * 0.7 + b
    expected = (q * 0.7 + c) ** 2 / 2 + w * (u + (u * u + 1 / 16) ** 0.5) / 2
    value = lwot_ext.icnn_forward(torch.tensor([[0.7]]).double(), torch.tensor([a, b, q, c, w]).double(), [1])
    assert value.item() == pytest.approx(expected)


def test_icnn_gradient_is_that_of_the_value():
    x, weights = torch.randn(2, 9, 4).double().requires_grad_(), random_weights(4, [7, 3, 5], (2,)).double()
    (expected,) = torch.autograd.grad(lwot_ext.icnn_forward(x, weights, [7, 3, 5]).sum(), x)
    torch.testing.assert_close(lwot_ext.icnn_gradient(x, weights, [7, 3, 5]), expected)


def test_invert_undoes_the_gradient():
    x, weights = torch.randn(200, 4), random_weights(4, [7, 5])
    lwot_ext.icnn_split(weights, 4, [7, 5]).inputs[-1].copy_(torch.diag(torch.tensor([0.5, 1, 2, 4])))
    y = lwot_ext.icnn_gradient(x, weights, [7, 5])
    torch.testing.assert_close(lwot_ext.icnn_invert_(0 * x, y, weights, [7, 5], 150), x, rtol=0, atol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_clamp_has_gradient_one_at_zero_and_none_below(dtype):
    def gradient(output_weight):
        weights = torch.tensor([1, 0, 1, 0, output_weight], dtype=dtype, requires_grad=True)
        lwot_ext.icnn_forward(torch.ones(1, 1, dtype=dtype), weights, [1]).backward()
        return weights.grad[-1].item()

    assert gradient(0.0) == gradient(1.0) > 1
    assert gradient(-1e-9) == 0


@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_conv1d_block_is_torchs_own_layers():
    x = torch.randn(3, 2, 43).double()
    first, first_bias, second, second_bias, gain, shift = weights = [
        w.double() for w in random_block(2, 5, 4, 10, 3)
    ]
    hidden = F.conv1d(x, first, first_bias, padding="same").relu()
    pooled = F.max_pool1d(F.conv1d(hidden, second, second_bias, padding="same"), 4)
    torch.testing.assert_close(
        lwot_ext.conv1d_block(x, *weights, 4), F.group_norm(pooled, 1, gain, shift).relu()
    )


def test_dropout_removes_its_share_and_keeps_the_mean():
    x, weights = torch.randn(40, 1, 1000), random_block(1, 8, 8, 3, 3)
    whole = lwot_ext.conv1d_block(x, *weights, 2)
    one, another = (lwot_ext.conv1d_block(x, *weights, 2, 0.3) for _ in range(2))
    assert (one[whole > 0] == 0).float().mean().item() == pytest.approx(0.3, abs=0.01)
    assert ((one + another)[whole > 0] == 0).float().mean().item() == pytest.approx(0.09, abs=0.01)
    assert one.mean().item() == pytest.approx(whole.mean().item(), rel=0.01)


def test_random_streams_are_uniform_and_unrelated():
    draws = random_bits(torch.arange(4)[:, None], torch.arange(4), 2**14).flatten(0, 1).double() / 2**32
    assert (draws.sort().values - torch.linspace(0, 1, 2**14)).abs().max() < 0.02
    with_neighbours = torch.cat([draws[:, 1:], draws[:, :-1]])
    assert (with_neighbours.corrcoef() - torch.eye(32)).abs().max() < 0.04
