import numpy as np
import openpyxl
import pytest

import lwot
from lwot.waves import dispersion
from lwot.waves.dispersion import first_cutoff
from lwot.waves.laminate import Laminate
from tests.helpers import aluminium, small_panel


@pytest.mark.parametrize("name", ["S0", "A0", "S1", "A1"])
@pytest.mark.parametrize(("kind", "tolerance"), [("phase", 1e-3), ("group", 5e-3)])
def test_against_vallens_table(shared, name, kind, tolerance):
    rows = list(openpyxl.load_workbook(shared / "measured/alum1mm.xlsx").active.iter_rows(values_only=True))
    column = rows[7].index(f"{kind.title()} {name}")
    megahertz, speeds = np.array([row[column : column + 2] for row in rows[9:] if row[column]]).T
    modes = dispersion(aluminium(1, 6420, 3040), 1e6 * megahertz)
    # The table lists the backward part of S1 under the same name.
    found = [getattr(modes[own], kind) for own in (name, f"{name}b") if own in modes]
    error = np.nanmin(np.abs(np.divide(found, 1e3 * speeds) - 1), 0).max()
    print(f"{name} {kind}: {error:.5%}")
    assert error < tolerance


@pytest.mark.parametrize("name", ["S0", "A0", "S1", "A1", "A2"])
def test_modes_solve_rayleigh_lamb(name):
    omega = 2 * np.pi * np.array([4.9e6, 7e6])
    k = omega / dispersion(aluminium(1, 6000, 3100), omega / 2 / np.pi)[name].phase
    p, q = (np.sqrt((omega / speed) ** 2 - k**2 + 0j) for speed in (6000, 3100))
    ratio = (
        np.tan(q * 5e-4)
        / np.tan(p * 5e-4)
        * (-((q**2 - k**2) ** 2) / (4 * k**2 * p * q)) ** (1 if "S" in name else -1)
    )
    np.testing.assert_allclose(ratio, 1, atol=1e-3)


def test_a_mode_below_its_cutoff_is_absent():
    plate = aluminium(1, 6000, 3100)
    assert "A1" not in dispersion(plate, 1e6)
    np.testing.assert_allclose(dispersion(plate, [1e6, 2e6])["A1"].phase, [np.nan, 8711], atol=1)
    assert first_cutoff(Laminate.of(plate)) == pytest.approx(3100 / 2e-3, rel=1e-3)
    np.testing.assert_allclose(dispersion(plate, [1e4, 5e6])["SH0"].group, 3100, rtol=1e-5)


@pytest.mark.parametrize("direction", [0, 30, 90])
def test_long_waves_follow_laminate_theory(direction):
    panel = small_panel(layup="[0_2/30]s")
    laminate, modes = Laminate.of(panel), dispersion(panel, 100.0, direction)
    stiffness, mass = laminate.shell_stiffness(direction), laminate.inertias[0]
    in_plane = 1e3 * np.sqrt(np.linalg.eigvalsh(stiffness[[0, 2]][:, [0, 2]]) / mass)
    np.testing.assert_allclose([modes["SH0"].phase[0], modes["S0"].phase[0]], in_plane, rtol=1e-4)
    bending = 1e3 * (stiffness[3, 3] / mass) ** 0.25 * (2e-4 * np.pi) ** 0.5
    assert modes["A0"].phase[0] == pytest.approx(bending, rel=5e-3)


def test_along_the_fibres():
    stiffness = 150e9 / (1 - 0.33**2 * 9 / 150)
    modes = dispersion(small_panel(layup="[25]8"), 1e3, 25)
    assert modes["S0"].phase[0] == pytest.approx((stiffness / 1594) ** 0.5, rel=1e-4)


@pytest.mark.parametrize("layup", ["[0/45]s", "[0_3/60_2]"])
def test_energy_runs_normal_to_the_slowness_curve(layup):
    before, here, after = (dispersion(small_panel(layup=layup), 2e5, 20 + turn) for turn in (-0.1, 0, 0.1))
    for name, (phase, _, skew) in here.items():
        slope = (after[name].phase - before[name].phase) / np.radians(0.2)
        np.testing.assert_allclose(skew, np.degrees(np.arctan(slope / phase)), atol=0.02)


@pytest.mark.parametrize("frequencies", [[], 0, -1e5, np.nan, 1e12])
def test_bad_frequencies(frequencies):
    with pytest.raises(lwot.InputError, match="frequencies from"):
        dispersion(small_panel(), frequencies)
