"""A detector as settings and arrays, and back from those of any version of the model's file."""

import dataclasses

import numpy as np

from ...array_file import Arrays, Settings, prefixed, under
from .detector import Detector
from .envelopes import Band, Waves
from .groups import Groups
from .holding_out import calibrated, uncalibrated
from .pool import Action, Baseline, Change, Origin, Pool, id_of
from .repeatability import Basis, Repeatability
from .settings import Limits


def contents_of(detector: Detector) -> tuple[Settings, Arrays]:
    settings = {
        "band": dataclasses.asdict(detector.band),
        "limits": dataclasses.asdict(detector.limits),
        "repeats": dataclasses.asdict(detector.repeats),
        "coupons": detector.coupons,
        "twin_error": detector.twin_error,
        "baselines": [baseline._asdict() for baseline in detector.pool.baselines],
        "log": [change._asdict() for change in detector.pool.log],
    }
    arrays: Arrays = {}
    for name, waves in (("pool", detector.pool.waves), ("warmed", detector.warmed)):
        if waves:
            arrays |= prefixed(name, waves._replace(envelopes=waves.envelopes.view(np.float32))._asdict())
    return settings, arrays


def detector_from(settings: Settings, arrays: Arrays) -> Detector:
    band = Band(**settings["band"])
    waves, warmed = (_waves(band, under(name, arrays)) for name in ("pool", "warmed"))
    assert waves
    if "limits" not in settings:
        detector = _of_version_2(band, waves, Limits(settings["false_alarms"]), len(arrays["held_out"]))
        return detector.changed(warmed=warmed, twin_error=settings["twin_error"])
    pool = Pool(
        waves,
        tuple(Baseline(**entry | {"origin": Origin(entry["origin"])}) for entry in settings["baselines"]),
        tuple(Change(**entry | {"action": Action(entry["action"])}) for entry in settings["log"]),
    )
    repeats = Repeatability(**settings["repeats"] | {"basis": Basis(settings["repeats"]["basis"])})
    # A rule that has been replaced since the model was saved takes its present limit.
    names = {field.name for field in dataclasses.fields(Limits)}
    limits = Limits(**{name: value for name, value in settings["limits"].items() if name in names})
    return Detector(band, pool, repeats, limits, settings["coupons"], warmed, settings["twin_error"])


def _of_version_2(band: Band, waves: Waves, limits: Limits, healthy_records: int) -> Detector:
    """It kept no names or times, and its threshold was of another statistic, so that is found anew."""
    baselines = tuple(
        Baseline(id_of(envelopes), f"baseline {number}", "NaT", Origin.VERSION_2)
        for number, envelopes in enumerate(waves.envelopes)
    )
    detector = uncalibrated(band, Pool(waves, baselines), limits)
    # At most half of a batch's pool was records marked healthy: the rest were their own baselines.
    are_paired = np.full(waves.records, 2 * healthy_records <= waves.records)
    return calibrated(detector.changed(coupons=Groups(detector).coupons(are_paired)))


def _waves(band: Band, arrays: Arrays) -> Waves | None:
    if not arrays:
        return None
    envelopes = arrays["envelopes"].view(np.complex64)
    window = arrays.get("window", np.broadcast_to(band.window, envelopes.shape))
    return Waves(envelopes, window, arrays["noise"], arrays["faults"], arrays["celsius"])
