"""Domain adaptation in scikit-learn's conventions: `fit(X, y, X_target)`, then `predict` on the target's
rows."""

from .deep import WDGRL, DeepJDOT
from .jdot import JDOT
from .otda import OTDA

__all__ = ["JDOT", "OTDA", "WDGRL", "DeepJDOT"]
