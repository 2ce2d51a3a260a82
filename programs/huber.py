import tfcompile as tfc


def huber(
    data: tfc.Data,
    lam: float = 0.1,
    delta: float = 1.0,
    intercept: tfc.CentredIntercept = False,
    steps: int | None = None,
    eta: float | None = None,
) -> dict[str, tfc.Value]:
    """Huber regression, which is linear in residuals beyond delta, with the penalty (lam/2)·‖w‖²."""
    fit, offset = tfc.with_intercept(data, tfc.losses.huber(delta), intercept)
    w = tfc.iterate(tfc.gd_step(tfc.losses.huber(delta), fit, eta, lam, offset), steps=steps)
    return {"prediction": fit.x @ w + offset, "w": w}
