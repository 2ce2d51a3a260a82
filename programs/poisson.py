import math
from typing import Any

import sympy

import tfcompile as tfc


def poisson(
    data: tfc.Data,
    lam: float = 0.1,
    intercept: tfc.CentredIntercept = False,
    steps: int | None = None,
    eta: float | None = None,
) -> dict[str, tfc.Value]:
    """Poisson regression on counts, with the penalty (lam/2)·‖w‖²; predicts the mean count."""
    fit, offset = tfc.with_intercept(data, tfc.losses.poisson, intercept)

    def fitted(loss: tfc.Loss) -> Any:
        return tfc.iterate(tfc.gd_step(loss, fit, eta, lam, offset), steps=steps)

    # The norms of x and w allow scores far beyond the real ones, and the exponential makes that costly.
    scores: list[float | None] = [None, None]
    if isinstance(offset, tfc.Value) and steps is None:
        counts = tfc.measured(lambda: tfc.apply(sympy.exp, fit.x @ fitted(tfc.losses.poisson) + offset))
        scores = [None if end is None else round(math.log(end), 4) for end in counts]
    w = fitted(tfc.losses.poisson.within(*scores))
    return {"prediction": tfc.apply(sympy.exp, tfc.assume(fit.x @ w + offset, *scores)), "w": w}
