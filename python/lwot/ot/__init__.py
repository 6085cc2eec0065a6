"""Optimal transport, by default for the cost |x - y|^2. Nothing here knows of panels or waves."""

from typing import TYPE_CHECKING, Any

from ..errors import ConvergenceWarning
from .dual import w2_loss
from .geometry import CostMatrix, Grid, Points
from .maps import BarycentricMap, JointMap
from .neural import NeuralTransport
from .solver import Transport, sinkhorn_divergence, solve
from .stochastic import StochasticMap

if TYPE_CHECKING:
    from .adaptation import JDOT, OTDA, WDGRL, DeepJDOT

__all__ = [
    "JDOT",
    "OTDA",
    "WDGRL",
    "BarycentricMap",
    "ConvergenceWarning",
    "CostMatrix",
    "DeepJDOT",
    "Grid",
    "JointMap",
    "NeuralTransport",
    "Points",
    "StochasticMap",
    "Transport",
    "sinkhorn_divergence",
    "solve",
    "w2_loss",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'lwot.ot' has no attribute {name!r}")
    from . import adaptation  # scikit-learn is slow to import

    return getattr(adaptation, name)
