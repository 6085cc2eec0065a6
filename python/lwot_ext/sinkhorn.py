"""Sinkhorn's iterations on a cost matrix. csrc/sinkhorn/sinkhorn.h has the method."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ._backend import native
from ._checks import check_floating, check_like
from ._ops import define_update

LARGEST_EXPONENT, _LARGEST_RATIO, _WINDOW = 60, 1e9, 10


class SinkhornOptions(NamedTuple):
    reg: float
    tolerance: float  # on the marginals' absolute errors, summed
    stage_tolerance: float  # likewise, before the regularisation is lowered
    stage_iterations: int


@dataclasses.dataclass
class Course:
    """Where one problem's solution stands. Start `reg` at a sixtieth of the costs' range or more."""

    reg: float
    overshoot: float = 0.0
    error: float = math.inf
    earlier_error: float = 0.0
    in_stage: float = 0
    iterations: float = 0
    done: float = 0

    def advance(self, of_rows: float, of_columns: float, options: SinkhornOptions) -> None:
        self.error = self.overshoot * of_rows + (2 * self.overshoot + 1) * of_columns
        self.iterations, self.in_stage = self.iterations + 1, self.in_stage + 1
        if self.reg <= options.reg:
            self.done = self.error <= options.tolerance
        elif self.error <= options.stage_tolerance or self.in_stage >= options.stage_iterations:
            self.reg, self.in_stage, self.error = max(self.reg / 4, options.reg), 0, math.inf
            return
        if self.in_stage % _WINDOW != 2:
            return
        if self.in_stage > _WINDOW:
            rate = (of_columns / (self.earlier_error + 1e-300)) ** (1 / _WINDOW)
            if rate > 1.01:
                self.overshoot *= 0.7
            elif self.overshoot**0.75 < rate < 1:
                plain = (rate + self.overshoot) ** 2 / (rate * (1 + self.overshoot) ** 2)
                self.overshoot = min(2 / (1 + math.sqrt(max(1 - plain, 0))) - 1, 0.92)
        self.earlier_error = of_columns


def sinkhorn_(
    f: Tensor,
    g: Tensor,
    courses: Tensor,
    costs: Tensor,
    a: Tensor,
    b: Tensor,
    options: SinkhornOptions,
    iterations: int,
) -> Tensor:
    """Iterates each problem until it is done, or so many times, outside autograd. Returns the plans.

    `costs` is (problems, n, m), float32 or float64, and the weights `a` and `b` have its dtype and one total.
    The potentials `f` and `g`, and `courses` (problems, 7), each row a `Course`, are float64 and are updated.
    """
    plans = costs.new_empty(costs.shape)
    _sinkhorn(plans, f, g, courses, costs, a, b, iterations, *options)
    return plans


def iterate(
    softmin: Callable[[Tensor, float, bool], Tensor],
    f: Tensor,
    g: Tensor,
    a: Tensor,
    b: Tensor,
    course: Course,
    options: SinkhornOptions,
    iterations: int,
) -> None:
    """For one problem, on any geometry: softmin(h, reg, over the rows?) is -reg log sum exp((h - cost) /
    reg)."""
    sides = (f, a, g, b.double().log(), False), (g, b, f, a.double().log(), True)
    for _ in range(iterations):
        if course.done:
            return
        errors = []
        for own, weights, other, log_weights, over_rows in sides:
            least = softmin(other + course.reg * log_weights, course.reg, over_rows)
            shares = ((own - least) / course.reg).exp().clamp(1 / _LARGEST_RATIO, _LARGEST_RATIO)
            errors.append(float((weights * (shares - 1).abs()).sum()))
            extra = course.overshoot * ((1 - shares) / (1 + shares)).clamp(-0.1, 0.1)
            own += course.reg * ((1 + extra) / ((1 - extra) * shares)).log()
        course.advance(errors[0], errors[1], options)


def reference(
    plans: Tensor,
    f: Tensor,
    g: Tensor,
    courses: Tensor,
    costs: Tensor,
    a: Tensor,
    b: Tensor,
    iterations: int,
    *options: float,
) -> None:
    for index, cost in enumerate(costs.double()):

        def softmin(h: Tensor, reg: float, over_rows: bool, cost: Tensor = cost) -> Tensor:
            return -reg * ((h - (cost.T if over_rows else cost)) / reg).logsumexp(1)

        course = Course(*courses[index].tolist())
        iterate(
            softmin,
            f[index],
            g[index],
            a[index],
            b[index],
            course,
            SinkhornOptions._make(options),
            iterations,
        )
        courses[index] = courses.new_tensor(dataclasses.astuple(course))
        exponents = ((f[index, :, None] + g[index] - cost) / course.reg).clamp(max=LARGEST_EXPONENT)
        plans[index] = a[index, :, None] * b[index] * exponents.exp()


def _check(
    plans: Tensor,
    f: Tensor,
    g: Tensor,
    courses: Tensor,
    costs: Tensor,
    a: Tensor,
    b: Tensor,
    iterations: int,
    reg: float,
    *_: float,
) -> None:
    check_floating("costs", costs)
    if costs.dim() != 3 or 0 in costs.shape[1:] or not reg > 0:
        raise ValueError(
            f"expected costs of shape (problems, n, m), and reg above 0; got {tuple(costs.shape)} and {reg}"
        )
    count, n, m = costs.shape
    for name, tensor, shape in (("plans", plans, (count, n, m)), ("a", a, (count, n)), ("b", b, (count, m))):
        check_like(name, tensor, shape, costs)
    for name, tensor, size in (("f", f, n), ("g", g, m), ("courses", courses, 7)):
        check_like(name, tensor, (count, size), costs, torch.float64)


def _kernel(
    plans: Tensor, f: Tensor, g: Tensor, courses: Tensor, costs: Tensor, a: Tensor, b: Tensor, *options: float
) -> None:
    run = native.sinkhorn_float if costs.dtype == torch.float32 else native.sinkhorn_double
    run(
        torch.get_num_threads(),
        f,
        g,
        courses,
        plans,
        costs.contiguous(),
        a.contiguous(),
        b.contiguous(),
        *costs.shape,
        *options,
    )


_sinkhorn = define_update(
    "sinkhorn_(Tensor(a!) plans, Tensor(b!) f, Tensor(c!) g, Tensor(d!) courses, Tensor costs, Tensor a, "
    "Tensor b, "
    "int iterations, float reg, float tolerance, float stage_tolerance, int stage_iterations) -> ()",
    check=_check,
    kernel=_kernel,
    reference=reference,
    dtypes=(torch.float32, torch.float64),
)
