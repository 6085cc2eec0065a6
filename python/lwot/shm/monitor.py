"""A model of the default recipe. It tells healthy from damaged, and may also locate."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..data import Dataset
from ..errors import InputError
from ..nn import stack
from ..nn.storage import weights_of, with_weights
from .detection.band import Band, Waves
from .detection.detector import Detector
from .labels import LabelScale
from .location.estimator import Estimator, Tuning, new_network
from .location.locator import Design
from .location.scene import Scene, padded
from .model import Model, Predictions
from .provenance import Provenance
from .recipes import Recipe

_BATCH_VALUES = 2**18


class Location(NamedTuple):
    scene: Scene
    estimator: Estimator
    basis: str  # what the intervals were calibrated on
    is_borrowed: bool  # that is not the target


@dataclass
class Monitor(Model):
    recipe: Recipe
    method: str
    detector: Detector
    location: Location | None
    provenance: Provenance
    curves: dict[str, Tensor] = field(default_factory=dict)  # the losses, and the features in a plane

    def __post_init__(self) -> None:
        self.scale = self.location.estimator.network.design.scale if self.location else LabelScale((), (), ())

    def describe(self) -> list[str]:
        detector, made = self.detector, self.provenance
        lines = [
            f"It detects damage against {len(detector.pool.envelopes)} baseline(s), with false alarms in "
            f"{detector.false_alarms:.2%} of healthy records. Its threshold comes from {detector.basis}."
        ]
        if self.location:
            fit = f", whose calibration correlates {made.twin_fit:.3f}" if made.teacher == "twin" else ""
            lines.append(
                f"It estimates {', '.join(self.scale.names)} by the method {self.method}, taught by the "
                f"{made.teacher}{fit}. Its 90% intervals are calibrated on {self.location.basis}."
            )
            if len(made.validation) > 1:
                lines.append(
                    "Held-out MSE: "
                    + ", ".join(f"{name} {mse:.4f}" for name, mse in made.validation.items())
                    + "."
                )
        elif not made.notes:
            lines.append("It does not locate: that needs labelled damage, a source, or a twin.")
        return [*lines, *made.notes]

    def with_baselines(self, healthy: Dataset) -> "Monitor":
        """With these healthy records in its pool too. It refuses any that it would call damaged."""
        alone = healthy.changed(baselines=None, baseline_temperatures=None)
        verdicts = self.predict(alone).damaged or []
        if damaged := [name for name, verdict in zip(alone.record_names(), verdicts, strict=True) if verdict]:
            raise InputError(
                f"{len(damaged)} of those records look damaged, first {damaged[0]}: as baselines they "
                f"would hide it"
            )
        return dataclasses.replace(self, detector=self.detector.with_baselines(alone))

    def check(self, data: Dataset, on_source: bool) -> None:
        if on_source:
            raise InputError("only a model of the paper's recipe judges its source's records")
        self.detector.check_structure(data)

    def batch_size(self, data: Dataset) -> int:
        return max(1, _BATCH_VALUES // self.detector.pool.envelopes[0].size)

    def predict_batch(self, data: Dataset, on_source: bool, maps: bool) -> Predictions:
        found = self.detector.compare(data)
        damaged, thresholds, notes = self.detector.judge(found, data.temperatures)
        estimates = low = high = np.zeros((len(data), 0))
        cells = None
        if self.location:
            scene, estimator, basis, is_borrowed = self.location
            design = estimator.network.design
            estimate = estimator(padded(scene.packed(found), design.pairs, design.count))
            estimates, low, high = map(self.scale.from_unit, estimate[:3])
            if maps and design.cells:
                cells = estimate.maps.reshape(len(data), *design.cells[::-1])
            for own, verdict in zip(notes, damaged, strict=True):
                own += [f"intervals calibrated on {basis}"] * bool(verdict and is_borrowed)
        elif self.provenance.twin_fit is not None:
            for own, verdict in zip(notes, damaged, strict=True):
                own += ["not located, as the twin fits poorly"] * bool(verdict)
        labels = np.where(np.array(damaged, bool)[:, None], estimates, np.nan)
        return Predictions(
            labels,
            self.scale.names,
            list(map("; ".join, notes)),
            estimates,
            damaged,
            found.scores,
            thresholds,
            low,
            high,
            cells,
        )

    def contents(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        detector = self.detector
        settings: dict[str, Any] = {
            name: dataclasses.asdict(own)
            for name, own in (
                ("recipe", self.recipe),
                ("band", detector.band),
                ("provenance", self.provenance),
            )
        }
        settings |= {
            "method": self.method,
            "false_alarms": detector.false_alarms,
            "twin_error": detector.twin_error,
        }
        tensors = {"held_out": torch.from_numpy(detector.held_out)} | _prefixed("curves", self.curves)
        for name, waves in (("pool", detector.pool), ("warmed", detector.warmed)):
            if waves:
                fields = waves._replace(envelopes=waves.envelopes.view(np.float32))._asdict()
                tensors |= _prefixed(name, {key: torch.from_numpy(value) for key, value in fields.items()})
        if self.location:
            scene, estimator, basis, is_borrowed = self.location
            network = estimator.network
            parts = {"scene": scene, "design": network.design, "tuning": estimator.tuning}
            settings["location"] = {name: dataclasses.asdict(own) for name, own in parts.items()}  # type: ignore[call-overload]
            settings["location"] |= {"basis": basis, "is_borrowed": is_borrowed, "adapted": bool(network.psi)}
            tensors |= _prefixed("network", weights_of(network))
        return settings, tensors

    @classmethod
    def rebuilt(cls, settings: dict[str, Any], tensors: dict[str, Tensor], device: torch.device) -> "Monitor":
        recipe, location = Recipe(**settings["recipe"]), None
        pool, warmed = (_waves(_under(name, tensors)) for name in ("pool", "warmed"))
        assert pool
        detector = Detector(
            Band(**settings["band"]),
            pool,
            settings["false_alarms"],
            tensors["held_out"].numpy(),
            warmed,
            settings["twin_error"],
        )
        if own := settings.get("location"):
            design = Design(**own["design"] | {"scale": LabelScale(**own["design"]["scale"])})

            def build() -> Any:
                network = new_network(design, recipe, torch.Generator())
                return stack(
                    [network.adapted(recipe) if own["adapted"] else network]
                    * len(tensors["network.first.weight"])
                )

            estimator = Estimator(
                with_weights(build, _under("network", tensors)).to(device), Tuning(**own["tuning"])
            )
            location = Location(Scene(**own["scene"]), estimator, own["basis"], own["is_borrowed"])
        return cls(
            recipe,
            settings["method"],
            detector,
            location,
            Provenance(**settings["provenance"]),
            _under("curves", tensors),
        )


def _prefixed(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def _under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {
        name.partition(".")[2]: tensor for name, tensor in tensors.items() if name.startswith(f"{prefix}.")
    }


def _waves(tensors: dict[str, Tensor]) -> Waves | None:
    fields: dict[str, Any] = {name: tensor.numpy() for name, tensor in tensors.items()}
    return Waves(**fields | {"envelopes": fields["envelopes"].view(np.complex64)}) if fields else None
