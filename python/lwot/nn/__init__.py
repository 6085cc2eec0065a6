"""Thin modules over the ops of lwot_ext, and the training loop."""

from .extractor import Extractor
from .icnn import ICNN
from .layers import Dense
from .stacking import stack, unstack
from .training import Adam, minimise, run_training

__all__ = ["ICNN", "Adam", "Dense", "Extractor", "minimise", "run_training", "stack", "unstack"]
