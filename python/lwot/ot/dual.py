"""The dual estimate of the squared Wasserstein distance."""

from torch import Tensor

from ..nn import ICNN


def w2_loss(psi: ICNN, phi: ICNN, x: Tensor, y: Tensor, *, image: Tensor | None = None) -> Tensor:
    """W2^2 between the rows of x and of y, for the cost |x - y|^2, as two potentials estimate it:

        2 mean(phi(T x) - <x, T x>) - 2 mean(phi(y)) + mean |x|^2 + mean |y|^2,   T = grad psi

    psi should minimise it and phi maximise it. It is differentiable in x, y and both potentials, also
    through T. Pass `image` if T x is at hand. Eq. 10 of Postorino et al. (2023) uses half of it.
    """
    image = psi.gradient(x) if image is None else image
    on_x = 2 * phi(image) + (x * (x - 2 * image)).sum(-1)
    on_y = y.square().sum(-1) - 2 * phi(y)
    return on_x.mean(-1) + on_y.mean(-1)
