"""Judges records against a pool of healthy ones, with NumPy alone. docs/detector.md has the equations."""
