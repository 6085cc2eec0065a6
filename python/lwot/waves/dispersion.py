"""Guided modes of a flat laminate, from three-dimensional elasticity through its thickness.

The displacement is (U, V, iW)(z) exp(i(kx - wt)), with a spectral element for each layer. That gives a real
symmetric eigenproblem for w² at each k. Each branch w(k) is then inverted at the frequencies asked for.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.interpolate import CubicHermiteSpline, CubicSpline

from lwot_ext.shell import lobatto

from ..errors import InputError
from .laminate import XX, XY, XZ, YY, YZ, ZZ, Laminate
from .panel import Panel

MOST_MHZ_MM = 25
FIRST_MODES = ("A0", "SH0", "S0")


class Mode(NamedTuple):
    """At each frequency; NaN below the mode's cut-off."""

    phase: NDArray[np.float64]  # m/s
    group: NDArray[np.float64]  # m/s, at which the energy travels
    skew: NDArray[np.float64]  # degrees from the wave vector to the energy's direction


def dispersion(
    panel: Panel | Laminate, frequencies: ArrayLike, direction: float = 0, resolution: int = 240
) -> dict[str, Mode]:
    """The modes A0, S0, SH0, A1, ... at these frequencies in Hz, `direction` degrees from the panel's length.

    Where a branch bends back, as S1 does near its cut-off, the part whose energy runs backwards is "S1b".
    `resolution` is the number of wavenumbers at which each branch is found.
    """
    laminate = panel if isinstance(panel, Laminate) else Laminate.of(panel)
    omega = 2e-6 * np.pi * np.atleast_1d(np.asarray(frequencies, np.float64))
    least, most = (2 * np.pi * product / laminate.thickness for product in (1e-5, MOST_MHZ_MM))
    if not (omega.size and least <= omega.min() and omega.max() <= most and np.isfinite(direction)):
        raise InputError(
            f"expected a finite direction, and frequencies from {least / 2e-6 / np.pi:.3g} to "
            f"{most / 2e-6 / np.pi:.3g} Hz for a thickness of {laminate.thickness:g} mm"
        )
    plate = _Plate(laminate, direction, omega.max())
    k = np.geomspace(min(omega.min() / 40, 1e-2 / laminate.thickness), plate.largest_wavenumber, resolution)
    fine = np.geomspace(k[0], k[-1], 8000)
    modes = {}
    for name, (own, along, across) in plate.branches(k).items():
        curve = CubicHermiteSpline(k, own, along)(fine)
        forwards = np.append(curve[:-1] < np.minimum.accumulate(curve[::-1])[::-1][1:], True)
        parts = {name: np.flatnonzero(forwards)}
        if curve.min() < (1 - 1e-6) * curve[0]:
            parts[f"{name}b"] = np.arange(curve.argmin(), -1, -1)
        for label, part in parts.items():
            found = np.exp(np.interp(np.log(omega), np.log(curve[part]), np.log(fine[part]), np.nan, np.nan))
            if np.isfinite(found).any():
                energy = CubicSpline(k, along + 1j * across)(found)
                modes[label] = Mode(1e3 * omega / found, 1e3 * np.abs(energy), np.angle(energy, deg=True))
    return modes


class Chart(NamedTuple):
    """Frequencies are in Hz, and directions in degrees."""

    frequencies: NDArray
    direction: float
    by_frequency: dict[str, Mode]
    directions: NDArray
    burst: float
    by_direction: dict[str, Mode]  # the first three modes, from `direction` round
    cutoff: float


def dispersion_chart(panel: Panel, highest: float | None, direction: float) -> Chart:
    laminate, burst = Laminate.of(panel), 1e3 * panel.signal.frequency_khz
    cutoff, directions = first_cutoff(laminate), direction + np.linspace(0, 360, 145)
    frequencies = np.linspace(0, max(2.5 * cutoff, 1.5 * burst) if highest is None else highest, 501)[1:]
    by_frequency = dispersion(laminate, frequencies, direction)
    half_turn = [dispersion(laminate, burst, own, resolution=40) for own in directions[:72]]
    turn = half_turn + half_turn + half_turn[:1]
    by_direction = {name: Mode(*np.hstack([modes[name] for modes in turn])) for name in FIRST_MODES}
    return Chart(frequencies, direction, by_frequency, directions, burst, by_direction, cutoff)


def first_cutoff(laminate: Laminate) -> float:
    """In Hz: below it, only A0, S0 and SH0 travel."""
    plate = _Plate(laminate, 0, omega=0)
    return float(np.sqrt(np.linalg.eigvalsh(plate.stiffness[0])[3]) / (2e-6 * np.pi))


def shell_frequencies(laminate: Laminate, wavenumbers: NDArray, direction: float) -> NDArray:
    """In Hz, (wavenumbers, 5), in rising order: what the solver's shell theory gives for a flat plate."""
    strain = np.zeros((len(wavenumbers), 8, 5))
    strain[:, [0, 2, 3, 5, 6], [0, 1, 3, 4, 2]] = wavenumbers[:, None]
    strain[:, [6, 7], [3, 4]] = 1
    strain /= np.sqrt(laminate.inertias)
    squares = np.linalg.eigvalsh(strain.swapaxes(1, 2) @ laminate.shell_stiffness(direction) @ strain)
    return np.sqrt(squares) / (2e-6 * np.pi)


class _Plate:
    """Matrices on (U, V, W) at every node, scaled to a unit mass, fine enough for `omega`."""

    def __init__(self, laminate: Laminate, direction: float, omega: float) -> None:
        bounds, solid = laminate.layers(direction)
        thickness, self.omega, self.is_symmetric = laminate.thickness, omega, laminate.is_symmetric
        # Above that of any mode: a slow shear wave, or at low frequency a bending one.
        shear = omega / np.sqrt(np.linalg.eigvalsh(solid[:, YZ:, YZ:]).min() / laminate.density)
        self.largest_wavenumber = 1.25 * np.sqrt(shear**2 + 3 * shear / thickness)
        orders = 2 + np.ceil(np.diff(bounds) * (0.7 * shear + 2.5 / thickness) - 0.1).astype(int)
        self.nodes = orders.sum() + 1

        values, slopes = np.zeros((2, (orders + 1).sum(), self.nodes))
        weights = []
        for layer, (order, size) in enumerate(zip(orders, np.diff(bounds), strict=True)):
            _, own_weights, own_slopes = lobatto(order)
            first = orders[:layer].sum()
            block = slice(first + layer, first + layer + order + 1), slice(first, first + order + 1)
            values[block], slopes[block] = np.eye(order + 1), own_slopes * 2 / size
            weights += list(own_weights * size / 2)

        # The strain is strains[0] + k_x strains[1] + k_y strains[2], less a factor i on those in the plane.
        strains = np.zeros((3, len(values), 6, 3, self.nodes))
        u, v, w = range(3)
        for term, strain, field, matrix in (
            *((0, *place, slopes) for place in ((ZZ, w), (YZ, v), (XZ, u))),
            *((1, XX, u, values), (1, XY, v, values), (1, XZ, w, -values)),
            *((2, YY, v, values), (2, XY, u, values), (2, YZ, w, -values)),
        ):
            strains[term, :, strain, field] = matrix / np.sqrt(laminate.density * (weights @ values))
        roots = np.linalg.cholesky(np.repeat(solid, orders + 1, 0) * np.reshape(weights, (-1, 1, 1)))
        # Their squares sum to the energy, so a tiny w² is found without cancellation.
        self.strains = (roots.swapaxes(1, 2) @ strains.reshape(3, len(values), 6, -1)).reshape(
            3, -1, 3 * self.nodes
        )
        fixed, moving = self.strains[:2]
        self.stiffness = np.array([fixed.T @ fixed, fixed.T @ moving + moving.T @ fixed, moving.T @ moving])
        self.shear_is_apart = np.abs(solid[:, [XX, ZZ, XZ], [XY, XY, YZ]]).max() < 1e-9 * solid.max()

    def branches(self, k: NDArray) -> dict[str, NDArray]:
        """For each mode that starts below omega, (3, k): w, and its slopes along and across k."""
        found: list[tuple[NDArray, NDArray]] = []
        for basis in self._families():
            stiffness, strains = basis.T @ self.stiffness @ basis, self.strains @ basis
            # A branch that bends back dips somewhat below its cut-off.
            count = (np.linalg.eigvalsh(stiffness[0]) < (1.3 * self.omega) ** 2).sum()
            curves = np.empty((count, 3, len(k)))
            for index, wavenumber in reversed(list(enumerate(k))):
                shapes = np.linalg.eigh(np.tensordot(wavenumber ** np.arange(3), stiffness, 1))[1][:, :count]
                terms = strains @ shapes
                terms[0] += wavenumber * terms[1]
                energies = (terms * terms[0]).sum(1)
                curves[..., index] = (energies / np.sqrt(energies[0])).T
            found += zip(curves, (basis @ shapes).T, strict=True)
        found.sort(key=lambda branch: branch[0][0, 0])
        kinds = ["A", "SH", "S", *(self._kind(shape) for _, shape in found[3:])]
        if self.shear_is_apart:  # in some cross-plies, SH0 is the faster of the two
            kinds[:3] = (self._kind(shape) for _, shape in found[:3])
        named, seen = {}, Counter[str]()
        for kind, (curve, _) in zip(kinds, found, strict=True):
            named[f"{kind}{seen[kind]}"] = curve
            seen[kind] += 1
        return named

    def _mirror(self) -> NDArray:
        return np.kron(np.diag([1, 1, -1]), np.eye(self.nodes)[::-1])

    def _families(self) -> list[NDArray]:
        """Bases of the motions that do not couple. Branches cross only those of another family."""
        sideways = np.kron(np.diag([0, 4, 0]), np.eye(self.nodes))
        labels, basis = np.linalg.eigh(self.is_symmetric * self._mirror() + self.shear_is_apart * sideways)
        return [basis[:, labels.round() == label] for label in np.unique(labels.round())]

    def _kind(self, shape: NDArray) -> str:
        """From its motion at long wavelengths."""
        if np.square(shape.reshape(3, -1)[1]).sum() > 0.5 + 1e-6:
            return "SH"
        return "S" if shape @ self._mirror() @ shape > 0 else "A"
