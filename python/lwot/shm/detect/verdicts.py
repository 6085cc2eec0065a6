"""From a record's residuals to its state, and the reason for it."""

from enum import Enum, IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .drift import is_other_burst, reciprocal_share, rough_residual
from .repeatability import Repeatability
from .residuals import Match
from .settings import Limits
from .temperature import Gaps, thermal_allowance
from .transducers import Layout


class State(str, Enum):
    """From the least need of attention to the most."""

    HEALTHY = "healthy"
    UNUSABLE = "unusable"
    CHANGED = "changed"
    DAMAGED = "damaged"

    def __str__(self) -> str:
        return self.value

    @property
    def rank(self) -> int:
        return list(State).index(self)

    @property
    def damaged(self) -> bool | None:
        return {State.HEALTHY: False, State.DAMAGED: True}.get(self)


class Reason(IntEnum):
    REPEATS = 0
    SLIGHT = 1  # drift could explain it
    TEMPERATURE = 2
    TRANSDUCER = 3
    GAIN = 4  # some path is weaker or stronger, and no more
    SCATTERER = 5
    LARGE = 6
    UNLIKE = 7
    OTHER_BURST = 8
    FEW_PATHS = 9
    NOISE = 10  # no change shows, but it could hide one

    @property
    def state(self) -> State:
        if self is Reason.REPEATS:
            return State.HEALTHY
        if self in (Reason.SCATTERER, Reason.LARGE, Reason.UNLIKE):
            return State.DAMAGED
        return (
            State.UNUSABLE if self in (Reason.OTHER_BURST, Reason.FEW_PATHS, Reason.NOISE) else State.CHANGED
        )


class Verdicts(NamedTuple):
    reasons: NDArray[np.intp]  # (records,): each a Reason
    match: Match
    thresholds: NDArray  # (records, paths): the share above which a path has changed
    thermal: NDArray  # (records, paths): the share that temperature could leave, where any path has changed
    log_gains: NDArray  # (records, paths)
    regained: NDArray[np.bool_]  # (records, paths): whose gain has changed
    weak: NDArray[np.bool_]  # (records, discs)
    confined: NDArray[np.bool_]  # (records, discs): only this one's paths have changed
    lacks_temperature: NDArray[np.bool_]  # (records,): its own is unknown, or its baselines'

    @property
    def states(self) -> list[State]:
        return [Reason(reason).state for reason in self.reasons.tolist()]

    def are(self, state: State) -> NDArray[np.bool_]:
        return np.array([reason.state is state for reason in Reason])[self.reasons]

    def worst(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The share and the threshold of the path that is furthest above its own. NaN with no usable path."""
        share, rows = self.match.share, np.arange(len(self.reasons))
        paths = np.where(self.match.usable, share / self.thresholds, -1).argmax(1)
        unknown = np.where(self.match.usable.any(1), 0, np.nan)
        return share[rows, paths] + unknown, self.thresholds[rows, paths] + unknown


def decide(
    match: Match, gaps: Gaps, sound_paths: int, layout: Layout, repeats: Repeatability, limits: Limits
) -> Verdicts:
    """`sound_paths` is how many of the model's can be used."""
    usable = match.usable
    thresholds = repeats.thresholds(match, limits)
    changed = usable & (match.share > thresholds)
    log_gains = layout.log_gains(match)
    regained = np.abs(log_gains) > repeats.gain
    least_paths = limits.least_paths * sound_paths - 1e-9
    is_sparse = usable.sum(1) < least_paths
    is_noisy = (usable & (repeats.dulling(match, limits) < limits.dulling)).sum(1) < least_paths
    lacks_temperature = np.isnan(gaps.near)
    if not (changed.any() or regained.any()):
        no_discs = np.zeros((len(usable), len(layout.discs)), bool)
        reasons = np.where(is_sparse, Reason.FEW_PATHS, np.where(is_noisy, Reason.NOISE, Reason.REPEATS))
        return Verdicts(
            reasons,
            match,
            thresholds,
            np.zeros_like(thresholds),
            log_gains,
            regained,
            no_discs,
            no_discs,
            lacks_temperature,
        )

    pairs = layout.pairs(usable)
    one_pair = pairs < 2
    thermal = thermal_allowance(match, gaps, pairs, limits)
    is_thermal = changed.any(1) & (match.share <= thresholds + thermal).all(1)
    weak, confined = layout.suspects(match, log_gains, thresholds, repeats.gain, limits)
    confined &= weak | ~is_thermal[:, None]
    # No temperature stretches this far: on one pair, it has fitted an echo that outgrew the baseline.
    is_overfitted = one_pair & (np.abs(match.stretch) > limits.overfitted_stretch)
    share = np.where(is_overfitted[:, None], np.maximum(match.plain.share, match.share), match.share)
    # A disc excuses its own paths, and on the others the stretch that it pulled them to.
    share = np.where(confined.any(1, keepdims=True), match.own_share, share) * ~(confined @ layout.touches)
    margin = limits.noise_margin * thresholds + thermal
    rough = rough_residual(match)
    is_large = (usable & (share > limits.drift + margin)).any(1)
    echo, rough_echo = (
        reciprocal_share(part, match, layout.reverse) for part in (match.residual * match.window, rough)
    )
    limit = limits.short_drift + margin
    has_echo = (
        usable
        & (np.minimum(echo, share) > limit)
        & (rough_echo > np.minimum(np.sqrt(echo * limit) / 2, limit))
    )

    # The first that holds is the reason.
    tests = {
        Reason.OTHER_BURST: is_other_burst(match, one_pair, limits) & ~is_overfitted,
        Reason.UNLIKE: is_large & ((match.share > limits.unlike) | ~usable).all(1),
        Reason.LARGE: is_large,
        Reason.SCATTERER: has_echo.any(1) & (changed.sum(1) > 1),
        Reason.FEW_PATHS: is_sparse,
        Reason.TRANSDUCER: confined.any(1),
        Reason.TEMPERATURE: is_thermal | (changed & (thermal > limits.short_drift)).any(1),
        Reason.SLIGHT: changed.any(1),
        Reason.GAIN: regained.any(1),
        Reason.NOISE: is_noisy,
        Reason.REPEATS: np.ones(len(usable), bool),
    }
    reasons = np.array(list(tests))[np.argmax(list(tests.values()), 0)]
    return Verdicts(
        reasons, match, thresholds, thermal, log_gains, regained, weak, confined, lacks_temperature
    )
