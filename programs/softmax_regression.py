import tfcompile as tfc


def softmax_regression(
    data: tfc.Data,
    lam: float = 0.1,
    intercept: tfc.CentredIntercept = False,
    steps: int | None = None,
    eta: float | None = None,
) -> dict[str, tfc.Value]:
    """Softmax regression on one-hot label columns, with the penalty (lam/2)·‖w‖²; predicts each class's probability."""
    fit, offset = tfc.with_intercept(data, tfc.losses.cross_entropy, intercept)
    w = tfc.iterate(tfc.gd_step(tfc.losses.cross_entropy, fit, eta, lam, offset), steps=steps)
    return {"prediction": tfc.softmax(fit.x @ w + offset), "w": w}
