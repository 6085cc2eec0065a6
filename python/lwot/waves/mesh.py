"""A rectangle of equal elements, fine enough for the burst, and the discs that lie on it."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre
from numpy.typing import NDArray

from lwot_ext.shell import ORDER, lobatto

from ..errors import InputError
from .dispersion import FIRST_MODES, MOST_MHZ_MM, dispersion, first_cutoff, shell_frequencies
from .laminate import Laminate
from .panel import Panel

MOST_ELEMENTS = 2**21
MOST_SHELL_ERROR = 0.10  # in the frequency of a mode, at its true wavelength
ELEMENTS_PER_WAVELENGTH = 0.9  # at the half-amplitude top of the burst's spectrum
SPONGE_WAVELENGTHS = 2.0
DISC_EDGE_MM = 1.0  # a disc fades as (1 + tanh((radius - r) / this)) / 2
_EDGES_OUT = 3.5  # where the fade is cut off

_POINTS, _WEIGHTS, _ = lobatto()


class Discs(NamedTuple):
    """Each covers a block of elements."""

    firsts: NDArray[np.int64]  # (discs, 2): the block's first row and column of elements
    areas: NDArray[np.float64]  # (discs, down, across, 6, 6): the part of the disc that each point stands for


@dataclass(frozen=True)
class Mesh:
    """Counts of elements, as (down, across), so that coupons of any size can share them."""

    inside: tuple[int, int]
    sponges: tuple[tuple[int, int], tuple[int, int]]  # beyond absorbing edges: (bottom, top), (left, right)

    @classmethod
    def choose(cls, panel: Panel) -> "Mesh":
        """Also refuses a burst at which shell theory does not hold."""
        shortest, longest = _wavelengths(panel)
        smallest_disc = min(part.diameter_mm for part in (panel.transducers, panel.damage) if part)
        natural = np.minimum(shortest / ELEMENTS_PER_WAVELENGTH, 1.25 * smallest_disc + 2 * DISC_EDGE_MM)
        extent = np.array([panel.width_mm, panel.length_mm])
        inside = np.ceil(extent / (panel.element_mm or natural) - 1e-9).astype(int)
        edges = np.array([[panel.edges.bottom, panel.edges.top], [panel.edges.left, panel.edges.right]])
        sponges = (edges == "absorbing") * np.ceil(SPONGE_WAVELENGTHS * longest * inside / extent)[:, None]
        mesh = cls(tuple(inside.tolist()), tuple(map(tuple, sponges.astype(int).tolist())))  # type: ignore[arg-type]
        if math.prod(mesh.elements) > MOST_ELEMENTS:
            raise InputError(
                f"the mesh needs {math.prod(mesh.elements):,} elements, and {MOST_ELEMENTS:,} is the most"
            )
        return mesh

    @property
    def elements(self) -> tuple[int, int]:
        return self.inside[0] + sum(self.sponges[0]), self.inside[1] + sum(self.sponges[1])

    @property
    def nodes(self) -> tuple[int, int]:
        return ORDER * self.elements[0] + 1, ORDER * self.elements[1] + 1

    def sizes(self, panel: Panel) -> NDArray:
        """An element's width and length."""
        return np.array([panel.width_mm, panel.length_mm]) / self.inside

    def point_areas(self, panel: Panel) -> NDArray:
        return np.outer(_WEIGHTS, _WEIGHTS) * self.sizes(panel).prod() / 4

    def coordinates(self, panel: Panel) -> list[NDArray]:
        """The y of each row of nodes, and the x of each column."""
        return [
            size * (np.append(np.add.outer(np.arange(count), (_POINTS[:-1] + 1) / 2), count) - before)
            for size, count, (before, _) in zip(self.sizes(panel), self.elements, self.sponges, strict=True)
        ]

    def block(self, panel: Panel, diameter: float) -> tuple[int, int]:
        """The elements, down and across, that hold a disc wherever it lies."""
        down, across = np.minimum(np.ceil(2 * _reach(diameter) / self.sizes(panel)) + 1, self.elements)
        return int(down), int(across)

    def discs(self, panel: Panel, centres: NDArray, diameter: float, block: tuple[int, int]) -> Discs:
        """Integrates each point's polynomial over each disc (x, y), so a disc may be smaller than an
        element."""
        sizes, before = self.sizes(panel), np.array(self.sponges)[:, 0]
        centres = np.asarray(centres)[:, ::-1] + before * sizes
        firsts = np.round(centres / sizes - np.divide(block, 2)).astype(np.int64)
        firsts = np.clip(firsts, 0, np.subtract(self.elements, block))
        gauss, weights = legendre.leggauss(int(np.clip(1.2 * sizes.max() / DISC_EDGE_MM, 8, 64)))
        integrate = (
            weights[:, None]
            * legendre.legvander(gauss, ORDER)
            @ np.linalg.inv(legendre.legvander(_POINTS, ORDER))
        )
        y, x = (
            sizes[axis]
            * (firsts[:, axis, None, None] + np.add.outer(np.arange(block[axis]), (gauss + 1) / 2))
            - centres[:, axis, None, None]
            for axis in range(2)
        )
        distance = np.sqrt(y[:, :, None, :, None] ** 2 + x[:, None, :, None, :] ** 2)
        cover = (0.5 + 0.5 * np.tanh((diameter / 2 - distance) / DISC_EDGE_MM) / math.tanh(_EDGES_OUT)).clip(
            0, 1
        )
        return Discs(firsts, integrate.T @ cover @ integrate * sizes.prod() / 4)


def _reach(diameter: float) -> float:
    return diameter / 2 + _EDGES_OUT * DISC_EDGE_MM


def _wavelengths(panel: Panel) -> tuple[NDArray, float]:
    """The shortest along y and along x, and the longest in any direction."""
    laminate, signal = Laminate.of(panel), panel.signal
    cutoff = min(first_cutoff(laminate), 1e6 * MOST_MHZ_MM / laminate.thickness)
    refusal = f"shell theory does not hold for signal.frequency_khz = {signal.frequency_khz:g}"
    if 1e6 * signal.top_mhz > cutoff:
        raise InputError(
            f"{refusal}: the burst reaches {1e3 * signal.top_mhz:.0f} kHz, and higher modes travel in this "
            f"{laminate.thickness:g} mm panel from {cutoff / 1e3:.0f} kHz. "
            f"Use at most {int(cutoff / 1e3 * signal.frequency_mhz / signal.top_mhz)} kHz"
        )
    frequencies = 1e6 * signal.frequency_mhz * np.array([1, 1 + 1 / signal.cycles])
    shortest, longest = np.full(2, np.inf), 0.0
    for direction in (0, 45, 90, 135):
        modes = dispersion(laminate, frequencies, direction, resolution=24)
        lengths = np.sort([1e3 * modes[name].phase / frequencies for name in FIRST_MODES], 0)
        in_shell = np.diagonal(shell_frequencies(laminate, 2 * np.pi / lengths[:, 0], direction))
        if (error := np.abs(in_shell / frequencies[0] - 1).max()) > MOST_SHELL_ERROR:
            raise InputError(
                f"{refusal}: at {direction}°, a mode's speed is {error:.0%} from that of three-dimensional "
                f"elasticity, and {MOST_SHELL_ERROR:.0%} is allowed. Use a lower frequency"
            )
        cosines = np.abs([math.sin(math.radians(direction)), math.cos(math.radians(direction))])
        shortest = np.minimum(shortest, lengths[0, 1] / np.maximum(cosines, 1e-9))
        longest = max(longest, lengths[2, 0])
    return shortest, longest
