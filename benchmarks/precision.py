"""python -m benchmarks.precision DEVICE: how far the kernels are from float64, beside PyTorch's float32."""

import sys

import torch

import lwot_ext
from lwot.nn.layers import ConvBlock
from lwot_ext import conv, icnn

from .results import markdown
from .workloads import HIDDEN, trained_icnn


def block_reference(*tensors):
    return conv.reference(conv.Block(*tensors, 1, 0.0, None, False))[0].mT


def cases():
    """(title, inputs, kernel, reference). The block has no pool, whose near ties would outweigh all else."""
    weights = trained_icnn(64, HIDDEN, "cpu").weights.detach()
    weights += 0.02 * torch.randn_like(weights)  # off the identity, whose products are exact
    for rows in (100, 65536):
        yield (
            f"ICNN gradient, {rows:,} rows",
            (torch.randn(rows, 64), weights),
            lambda x, weights: lwot_ext.icnn_gradient(x, weights, HIDDEN),
            lambda x, weights: icnn.gradient_reference(x, weights, HIDDEN),
        )
    inputs = torch.randn(4, 16, 150), *ConvBlock(16, 32, 5, 1).parameters()
    yield "A block of the extractor", inputs, lwot_ext.conv1d_block, block_reference


def outputs(function, tensors, device, dtype, tf32=False):
    """The result, and its gradient in the first weights."""
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = tf32
    inputs = [tensor.detach().to(device, dtype).requires_grad_() for tensor in tensors]
    result = function(*inputs)
    upstream = torch.randn(result.shape, generator=torch.Generator().manual_seed(1)).to(result)
    return result.detach(), torch.autograd.grad(result, inputs[1], upstream)[0]


def precision_table(device):
    torch.manual_seed(0)
    rows = []
    for title, tensors, kernel, reference in cases():
        exact = outputs(reference, tensors, device, torch.float64)
        with lwot_ext.kernels_only():
            ours = outputs(kernel, tensors, device, torch.float32)
        theirs = [outputs(reference, tensors, device, torch.float32, tf32) for tf32 in (False, True)]
        for name, wanted, *found in zip(
            (title, "Its gradient in the weights"), exact, ours, *theirs, strict=True
        ):
            rows.append([name, *(f"{float((own - wanted).norm() / wanted.norm()):.1e}" for own in found)])
    return markdown(["Relative error", "lwot", "PyTorch", "PyTorch in TF32"], rows)


if __name__ == "__main__":
    print(precision_table(sys.argv[1]))
