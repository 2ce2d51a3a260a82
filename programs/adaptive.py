from typing import Any

import tfcompile as tfc
from tfcompile.programs.least_squares import least_squares
from tfcompile.programs.logistic import logistic


def adaptive(
    data: tfc.Data,
    lam: float = 0.1,
    intercept: tfc.CentredIntercept = False,
    steps: int | None = None,
    eta: float | None = None,
) -> Any:
    """Logistic regression with the penalty lam if the labels are 0 and 1, and otherwise least squares."""
    classifier, regressor = logistic(data, lam, intercept, steps, eta), least_squares(data, bool(intercept), steps, eta)
    return tfc.when(tfc.binary_labels(data), classifier, regressor, name="binary")
