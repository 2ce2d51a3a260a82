"""scikit-learn estimators. They need the extra sklearn."""

from tfcompile.interop.estimators import OutsideAssumptionsWarning, TransformerClassifier, TransformerRegressor

__all__ = ["OutsideAssumptionsWarning", "TransformerClassifier", "TransformerRegressor"]
