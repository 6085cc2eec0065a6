"""What a panel file says, checked once. docs/simulation.md describes each key."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from .layup import MOST_PLIES, parse_layup

MOST_TRANSDUCERS = 256
REFERENCE_CELSIUS = 20.0

Self = TypeVar("Self", bound="Table")


def _within(low: float, high: float, **options: Any) -> Any:
    """Ranges are wide enough for any panel, and narrow enough to catch a wrong unit."""
    return Field(ge=low, le=high, **options)


def _as_range(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else (value, value)


_Word = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
Edge = Annotated[Literal["free", "clamped", "absorbing"], _Word]
Face = Annotated[Literal["top", "bottom"], _Word]
Severity = Annotated[float, _within(0, 1)]
Celsius = Annotated[float, _within(-100, 200)]
Range = BeforeValidator(_as_range)


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _in_any_case(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        lowered = {str(key).lower().replace("-", "_"): value for key, value in given.items()}
        if len(lowered) < len(given):
            raise ValueError(f"some keys differ only in case: {', '.join(given)}")
        for key, value in lowered.items():
            if isinstance(value, bool):
                raise ValueError(f"{key} cannot be {str(value).lower()}")
        return cls._spelt_out(lowered)

    @classmethod
    def _spelt_out(cls, given: dict[str, Any]) -> dict[str, Any]:
        return given

    def value(self, key: str) -> Any:
        """`key` is dotted, such as "ply.e1_gpa"."""
        name, _, rest = key.partition(".")
        return getattr(self, name).value(rest) if rest else getattr(self, name)

    def varied(self: Self, values: Mapping[str, Any]) -> Self:
        """A copy with other values for some dotted keys, which are not checked."""
        copy = self
        for key, value in values.items():
            name, _, rest = key.partition(".")
            copy = copy.model_copy(
                update={name: getattr(copy, name).varied({rest: value}) if rest else value}
            )
        return copy


class Ply(Table):
    """Transversely isotropic, with its fibres along 1."""

    thickness_mm: float = _within(0.005, 20)
    e1_gpa: float = _within(0.5, 1500)
    e2_gpa: float = _within(0.5, 1500)
    g12_gpa: float = _within(0.2, 600)
    nu12: float = _within(0, 0.6)
    nu23: float = _within(0, 0.9)
    density_kg_m3: float = _within(100, 25000)

    @model_validator(mode="after")
    def _is_stable(self) -> "Ply":
        if 2 * self.nu12**2 * self.e2_gpa / self.e1_gpa >= 1 - self.nu23:
            raise ValueError("nu12 and nu23 are too large for any material with this e1_gpa and e2_gpa")
        return self


class Sheet(Table):
    """Isotropic. The file may give bulk speeds in place of e_gpa and nu."""

    thickness_mm: float = _within(0.05, 100)
    density_kg_m3: float = _within(100, 25000)
    e_gpa: float = _within(0.5, 1500)
    nu: float = _within(0, 0.49)

    @classmethod
    def _spelt_out(cls, given: dict[str, Any]) -> dict[str, Any]:
        if not {"longitudinal_m_s", "shear_m_s"} & set(given):
            return given
        fast, slow = given.pop("longitudinal_m_s", None), given.pop("shear_m_s", None)
        density = given.get("density_kg_m3")
        if {"e_gpa", "nu"} & set(given) or not all(isinstance(v, int | float) for v in (fast, slow, density)):
            raise ValueError("give density_kg_m3 with either e_gpa and nu, or longitudinal_m_s and shear_m_s")
        if not 300 <= slow <= fast / math.sqrt(2) <= 15000:
            raise ValueError(
                f"longitudinal_m_s = {fast:g} and shear_m_s = {slow:g} are not the speeds of a solid, in m/s"
            )
        nu = (fast**2 - 2 * slow**2) / (2 * (fast**2 - slow**2))
        return given | {"nu": nu, "e_gpa": 2 * (1 + nu) * density * slow**2 / 1e9}

    def as_ply(self) -> Ply:
        return Ply.model_construct(
            thickness_mm=self.thickness_mm,
            e1_gpa=self.e_gpa,
            e2_gpa=self.e_gpa,
            g12_gpa=self.e_gpa / (2 + 2 * self.nu),
            nu12=self.nu,
            nu23=self.nu,
            density_kg_m3=self.density_kg_m3,
        )


class Edges(Table):
    left: Edge = "free"  # x = 0
    right: Edge = "free"
    bottom: Edge = "free"  # y = 0
    top: Edge = "free"


class Transducers(Table):
    diameter_mm: float = _within(0.5, 200)
    positions_mm: tuple[tuple[float, float], ...] = Field(min_length=2, max_length=MOST_TRANSDUCERS)
    faces: tuple[Face, ...] | None = None
    couplings: tuple[Annotated[float, _within(-100, 100)], ...] | None = None
    paths: tuple[tuple[int, int], ...] | None = Field(default=None, min_length=1)  # from 1

    @model_validator(mode="after")
    def _agree_in_number(self) -> "Transducers":
        count = len(self.positions_mm)
        for name, values in (("faces", self.faces), ("couplings", self.couplings)):
            if values is not None and len(values) != count:
                raise ValueError(f"expected {count} {name}, one for each of positions_mm, got {len(values)}")
        for path in self.paths or ():
            if min(path) < 1 or max(path) > count:
                raise ValueError(f"paths has {list(path)}, but the transducers count from 1 to {count}")
        if self.paths and len(set(self.paths)) < len(self.paths):
            raise ValueError("paths lists a path more than once")
        return self

    def path_indices(self) -> np.ndarray:
        """(paths, 2), from 0. By default, each transducer to each other."""
        if self.paths:
            return np.array(self.paths) - 1
        return np.argwhere(~np.eye(len(self.positions_mm), dtype=bool))


class Signal(Table):
    frequency_khz: float = _within(1, 9000)
    cycles: float = _within(1, 100)
    sampling_rate_mhz: float = _within(0.005, 5000)
    samples: int = _within(2, 10**7)
    snr_db: float | None = _within(-20, 200, default=None)
    delay_us: float = _within(-1e4, 1e4, default=0.0)
    phase_deg: float = _within(-360, 360, default=0.0)

    @property
    def frequency_mhz(self) -> float:
        return self.frequency_khz / 1e3

    @property
    def top_mhz(self) -> float:
        """Where the main lobe of the burst's spectrum ends."""
        return self.frequency_mhz * (1 + 2 / self.cycles)

    @property
    def burst_us(self) -> float:
        return self.cycles / self.frequency_mhz

    def times(self) -> np.ndarray:
        """Of the samples, in µs after the burst starts."""
        return np.arange(self.samples) / self.sampling_rate_mhz - self.delay_us

    def burst(self, times: np.ndarray) -> np.ndarray:
        window = np.sin(np.pi * times / self.burst_us) ** 2 * ((times > 0) & (times < self.burst_us))
        return window * np.sin(2 * np.pi * self.frequency_mhz * times + math.radians(self.phase_deg))

    @model_validator(mode="after")
    def _holds_the_burst(self) -> "Signal":
        if self.sampling_rate_mhz < 2 * self.top_mhz:
            raise ValueError(
                f"sampling_rate_mhz = {self.sampling_rate_mhz:g} is too low for frequency_khz = "
                f"{self.frequency_khz:g}: it must be at least {2 * self.top_mhz:.3g} MHz"
            )
        if (last := self.samples / self.sampling_rate_mhz - self.delay_us) < self.burst_us:
            raise ValueError(
                f"{self.samples} samples at sampling_rate_mhz = {self.sampling_rate_mhz:g} end after "
                f"{last:.3g} µs, before the burst at frequency_khz = {self.frequency_khz:g} does"
            )
        return self


class Damage(Table):
    kind: Annotated[Literal["stiffness", "mass"], _Word] = "stiffness"
    diameter_mm: float = _within(0.5, 500)
    mass_g: float | None = _within(1e-4, 1000, default=None)
    x_mm: Annotated[tuple[float, float], Range] | None = None
    y_mm: Annotated[tuple[float, float], Range] | None = None
    severity: Annotated[tuple[Severity, Severity], Range] | None = None
    cases: tuple[tuple[float, float, Severity], ...] | None = Field(default=None, min_length=1)

    @model_validator(mode="after")
    def _is_placed(self) -> "Damage":
        if self.mass_g and self.kind != "mass":
            raise ValueError('mass_g needs kind = "mass"')
        for column, name in enumerate(("x_mm", "y_mm", "severity")):
            if (span := getattr(self, name)) is None:
                if not self.cases:
                    raise ValueError(f"{name} is missing: give x_mm, y_mm and severity, or a list of cases")
            elif span[0] > span[1]:
                raise ValueError(f"expected {name} to be [lowest, highest], got {list(span)}")
            elif outside := [case for case in self.cases or () if not span[0] <= case[column] <= span[1]]:
                raise ValueError(f"cases has {list(outside[0])}, outside {name} = {list(span)}")
        return self

    def ranges(self) -> np.ndarray:
        """(3, 2): of x and y in mm, and of the severity."""
        listed = np.transpose(self.cases or np.zeros((1, 3)))
        spans = self.x_mm, self.y_mm, self.severity
        return np.array([span or (own.min(), own.max()) for span, own in zip(spans, listed, strict=True)])


class Temperature(Table):
    celsius: Annotated[tuple[Celsius, Celsius], Range] = (REFERENCE_CELSIUS, REFERENCE_CELSIUS)
    baseline_celsius: Celsius = REFERENCE_CELSIUS
    # The relative change of a modulus for each kelvin above REFERENCE_CELSIUS.
    fibre_per_k: float = _within(-0.005, 0.005, default=-1e-4)
    matrix_per_k: float = _within(-0.005, 0.005, default=-2e-3)
    sheet_per_k: float = _within(-0.005, 0.005, default=-4e-4)


class Scatter(Table):
    """Standard deviations between coupons."""

    coupons: int | None = _within(1, 10**6, default=None)
    length_mm: float = Field(default=0.0, ge=0)
    width_mm: float = Field(default=0.0, ge=0)
    radius_mm: float = Field(default=0.0, ge=0)
    positions_mm: float = _within(0, 20, default=0.0)
    couplings: float = _within(0, 0.3, default=0.0)
    damping_s: float = Field(default=0.0, ge=0)
    thickness_mm: float = Field(default=0.0, ge=0)
    e1_gpa: float = Field(default=0.0, ge=0)
    e2_gpa: float = Field(default=0.0, ge=0)
    g12_gpa: float = Field(default=0.0, ge=0)
    e_gpa: float = Field(default=0.0, ge=0)
    density_kg_m3: float = Field(default=0.0, ge=0)

    def spreads(self) -> dict[str, float]:
        return {name: spread for name, spread in self if spread and name != "coupons"}


class Panel(Table):
    """A rectangular panel, its transducers and their burst, and how its records vary."""

    length_mm: float = _within(20, 20000)
    width_mm: float = _within(10, 20000)
    radius_mm: float | None = _within(10, 1e7, default=None)
    layup: str | None = Field(default=None, max_length=20 * MOST_PLIES)
    damping_s: float = _within(0, 1e-6, default=0.0)
    element_mm: float | None = _within(0.1, 1000, default=None)
    edges: Edges = Edges()
    ply: Ply | None = None
    sheet: Sheet | None = None
    transducers: Transducers
    signal: Signal
    damage: Damage | None = None
    temperature: Temperature | None = None
    scatter: Scatter = Scatter()

    @classmethod
    def _spelt_out(cls, given: dict[str, Any]) -> dict[str, Any]:
        if isinstance(given.get("edges"), str):
            given["edges"] = dict.fromkeys(Edges.model_fields, given["edges"])
        if isinstance(given.get("layup"), list | tuple):
            given["layup"] = "/".join(map(str, given["layup"]))
        return given

    @field_validator("layup")
    @classmethod
    def _can_be_read(cls, layup: str | None) -> str | None:
        if layup is not None:
            parse_layup(layup)
        return layup

    @property
    def material(self) -> Ply:
        return self.sheet.as_ply() if self.sheet else self.value("ply")

    @property
    def angles(self) -> tuple[float, ...]:
        return parse_layup(self.layup or "0")

    def key_of(self, constant: str) -> str | None:
        """The dotted key of a constant such as "e1_gpa", if this panel has it."""
        for prefix, table in (("", self), ("ply.", self.ply), ("sheet.", self.sheet)):
            if getattr(table, constant, None):
                return prefix + constant
        return None

    def at(self, celsius: float) -> "Panel":
        """With its moduli at this temperature."""
        law, warming = self.temperature or Temperature(), celsius - REFERENCE_CELSIUS
        rates = {"e1_gpa": law.fibre_per_k, "e_gpa": law.sheet_per_k}
        rates |= dict.fromkeys(("e2_gpa", "g12_gpa"), law.matrix_per_k)
        keys = {key: rate for name, rate in rates.items() if (key := self.key_of(name))}
        return self.varied({key: self.value(key) * (1 + rate * warming) for key, rate in keys.items()})

    @model_validator(mode="after")
    def _fits_together(self) -> "Panel":
        if (self.sheet is None) == (self.ply is None) or (self.ply is None) != (self.layup is None):
            raise ValueError("expected either a layup with a [ply] table, or a [sheet] table alone")
        thickness = len(self.angles) * self.material.thickness_mm
        if self.radius_mm and self.radius_mm < (least := max(10 * thickness, self.width_mm / (2 * math.pi))):
            raise ValueError(
                f"radius_mm = {self.radius_mm:g} is too small for this shell: at least {least:.0f} mm"
            )
        size, radius = np.array([self.length_mm, self.width_mm]), self.transducers.diameter_mm / 2
        panel = f"the {size[0]:g} by {size[1]:g} mm panel"
        for number, position in enumerate(np.array(self.transducers.positions_mm), 1):
            if (position < radius).any() or (position > size - radius).any():
                raise ValueError(
                    f"transducers.positions_mm puts transducer {number}, a disc of {2 * radius:g} mm at "
                    f"{position.tolist()} mm, off {panel}"
                )
        if self.damage:
            for name, (low, high), side in zip(("x_mm", "y_mm"), self.damage.ranges(), size, strict=False):
                if low < 0 or high > side or 0 < high < side / 500:
                    key = name if getattr(self.damage, name) else "cases"
                    raise ValueError(f"damage.{key} spans {low:g} to {high:g} mm: expected mm on {panel}")
        for name, spread in self.scatter.spreads().items():
            if name not in Transducers.model_fields:
                if not (own := self.key_of(name)):
                    raise ValueError(f"scatter.{name} is given, but the panel has no {name}")
                if spread > 0.3 * self.value(own):
                    raise ValueError(
                        f"scatter.{name} = {spread:g} is over 30% of {own} = {self.value(own):g}"
                    )
        return self
