"""Every limit that decides a state, with the measurement behind it. A model keeps its own copy.

A share is a residual's power over its baseline's, on one path. docs/accuracy.md credits the measured plates.
"""

from dataclasses import dataclass

FALSE_ALARMS = 0.001


@dataclass(frozen=True)
class Limits:
    false_alarms: float = FALSE_ALARMS  # the share of healthy records that may be called anything else

    # No path is expected to repeat better. A measured aluminium plate leaves 2e-5 within one sweep.
    least_share: float = 3e-5
    # The most that drift may leave. That plate left 2.3e-3 after half an hour, and 1e-2 the next day.
    drift: float = 1.5e-2
    # The most that it may leave of a change that is like a scatterer's echo: that plate's half hour.
    short_drift: float = 3e-3
    # Thresholds that are added to both, so that noise 6 dB above the usual is not damage.
    noise_margin: float = 2.0
    # The factor by which a record's noise may raise a threshold, and still show health. On simulated C0, 8 dB
    # more noise gave about this much, and damage first hid at 9 dB.
    dulling: float = 4.0
    # The least change in the logarithm of a path's gain that counts: three times the spread that 5% of drift
    # in each disc gives.
    gain: float = 0.2

    # How far, for each kelvin, a wave's speed may stray from a common stretch. The measured aluminium plate
    # needs 1.9e-4, the measured composite 1.2e-4, and simulated laminates 0.9e-4.
    speed_per_kelvin: float = 3e-4
    # By how many kelvin a stated temperature may be off. A choice, for a thermometer beside the panel.
    thermometer: float = 2.0
    # The least likeness to warming, for a change of unknown temperature to be taken for it. Warmings of 48
    # simulated panels by up to 30 K were then called damage in 7% of cases on two discs, 3% on three and 2%
    # on four. The aluminium plate's warming passes, and its ice does not.
    like_warming: float = 0.66
    # The same, against a thermometer's word or most of the first baselines. Half of those warmings pass.
    surely_warming: float = 0.87
    # The median share beyond which no change is taken for warming: the baseline is then half of the wave.
    warming_share: float = 1.0
    # The same where the paths' strengths have changed, as they do under an echo that outgrows the baseline.
    uneven_warming_share: float = 0.25
    # A stretch that one pair is not trusted with. Echoes larger than their baseline were fitted with up to
    # 0.03.
    overfitted_stretch: float = 0.02
    # A share at which a path is unlike its baseline. On one pair, it is the most that passes for warming:
    # the aluminium plate reached 0.26 in 15 K, and the composite's delamination, which is like warming, 0.5.
    unlike: float = 0.35

    # Another burst changes every path, on average by at least `burst_share`, and one short filter for them
    # all leaves under `burst_leaves` of it. Simulated bursts 12% to 38% off, or of 0.6 to 2 times the length,
    # left 0.45 at most; damage that a filter for each path explained left 0.95 or more.
    burst_share: float = 0.015
    burst_leaves: float = 0.5
    burst_leaves_alone: float = 0.05  # on one pair, where an echo is like a filter. Bursts 25% off left 0.03
    # Up to this a record is never damaged. On one pair, that is 88% of simulated bursts, and 1% of echoes.
    filter_leaves: float = 0.25
    # The shift of the spectrum's centre, over the burst's frequency, that one pair of transducers must show
    # as well; and that which is enough alone. A burst 12% off gave 0.06, and simulated damage 0.07 at most.
    burst_shift: float = 0.04
    burst_shift_alone: float = 0.2

    # What one disc may excuse. Moved by 1.5 mm on four simulated panels, it left shares of up to 0.43, and
    # its least changed path had at least 0.04 of its most changed one's.
    disc_share: float = 0.6
    disc_evenness: float = 0.03

    # Choices, which no measurement sets.
    noise_rise: float = 10.0  # a path this much noisier than usual is left out, if that could hide damage
    faded: float = 0.5  # the strength below which a path that is unlike its baseline may be a loose wire
    twin_law: float = 0.75  # the share by which a twin's law of temperature may be off
    enough_paths: float = 0.5  # of the model's, for a record to be healthy; or all but one disc's
    confined: float = 0.1  # a change is one disc's if no other path shows this much of it
    # Baselines with this mismatch are of another structure: it is a Structural Index of about 0.1.
    other_structure: float = 0.25
