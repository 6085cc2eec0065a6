"""Thin modules over the ops of lwot_ext, and the training loop."""

from .extractor import Extractor
from .icnn import ICNN
from .layers import Dense, Perceptron
from .stacking import stack, unstack
from .training import Adam, minimise, run_training

__all__ = ["ICNN", "Adam", "Dense", "Extractor", "Perceptron", "minimise", "run_training", "stack", "unstack"]
