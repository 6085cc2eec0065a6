import copy

import pytest
import torch

import lwot
import lwot_ext
from lwot.nn import ICNN, Adam, Dense, Extractor, minimise, run_training, stack, unstack
from tests.helpers import GaussianPair, assert_near


def assert_convex(icnn, spread=3.0):
    icnn = copy.deepcopy(icnn).double()
    a, b = spread * torch.randn(2, 2000, icnn.dim).to(icnn.weights)
    assert (icnn((a + b) / 2) <= (icnn(a) + icnn(b)) / 2 + 1e-9).all()


def test_icnn_starts_as_the_identity_map(device):
    x = torch.randn(7, 5, device=device)
    assert torch.equal(ICNN(5).to(device).gradient(x), x)


def test_icnn_is_convex_after_any_write_to_its_weights():
    icnn = ICNN(3, (9, 7, 5))
    for _ in range(10):
        icnn.weights.data.normal_(0, 2)
        lwot_ext.icnn_split(icnn.weights.data, 3, icnn.hidden).inputs[-1].zero_()  # or it could hide a dent
        assert_convex(icnn)


def test_projection_leaves_the_function_alone():
    icnn, x = ICNN(3, (9, 7)), torch.randn(5, 3)
    icnn.weights.data.normal_()
    before = icnn(x)
    icnn.project_()
    assert icnn.weights[icnn.convex_start :].min() == 0
    assert torch.equal(icnn(x), before)


def test_icnn_takes_any_leading_shape_and_names_a_wrong_one():
    icnn = ICNN(3, (4,))
    assert icnn(torch.ones(3)).shape == ()
    assert icnn.gradient(torch.ones(2, 5, 3)).shape == (2, 5, 3)
    assert torch.equal(torch.func.hessian(icnn)(torch.ones(3)), torch.eye(3))
    with pytest.raises(ValueError, match=r"\(n, 3\), got \(5, 4\)"):
        icnn(torch.ones(5, 4))
    with pytest.raises(ValueError, match=r"at most 2\^30 weights"):
        ICNN(100000)


def test_a_users_own_loop_learns_a_gaussian_map(device):
    pair = GaussianPair()
    psi, phi = (ICNN(4, (32, 16)).to(device) for _ in range(2))
    optimisers = [torch.optim.AdamW(net.parameters(), 0.02, (0.5, 0.99)) for net in (psi, phi)]
    schedules = [torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, 600) for optimiser in optimisers]

    def tensor(points):
        return torch.tensor(points, dtype=torch.float32, device=device)

    with lwot_ext.kernels_only():
        for _ in range(600):
            for player in (0, 0, 0, 0, 1):
                loss = lwot.ot.w2_loss(psi, phi, tensor(pair.source(256)), tensor(pair.target(256)))
                optimisers[player].zero_grad()
                (-loss if player else loss).backward()
                optimisers[player].step()
            for schedule in schedules:
                schedule.step()
    restored = ICNN(4, (32, 16)).to(device).requires_grad_(False)
    restored.load_state_dict(psi.state_dict())
    assert pair.l2_uvp(lambda x: restored.gradient(tensor(x)).cpu().numpy()) < 1
    estimate = lwot.ot.w2_loss(psi, phi, tensor(pair.source(50000)), tensor(pair.target(50000)))
    assert estimate.item() == pytest.approx(pair.w2_squared(), rel=0.05)
    assert_convex(psi)
    assert_convex(phi)


def test_the_papers_extractor(device):
    extractor, x = Extractor.paper().to(device), torch.randn(3, 1, 6024, device=device)
    assert not torch.equal(extractor(x), extractor(x))
    features = extractor.eval()(x)
    assert features.shape == (3, 576) == (3, extractor.output_size(6024))
    assert_near(extractor(x[1:2]), features[1:2])
    assert extractor(x[:0]).shape == (0, 576)
    with pytest.raises(ValueError, match="at least 640 samples, .* got 639"):
        extractor(x[..., :639])


def test_modules_compile_whole(device):
    extractor, icnn = Extractor(2, (3, 4), (3, 2), (2, 3)).to(device), ICNN(8, (5,)).to(device)
    icnn.weights.data.normal_()

    def loss(x):
        return icnn.gradient(extractor(x)).square().sum()

    x, compiled = torch.randn(3, 2, 12, device=device), torch.compile(loss, fullgraph=True)
    with lwot_ext.kernels_only():
        assert compiled(x) != compiled(x)
        extractor.eval()
        parameters = [*extractor.parameters(), icnn.weights]
        for got, want in zip(*(torch.autograd.grad(f(x), parameters) for f in (compiled, loss)), strict=True):
            assert_near(got, want, least_scale=1)


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: ICNN(3, (4,)), (5, 3)),
        (lambda: Dense(3, 2), (5, 3)),
        (lambda: Extractor().eval(), (2, 1, 700)),
    ],
)
def test_a_stack_is_its_models_side_by_side(make, shape):
    modules, x = [make() for _ in range(3)], torch.randn(3, *shape)
    stacked = stack(modules)
    for together, module, again, own in zip(stacked(x), modules, unstack(stacked), x, strict=True):
        assert_near(together, module(own))
        assert torch.equal(again(own), module(own))


def test_adam_over_a_stack_matches_torch():
    ours, x = stack([Dense(3, 2), Dense(3, 2)]), torch.randn(2, 9, 3)
    theirs = copy.deepcopy(ours)
    optimiser, peer = Adam(ours.parameters(), 0.05), torch.optim.Adam(theirs.parameters(), 0.05)
    losses = run_training(25, lambda _: minimise(ours(x).sin().mean((1, 2)), optimiser))
    for _ in range(25):
        peer.zero_grad()
        theirs(x).sin().mean((1, 2)).sum().backward()
        peer.step()
    assert losses.shape == (25, 2)
    assert_near(ours(x), theirs(x))
