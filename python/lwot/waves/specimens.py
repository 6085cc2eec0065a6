"""What differs between a simulation's records: the coupon, its temperature and its damage."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .panel import REFERENCE_CELSIUS, Panel, Temperature

# The first-order twin runs the solver for each coupon and temperature, so by default it has only so many.
FIRST_ORDER_STATES = 16


class State(NamedTuple):
    """A healthy specimen."""

    coupon: int
    celsius: float


class Specimens(NamedTuple):
    panels: dict[State, Panel]
    records: list[State]
    baselines: list[State]  # one, or one for each record
    damage: NDArray[np.float64]  # of the first records: x and y in mm, and the severity


def latin_hypercube(count: int, ranges: NDArray, random: np.random.Generator) -> NDArray[np.float64]:
    strata = random.permuted(np.tile(np.arange(count), (len(ranges), 1)), axis=1).T
    return ranges[:, 0] + (strata + random.random(strata.shape)) / max(count, 1) * np.diff(ranges)[:, 0]


def draw_coupon(panel: Panel, random: np.random.Generator) -> Panel:
    """Normal about the panel's values, within three standard deviations."""
    values, count = {}, len(panel.transducers.positions_mm)
    for name, spread in panel.scatter.spreads().items():
        key = panel.key_of(name) or f"transducers.{name}"
        nominal = np.array(panel.value(key) or [1.0] * count)
        spread *= nominal if name == "couplings" else 1
        values[key] = (nominal + spread * random.normal(size=nominal.shape).clip(-3, 3)).tolist()
    return panel.varied(values)


def draw_specimens(panel: Panel, cases: int, healthy: int, first_order: bool, seed: int) -> Specimens:
    count, temperature = cases + healthy, panel.temperature or Temperature()
    damage = np.zeros((0, 3))
    if panel.damage and panel.damage.cases:
        damage = np.array(panel.damage.cases)[:cases]
    elif panel.damage:
        damage = latin_hypercube(cases, panel.damage.ranges(), np.random.default_rng([seed, 0]))

    most = min(count, FIRST_ORDER_STATES) if first_order else count
    coupon_count = min(panel.scatter.coupons or most, count) if panel.scatter.spreads() else 1
    coupons = [draw_coupon(panel, np.random.default_rng([seed, 1, index])) for index in range(coupon_count)]
    levels = coupon_count * math.ceil(most / coupon_count)
    celsius = latin_hypercube(levels, np.array([temperature.celsius]), np.random.default_rng([seed, 2]))
    records = [State(index % coupon_count, float(celsius[index % levels, 0])) for index in range(count)]
    baselines = [State(state.coupon, temperature.baseline_celsius) for state in records]
    baselines = baselines if coupon_count > 1 else baselines[:1]
    panels = {
        state: coupons[state.coupon]
        if state.celsius == REFERENCE_CELSIUS
        else coupons[state.coupon].at(state.celsius)
        for state in dict.fromkeys(records + baselines)
    }
    return Specimens(panels, records, baselines, damage)
