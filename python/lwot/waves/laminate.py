"""A laminate's elastic constants, in three dimensions and as a shell.

Throughout lwot.waves, lengths are in mm, times in µs and masses in mg, which puts moduli in GPa.
"""

import itertools
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .panel import Panel, Ply

# Mindlin's, which makes the shell's first cut-off that of a homogeneous plate.
SHEAR_FACTOR = np.pi**2 / 12

XX, YY, ZZ, YZ, XZ, XY = range(6)


@dataclass(frozen=True)
class Laminate:
    ply: Ply
    angles: tuple[float, ...]  # degrees, from the top face down

    @classmethod
    def of(cls, panel: Panel) -> "Laminate":
        return cls(panel.material, panel.angles)

    @property
    def thickness(self) -> float:
        return len(self.angles) * self.ply.thickness_mm

    @property
    def density(self) -> float:
        return self.ply.density_kg_m3 / 1e3

    @property
    def inertias(self) -> NDArray:
        """Of a unit area, for each of the shell's five fields."""
        return self.density * np.array([self.thickness] * 3 + [self.thickness**3 / 12] * 2)

    @property
    def is_symmetric(self) -> bool:
        return np.array_equal(np.mod(self.angles, 180), np.mod(self.angles[::-1], 180))

    def layers(self, direction: float = 0) -> tuple[NDArray, NDArray]:
        """From the bottom up, like neighbours joined: the layers' boundaries, and their 6 by 6 stiffnesses
        in axes whose x lies `direction` degrees from the panel's."""
        runs = [(angle, len(list(run))) for angle, run in itertools.groupby(np.mod(self.angles[::-1], 180))]
        angles, counts = np.transpose(runs)
        bounds = np.concatenate([[0], counts.cumsum()]) * self.ply.thickness_mm - self.thickness / 2
        to_ply = _strain_rotation(np.radians(angles - direction))
        return bounds, to_ply.swapaxes(1, 2) @ _ply_stiffness(self.ply) @ to_ply

    def shell_stiffness(self, direction: float = 0) -> NDArray:
        """8 by 8, on the strains of csrc/wave/wave.h."""
        bounds, solid = self.layers(direction)
        plane_stress = solid - solid[:, :, ZZ, None] * solid[:, None, ZZ] / solid[:, ZZ, ZZ, None, None]
        in_plane = plane_stress[:, [XX, YY, XY]][..., [XX, YY, XY]]
        a, b, d = (np.tensordot(np.diff(bounds**power) / power, in_plane, 1) for power in (1, 2, 3))
        b *= not self.is_symmetric  # exactly zero, for which the kernel is faster
        stiffness = np.zeros((8, 8))
        stiffness[:6, :6] = np.block([[a, b], [b, d]])
        stiffness[6:, 6:] = SHEAR_FACTOR * np.tensordot(np.diff(bounds), solid[:, [XZ, YZ]][..., [XZ, YZ]], 1)
        return stiffness


def _ply_stiffness(ply: Ply) -> NDArray:
    shear_23 = ply.e2_gpa / (2 + 2 * ply.nu23)
    compliance = np.diag(
        1 / np.array([ply.e1_gpa, ply.e2_gpa, ply.e2_gpa, shear_23, ply.g12_gpa, ply.g12_gpa])
    )
    compliance[XX, [YY, ZZ]] = compliance[[YY, ZZ], XX] = -ply.nu12 / ply.e1_gpa
    compliance[YY, ZZ] = compliance[ZZ, YY] = -ply.nu23 / ply.e2_gpa
    return np.linalg.inv(compliance)


def _strain_rotation(angles: NDArray) -> NDArray:
    """Takes engineering strains into axes turned by each angle about z."""
    c, s, zero = np.cos(angles), np.sin(angles), np.zeros_like(angles)
    rows = [
        [c * c, s * s, zero, zero, zero, c * s],
        [s * s, c * c, zero, zero, zero, -c * s],
        [zero, zero, zero + 1, zero, zero, zero],
        [zero, zero, zero, c, -s, zero],
        [zero, zero, zero, s, c, zero],
        [-2 * c * s, 2 * c * s, zero, zero, zero, c * c - s * s],
    ]
    return np.moveaxis(np.array(rows), -1, 0)
