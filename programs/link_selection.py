import functools
from collections.abc import Sequence
from typing import Any

import sympy

import tfcompile as tfc

s, y = sympy.symbols("s y")
POTENTIALS = {  # each link is the derivative of its entry
    "identity": s**2 / 2,
    "sigmoid": sympy.log(1 + sympy.exp(s)),
    "tanh": sympy.log(sympy.cosh(s)),
    "exp": sympy.exp(s),
}


def link_selection(
    data: tfc.Data,
    links: Sequence[str] = ("identity", "sigmoid", "tanh"),
    lam: float = 0.1,
    held_out: float = 0.25,
    margin: float = 0.01,
    intercept: tfc.CentredIntercept = False,
    steps: int | None = None,
    eta: float | None = None,
) -> Any:
    """A generalized linear model for each link on the first rows; the one with the least square loss on the last."""
    for link in set(links) - POTENTIALS.keys():
        raise tfc.InputError(f"there is no link {link!r}; the links are {', '.join(POTENTIALS)}")
    train, validation = data.split(held_out)
    fits = []
    for link in links:
        loss = tfc.Loss(POTENTIALS[link] - y * s, without_features=functools.partial(_without_features, link))
        own, offset = tfc.with_intercept(train, loss, intercept)
        w = tfc.iterate(tfc.gd_step(loss, own, eta, lam, offset), steps=steps)
        fits.append(tfc.apply(POTENTIALS[link].diff(s), own.x @ w + offset))
    return tfc.select(fits, by=[tfc.validate(tfc.losses.square, fit, validation) for fit in fits], margin=margin)


def _without_features(link: str, data: tfc.Data) -> Any:
    """The score at which the link gives the mean label, or comes within half a count of it."""
    mean = data.mean(data.y)

    def log(value: Any) -> Any:
        return tfc.apply(sympy.log, tfc.maximum(value, sympy.Rational(1, 2 * data.rows.count)))

    if link == "tanh":
        return (log(1 + mean) - log(1 - mean)) / 2
    return mean if link == "identity" else log(mean) if link == "exp" else log(mean) - log(1 - mean)
