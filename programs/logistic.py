import sympy

import tfcompile as tfc


def logistic(
    data: tfc.Data,
    lam: float = 0.1,
    intercept: tfc.CentredIntercept = False,
    steps: int | None = None,
    eta: float | None = None,
) -> dict[str, tfc.Value]:
    """Logistic regression on labels 0 and 1, with the penalty (lam/2)·‖w‖²; predicts a probability."""
    fit, offset = tfc.with_intercept(data, tfc.losses.logistic, intercept)
    w = tfc.iterate(tfc.gd_step(tfc.losses.logistic, fit, eta, lam, offset), steps=steps)
    return {"prediction": tfc.apply(lambda s: 1 / (1 + sympy.exp(-s)), fit.x @ w + offset), "w": w}
