"""How well the detector tells warming from damage with no temperatures, on random simulated panels."""

from collections import defaultdict
from itertools import combinations, islice

import numpy as np

import lwot
from lwot.waves import make_panel, simulate
from lwot.waves.panel import Temperature

from .results import markdown

SEEDS = range(100, 148)  # the detector's limits were set on 0 to 47
CELSIUS = (10, 24, 28, 35, 50)  # the baselines are at 20
JITTERS = (0, 0.04)  # in cycles: the standard deviation of a record's trigger, and again of each path's
LAYUPS = ("[0/90]2s", "[0/45/-45/90]s", "[45/-45]2s", "[0]8", "[0/60/-60]s", "[0/90/0]s", "[0/45/90/-45]2s")
PLY = {"e1_gpa": 140, "e2_gpa": 9, "g12_gpa": 4.7, "nu12": 0.33, "nu23": 0.48, "density_kg_m3": 1594}
SHEET = {"thickness_mm": 2, "longitudinal_m_s": 6300, "shear_m_s": 3100, "density_kg_m3": 2700}


def random_panel(seed, random):
    """With four discs. The layups come in turn, and then aluminium."""
    length = int(random.uniform(160, 420))
    width = int(length * random.uniform(0.6, 0.9))
    khz = int(random.uniform(45, 90))
    places = []
    while len(places) < 4:
        place = random.uniform([18, 18], [length - 18, width - 18])
        if all(np.hypot(*(place - other)) > 0.25 * width + 15 for other in places):
            places.append(place.round().tolist())
    samples = int(random.uniform(26, 50) * 1000 / khz)
    tables = {
        "length_mm": length,
        "width_mm": width,
        "damping_s": float(10 ** random.uniform(-8, -7.1)),
        "transducers": {"diameter_mm": int(random.uniform(8, 20)), "positions_mm": places},
        "signal": {"frequency_khz": khz, "cycles": 5, "sampling_rate_mhz": 1, "samples": samples},
        "damage": {
            "diameter_mm": int(random.uniform(10, 20)),
            "x_mm": [20, length - 20],
            "y_mm": [20, width - 20],
            "severity": [0.3, 0.9],
        },
    }
    layup = (*LAYUPS, None)[seed % 8]
    if layup is None:
        return make_panel(tables | {"sheet": SHEET, "damping_s": 3e-9})
    thickness = 0.125 if layup == LAYUPS[-1] else 0.25
    return make_panel(tables | {"layup": layup, "ply": PLY | {"thickness_mm": thickness}})


def warm_records(panel, random):
    law = {"fibre_per_k": -random.uniform(0, 2e-4), "matrix_per_k": -random.uniform(1e-3, 3e-3)}
    panels = [panel.varied({"temperature": Temperature(celsius=celsius, **law)}) for celsius in CELSIUS]
    return np.concatenate([simulate(each, 0, healthy=1, first_order=True).signals for each in panels])


def as_recorded(signals, like, rows, jitter, random):
    """Some paths of them, with a jittery trigger and noise at 40 dB."""
    samples = signals.shape[2]
    cycles = random.normal(0, jitter, (len(signals), 1, 1)) + random.normal(
        0, jitter, (*signals.shape[:2], 1)
    )
    turns = np.fft.rfftfreq(2 * samples, like.frequency / like.sampling_rate) * cycles
    signals = np.fft.irfft(np.fft.rfft(signals, 2 * samples) * np.exp(-2j * np.pi * turns))[..., :samples]
    signals += 0.01 * like.baselines.std(2, keepdims=True) * random.normal(size=signals.shape)
    return lwot.Dataset(signals[:, rows], None, like.paths[rows], like.sampling_rate, like.frequency)


def warming_table():
    are_damaged = defaultdict(list)
    for seed in SEEDS:
        random = np.random.default_rng(seed)
        panel = random_panel(seed, random)
        data = simulate(panel, 24, seed=seed, first_order=True)
        records = {"warm": warm_records(panel, random), "damaged": data.signals}
        for discs in (2, 3, 4):
            for chosen in islice(combinations(range(4), discs), 3):
                rows = np.isin(data.paths, chosen).all(1)
                first = as_recorded(data.baselines.repeat(6, 0), data, rows, 0, random)
                model = lwot.train(None, first.changed(healthy=[True] * 6))
                for jitter in JITTERS:
                    for kind, signals in records.items():
                        states = model.predict(as_recorded(signals, data, rows, jitter, random)).states
                        are_damaged[discs, jitter, kind] += [state == "damaged" for state in states]
    columns = [(jitter, kind) for jitter in JITTERS for kind in ("warm", "damaged")]
    titles = ["Discs", "Warmings", "Damages", "Warmings, with jitter", "Damages, with jitter"]
    table = [
        [str(discs), *(f"{np.mean(are_damaged[(discs, *column)]):.0%}" for column in columns)]
        for discs in (2, 3, 4)
    ]
    return markdown(titles, table)
