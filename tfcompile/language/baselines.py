"""For each shipped loss, the score that fits the labels without any feature."""

import sympy

from tfcompile.language.context import current
from tfcompile.language.data import Data
from tfcompile.language.expressions import apply
from tfcompile.language.loops import repeat
from tfcompile.language.notes import assume, measured, noted
from tfcompile.language.operations import maximum, relu
from tfcompile.language.values import Value, lift

_CLIPS = 7


def mean(data: Data) -> Value:
    return data.mean(data.y)


def log_mean(data: Data, counts: Value) -> Value:
    """A total of less than a half counts as a half, which keeps the logarithm finite."""
    return apply(sympy.log, _at_least_half(data, counts))


def _at_least_half(data: Data, counts: Value) -> Value:
    floored = maximum(data.mean(counts), least := sympy.Rational(1, 2 * data.over.count))
    if not current().causal:
        return floored
    # A shorter prefix has a higher floor. Neither matters once some count is above a half, so that is assumed.
    excess = data.mean(relu(counts - sympy.S.Half))
    return lift(floored + (assume(excess, least / 2, None) - excess))


def log_count(data: Data) -> Value:
    """The exponential magnifies this logarithm's error. Its table can be finer where the mean's range is known."""
    count = _at_least_half(data, noted(data.y, 0.0, None))
    return apply(sympy.log, assume(count, *measured(lambda: count)))


def log_odds(data: Data) -> Value:
    share = noted(data.y, 0.0, 1.0)
    return log_mean(data, share) - log_mean(data, 1 - share)


def robust_mean(data: Data) -> Value:
    """Outliers drag the mean along. Means of ever more tightly clipped residuals move it towards the median."""
    start = mean(data)
    spread = data.mean(relu(data.y - start) + relu(start - data.y))

    def step(t: int, middle: Value) -> Value:
        edge = spread / 2 ** (t + 1)
        return lift(middle + data.mean(relu(data.y - middle + edge) - relu(data.y - middle - edge)) - edge)

    return lift(repeat(_CLIPS, step, start))
