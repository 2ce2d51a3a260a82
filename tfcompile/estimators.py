"""scikit-learn estimators. They need the extra sklearn."""

from tfcompile.interop.estimators import (
    NoBoundWarning,
    OutsideAssumptionsWarning,
    TransformerClassifier,
    TransformerRegressor,
)

__all__ = ["NoBoundWarning", "OutsideAssumptionsWarning", "TransformerClassifier", "TransformerRegressor"]
