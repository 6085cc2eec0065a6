"""The ops behave as torch's own do."""

import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.autograd import forward_ad

import lwot_ext
from lwot_ext import AdamState, _backend
from tests.helpers import assert_near, moved, random_block, random_overlap, random_shells, random_weights

HIDDEN = [5, 3]
OPS = torch.ops.lwot
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def block(x, *weights):
    return lwot_ext.conv1d_block(x, *weights, 3, 0.2, torch.full(x.shape[:-3], 7, device=x.device))


FUNCTIONS = {
    "icnn_forward": lambda x, weights: lwot_ext.icnn_forward(x, weights, HIDDEN),
    "icnn_gradient": lambda x, weights: lwot_ext.icnn_gradient(x, weights, HIDDEN),
    "conv1d_block": block,
}


def inputs_of(name, device="cpu", dtype=torch.float32, n=4, models=()):
    if name == "conv1d_block":
        tensors = torch.randn(*models, n, 2, 11), *random_block(2, 3, 2, 4, 3, models)
    else:
        weights = random_weights(3, HIDDEN, models)
        tensors = (
            torch.randn(*models, n, 3),
            torch.where(weights == 0, 0.1, weights),
        )  # off the clamp's corner
    return tuple(tensor.to(device, dtype).requires_grad_() for tensor in tensors)


def with_gradients(function, inputs):
    result = function(*inputs)
    return result, *torch.autograd.grad(result.sin().sum(), inputs)


def assert_all_near(actual, expected):
    for got, want in zip(actual, expected, strict=True):
        assert_near(got, want, 1e-4, least_scale=0.5)


def minimax_arguments(device):
    states = [AdamState.start(random_weights(3, HIDDEN).to(device)) for _ in range(2)]
    data = torch.randn(9, 3), torch.randn(8, 3), torch.full((2, 3), 0.01), torch.tensor(5)
    return *states, *(tensor.to(device) for tensor in data)


def train(psi, phi, x, y, rates, key):
    lwot_ext.minimax_(psi, phi, x, y, HIDDEN, rates, key, iterations=2, batch_size=(4, 5))
    lwot_ext.icnn_invert_(x, x.cos(), psi.weights, HIDDEN, 2)
    lwot_ext.adam_step_(psi, phi.weights.sin(), 0.01, convex_start=40)
    lwot_ext.project_nonnegative_(phi.weights[:5])


def cloned(arguments):
    return [AdamState(*cloned(a)) if isinstance(a, AdamState) else a.clone() for a in arguments]


@pytest.mark.parametrize("name", FUNCTIONS)
class TestDifferentiable:
    @pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
    def test_opcheck(self, name, device, dtype):
        inputs = inputs_of(name, device, dtype, models=(2,))
        if name == "conv1d_block":
            torch.library.opcheck(
                OPS.conv1d_block_forward, (*inputs, 3, 0.2, torch.arange(2, device=device), True)
            )
            torch.library.opcheck(OPS.conv1d_block, (*inputs, 3, 0.0, None))
        else:
            torch.library.opcheck(getattr(OPS, name), (*inputs, HIDDEN))

    def test_finite_differences(self, name):
        inputs = inputs_of(name, dtype=torch.float64, n=2)
        assert torch.autograd.gradcheck(
            FUNCTIONS[name], inputs, check_forward_ad=True, check_batched_grad=True
        )
        assert torch.autograd.gradgradcheck(FUNCTIONS[name], inputs, check_fwd_over_rev=True, fast_mode=True)

    def test_compile(self, name, device):
        compiled = torch.compile(FUNCTIONS[name], fullgraph=True)
        for n in (4, 6, 9):
            inputs = inputs_of(name, device, n=n)
            with lwot_ext.kernels_only():
                assert_all_near(with_gradients(compiled, inputs), with_gradients(FUNCTIONS[name], inputs))

    def test_forward_mode_and_transforms(self, name, device):
        def derivatives(x, *weights):
            def function(x):
                return FUNCTIONS[name](x, *weights)

            with forward_ad.dual_level():
                tangent = forward_ad.unpack_dual(function(forward_ad.make_dual(x.detach(), x.cos()))).tangent
            hessian = torch.func.hessian(lambda x: function(x).square().sum())(x)
            jacobian = torch.autograd.functional.jacobian(function, x, vectorize=True)
            return tangent, hessian, jacobian, torch.vmap(function)(torch.stack([x, 2 * x]))

        inputs = inputs_of(name, device)
        with torch.backends.cudnn.flags(allow_tf32=False):
            assert_all_near(derivatives(*inputs), derivatives(*(tensor.double() for tensor in inputs)))

    def test_third_derivative(self, name):
        def third(x, *weights):
            result = FUNCTIONS[name](x, *weights)
            for _ in range(3):
                (result,) = torch.autograd.grad(result.sin().sum(), x, create_graph=True)
            return result

        inputs = inputs_of(name)
        assert_near(third(*inputs), third(*(tensor.double() for tensor in inputs)), 1e-3)

    def test_autocast_computes_in_float32(self, name, device):
        x, *weights = inputs_of(name, device)
        x = x.detach().bfloat16().requires_grad_()
        with torch.autocast(device, torch.bfloat16), lwot_ext.kernels_only():
            result, dL_dx, *_ = with_gradients(FUNCTIONS[name], (x, *weights))
        assert torch.equal(result, FUNCTIONS[name](x.float(), *weights))
        assert dL_dx.dtype == torch.bfloat16

    def test_strided_and_lazily_negated_inputs(self, name, device):
        inputs = inputs_of(name, device, models=(2,))
        views = [torch.complex(tensor, -tensor).conj().imag for tensor in inputs]
        assert views[0].is_neg()
        strided = [torch.stack([tensor, tensor], -1)[..., 1] for tensor in inputs]
        with lwot_ext.kernels_only():
            for others in (views, strided):
                assert_all_near(
                    with_gradients(FUNCTIONS[name], others), with_gradients(FUNCTIONS[name], inputs)
                )

    @pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
    @pytest.mark.parametrize(("n", "models"), [(0, ()), (0, (2,)), (3, (0,))])
    def test_empty_inputs(self, name, device, dtype, n, models):
        inputs = inputs_of(name, device, dtype, n, models)
        result, *gradients = with_gradients(FUNCTIONS[name], inputs)
        assert result.shape[: len(models) + 1] == (*models, n)
        for gradient, tensor in zip(gradients, inputs, strict=True):
            assert torch.equal(gradient, torch.zeros_like(tensor))

    def test_inference_mode_and_meta_tensors(self, name):
        inputs = inputs_of(name)
        with torch.inference_mode(), lwot_ext.kernels_only():
            result = FUNCTIONS[name](*inputs)
        assert torch.equal(result, FUNCTIONS[name](*inputs))
        assert FUNCTIONS[name](*inputs_of(name, "meta")).shape == result.shape

    def test_mismatches_are_named(self, name):
        x, first, *rest = inputs_of(name)
        for error, message, inputs in [
            (TypeError, "float32, got torch.float64", (x, first.double())),
            (TypeError, "floating-point dtype, got torch.int64", (x.long(), first)),
            (ValueError, "on cpu, got meta", (x, first.to("meta"))),
            (ValueError, r"expected x to have shape .* got \(\)", (x.sum(), first)),
            (ValueError, r"expected .* shape .* got \(1, ", (x, first[None])),
        ]:
            with pytest.raises(error, match=message):
                FUNCTIONS[name](*inputs, *rest)

    def test_kernels_only_notices_the_reference(self, name):
        with lwot_ext.kernels_only(), pytest.raises(RuntimeError, match="reference"):
            FUNCTIONS[name](*inputs_of(name, dtype=torch.float64))

    @needs_gpu
    def test_cuda_graph_on_a_side_stream(self, name):
        inputs, graph, stream = inputs_of(name, "cuda"), torch.cuda.CUDAGraph(), torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            with_gradients(FUNCTIONS[name], inputs)
        with torch.cuda.graph(graph, stream=stream), lwot_ext.kernels_only():
            captured = with_gradients(FUNCTIONS[name], inputs)
        inputs[0].data.normal_()
        graph.replay()
        assert_all_near(
            captured, with_gradients(FUNCTIONS[name], [t.detach().requires_grad_() for t in inputs])
        )


class TestUpdates:
    def test_opcheck(self, device):
        psi, phi, x, y, rates, key = minimax_arguments(device)
        torch.library.opcheck(OPS.project_nonnegative_, (x,))
        torch.library.opcheck(OPS.icnn_invert_, (x, x.cos(), psi.weights, HIDDEN, 2))
        torch.library.opcheck(OPS.adam_step_, (*psi, phi.weights, rates[0, 0], 0.9, 0.99, 1e-8, 4))
        torch.library.opcheck(
            OPS.minimax_, (*psi, *phi, x, y, rates, key, HIDDEN, 2, 2, 1, 1, 4, 5, 0.5, 0.9, 1e-8)
        )

    def test_compile(self, device):
        arguments = minimax_arguments(device)
        expected = cloned(arguments)
        with lwot_ext.kernels_only():
            torch.compile(train, fullgraph=True)(*arguments)
        train(*expected)
        assert_all_near([*arguments[0], *arguments[1]], [*expected[0], *expected[1]])

    @needs_gpu
    def test_replay_of_a_cuda_graph_advances_adam_and_the_sampling(self):
        arguments, graph = minimax_arguments("cuda"), torch.cuda.CUDAGraph()
        expected = cloned(arguments)
        for _ in range(3):
            train(*expected)
        with torch.cuda.graph(graph), lwot_ext.kernels_only():
            train(*arguments)
        for _ in range(3):
            graph.replay()
        assert_all_near([*arguments[0], *arguments[1]], [*expected[0], *expected[1]])

    def test_projection_writes_through_a_view(self, device):
        weights = -torch.ones(3, 4, device=device)
        lwot_ext.project_nonnegative_(weights[:, 1::2])
        lwot_ext.project_nonnegative_(weights[:0])
        assert weights.tolist() == [[-1, 0, -1, 0]] * 3

    def test_a_write_invalidates_a_graph_that_saved_the_weights(self):
        weights = torch.randn(5, requires_grad=True)
        loss = weights.square().sum()
        lwot_ext.project_nonnegative_(weights)
        with pytest.raises(RuntimeError, match="modified by an inplace"):
            loss.backward()

    def test_a_write_inside_a_graph_is_refused(self):
        with pytest.raises(RuntimeError, match="no derivative"):
            lwot_ext.project_nonnegative_(2 * torch.randn(5, requires_grad=True))

    @pytest.mark.parametrize(
        ("change", "message"),
        [
            ({"y": torch.ones(8, 4)}, r"y to have shape \(8, 3\), got \(8, 4\)"),
            ({"x": torch.ones(0, 3)}, "samples in x to be at least 1, got 0"),
            ({"batch_size": (4, 0)}, "batch size of y to be at least 1, got 0"),
            ({"hidden": [5, -3]}, r"widths of 1 to .* \(5, -3\)"),
            ({"hidden": []}, "1 to 16 hidden layers, got 0"),
            ({"betas": (1.0, 0.5)}, "beta1 .* got 1.0"),
        ],
    )
    def test_bad_arguments_are_named(self, change, message):
        arguments = dict(
            zip(["psi", "phi", "x", "y", "rates", "keys"], minimax_arguments("cpu"), strict=True)
        )
        with pytest.raises(ValueError, match=message):
            lwot_ext.minimax_(
                **arguments | {"hidden": HIDDEN, "iterations": 1, "batch_size": (4, 4)} | change
            )


def test_a_signal_shorter_than_the_pool_is_refused():
    with pytest.raises(ValueError, match="length of x to be at least 12, got 11"):
        lwot_ext.conv1d_block(*inputs_of("conv1d_block"), 12)


def test_the_backward_op_survives_corrupt_saved_tensors():
    arguments = *(tensor.detach() for tensor in inputs_of("conv1d_block")), 3, 0.0, None, False
    y, normalised, winners, spread, hidden = OPS.conv1d_block_forward(*arguments)
    for place in (-(2**31), 2**31 - 1):
        gradients = OPS.conv1d_block_backward(
            *arguments, y, normalised, winners.fill_(place), spread, hidden, y, True
        )
        assert all(gradient.isfinite().all() for gradient in gradients)
    with pytest.raises(ValueError, match="winners must be"):
        OPS.conv1d_block_backward(*arguments, y, normalised, winners[1:], spread, hidden, y, True)


def test_raw_calls_refuse_memory_that_is_not_there():
    with torch._subclasses.FakeTensorMode():
        fake = torch.ones(4)
    for tensor in (
        fake,
        torch.ones(3),
        torch.ones(8)[::2],
        torch.ones(4).double(),
        torch.ones(4).to_sparse(),
        None,
    ):
        with pytest.raises((ValueError, TypeError, RuntimeError, BufferError)):
            _backend.native.project(1, tensor, 4)


def test_an_unusable_gpu_is_reported_once(monkeypatch):
    monkeypatch.setattr(_backend.native, "cuda_obstacle", lambda index: "the driver is too old")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert not _backend._gpu_has_kernels(99)
        assert not _backend._gpu_has_kernels(99)
    assert [str(warning.message).endswith("the driver is too old") for warning in caught] == [True]


def test_shell_ops_pass_opcheck(device):
    torch.library.opcheck(OPS.shell_overlap, (*moved(random_overlap(), device), False))
    state, shells = random_shells(2, 2, 3)
    recorded = torch.zeros(2, 2, 3), torch.zeros(2, 1, 4, 5)
    tensors = state, *recorded, *shells, torch.randn(2, 4), torch.arange(4)
    torch.library.opcheck(OPS.shell_advance_, (*moved(tensors, device), 0.1))


def test_shell_ops_name_a_wrong_argument():
    state, shells = random_shells(2, 2, 3)
    with pytest.raises(ValueError, match="gains to have shape"):
        lwot_ext.shell_advance_(state, shells._replace(gains=shells.gains[:1]), torch.ones(2, 4), 0.1)
    with pytest.raises(ValueError, match="3 readings to divide the 4 steps"):
        lwot_ext.shell_advance_(state, shells, torch.ones(2, 4), 0.1, readings=3)
    spectra, section, places, areas, pairs = random_overlap()
    with pytest.raises(TypeError, match="places to have dtype torch.int64"):
        lwot_ext.shell_overlap(spectra, section, places.int(), areas, pairs)


@needs_gpu
def test_asking_about_the_build_opens_no_cuda_context():
    program = (
        "import torch, lwot_ext; gpus = lwot_ext.build_info().gpus;"
        "assert gpus and not any(map(torch._C._cuda_hasPrimaryContext, range(len(gpus))))"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@needs_gpu
def test_a_new_thread_can_call_a_cuda_kernel():
    x, weights = inputs_of("icnn_forward", "cuda")
    with ThreadPoolExecutor(1) as pool, lwot_ext.kernels_only():
        result = pool.submit(lwot_ext.icnn_forward, x, weights, HIDDEN).result()
    assert torch.equal(result, lwot_ext.icnn_forward(x, weights, HIDDEN))
