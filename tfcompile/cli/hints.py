"""What `compile --like` has to say about a table, before it compiles."""

from collections.abc import Iterator, Sequence

import numpy as np

from tfcompile.format.weights import Array
from tfcompile.language.intercepts import Switch
from tfcompile.model.inputs import prepare
from tfcompile.model.standardization import constant_columns

_SCALES, _OFFSET = 20, 5  # the ratio of two features' deviations, and of a mean to its deviation, that is plainly large


def hints(
    X: Array, y: Array, names: Sequence[str], standardize: bool, intercept: Switch | None, labels: tuple[object, object]
) -> Iterator[str]:
    """`intercept` is None for a program without that parameter."""
    varying, fitted = np.flatnonzero(~constant_columns(X)), intercept is not None and bool(intercept.value)
    with np.errstate(all="ignore"):
        scales, means = X[:, varying].std(axis=0), X[:, varying].mean(axis=0)
        if not standardize and len(varying):
            low, high, far = scales.argmin(), scales.argmax(), (abs(means) / scales).argmax()
            if scales[high] > _SCALES * scales[low]:
                found = f"{names[varying[high]]} varies {scales[high] / scales[low]:.3g} times as much as"
                yield f"{found} {names[varying[low]]}, which costs layers and skews a penalty; try --standardize"
            elif abs(means[far]) > _OFFSET * scales[far] and not (fitted and labels == (None, None)):
                yield f"{names[varying[far]]} is far from 0 for its spread, which costs layers; try --standardize"
        # What a score of 0 predicts: a probability of a half, a count of 1, or 0.
        neutral = 0.5 if labels == (0, 1) else 1 if labels == (0, None) else 0
        if intercept and labels == (0, None) and intercept.value is True and intercept.unbiased is not True:
            yield f"counts need far fewer layers with a centred intercept; try -p {intercept.name}={intercept.unbiased}"
        if intercept is None or fitted:
            return
        if _gains_by_intercept(prepare(X, y, None, None, standardize).numpy()[0][0], y - neutral):
            found = f"the labels' mean is {y.mean():.3g}, which the features do not account for"
            yield f"{found}; try -p {intercept.name}={str(intercept.unbiased).lower()}"


def _gains_by_intercept(X: Array, y: Array) -> bool:
    """Whether least squares does much better with a constant, by more than chance would give."""
    (n, d), spread = X.shape, float(y.var(axis=0).sum())
    if n < d + 4:
        return bool((y.mean(axis=0) ** 2).sum() > 4 * spread > 0)
    fits = (X, np.c_[X, np.ones(n)])
    without, best = (float(((y - z @ np.linalg.lstsq(z, y, rcond=None)[0]) ** 2).sum()) / n for z in fits)
    return bool(without - best > max(0.05 * spread, best * max(0.2, 25 / (n - d - 1)), 1e-12 * (y**2).mean()))
