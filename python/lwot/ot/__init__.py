"""Optimal transport for the cost |x - y|^2. Nothing here knows of panels or waves."""

from .dual import w2_loss
from .neural import NeuralTransport

__all__ = ["NeuralTransport", "w2_loss"]
