"""Default assumptions: met by the Gaussian task, x ~ N(0, I), w ~ N(0, I/d), y = ⟨x, w⟩, with probability 0.99."""

import contextlib
import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from tfcompile.compiler import like, prefixes
from tfcompile.compiler.resolve import sketch
from tfcompile.errors import Error
from tfcompile.format.assumptions import Assumptions
from tfcompile.format.weights import Array
from tfcompile.ir.graph import form
from tfcompile.ir.interpreter import prefixes as in_prefixes
from tfcompile.language.context import Trace
from tfcompile.language.tracing import Program

_RISK = 0.01 / 5  # for each of x_norm, y_abs, the spectrum's two ends, and the norm of w
_FEATURES, _ROWS = 64, 256  # the most that are simulated


def _chi(dimension: int, risk: float) -> float:
    return math.sqrt(special.chdtri(dimension, risk))


def _least_singular_value(rows: int, columns: int, risk: float) -> float:
    """The better of two tail bounds: Gaussian concentration, and one from the density, which suits few rows."""
    if rows < columns:
        return 0.0
    spare = rows - columns + 1
    density = spare / (math.e * math.sqrt(rows)) * (risk * math.sqrt(2 * math.pi * spare)) ** (1 / spare)
    return max(density, math.sqrt(rows) - math.sqrt(columns) - math.sqrt(-2 * math.log(risk)))


def gaussian(d: int, n: int, k: int = 1, fitted: Collection[int] = ()) -> Assumptions:
    """`fitted` counts the rows of each set that is fitted, by default all n.

    There is room for label noise up to 1, and for an intercept, which costs a row or adds a column.
    """
    Assumptions(d, n, 0, 0, k=k)  # refuses sizes that are not positive
    risk = _RISK / max(len(fitted), 1)
    least = min(_least_singular_value(rows - 1, d + 1, risk) ** 2 / rows for rows in fitted or [n])
    most = max((1 + (math.sqrt(d + 1) + math.sqrt(-2 * math.log(risk))) / rows**0.5) ** 2 for rows in fitted or [n])
    x_norm, y_abs = _chi(d, _RISK / (n + 1)), math.hypot(_weight_norm(d, k), 1) * _chi(1, _RISK / n / k)
    return Assumptions(d, n, _shown(x_norm), _shown(y_abs), (_shown(least), _shown(most)), k=k)


def for_program(
    program: Program, params: Mapping[str, Any], given: Mapping[str, Any], min_rows: int | None = None
) -> Assumptions:
    """`given` holds assumptions that replace the defaults. With `min_rows`, they are for all prefixes that long."""
    sizes = given.get("d", 20), given.get("n", 40), given.get("k", 1)
    gaussian(*sizes)
    program = program if min_rows is None else prefixes.on_prefixes(program)
    graph = sketch(program, params, Trace(*sizes))[1]
    lengths = [graph.n] if min_rows is None else prefixes.lengths(program, params, Trace(*sizes), min_rows)
    counts = (np.unique(np.searchsorted(rows.indices, lengths)) for rows in {rows for _, rows in graph.fits})
    assumed = replace(gaussian(*sizes, [count for each in counts for count in each.tolist()]), **given)
    if "spectrum" not in given and assumed.spectrum and assumed.spectrum[0] * assumed.d > assumed.x_norm**2:
        assumed = replace(assumed, spectrum=None)  # rows this short are not Gaussian
    plain = all(features is form(graph.inputs[0]) for features, _ in graph.fits)
    if "spectrum" not in given and min_rows is not None and plain and assumed.spectrum:
        low, high = assumed.spectrum
        if high > (most := assumed.x_norm**2):  # the tail bound for a few rows says less than x_norm does
            assumed = replace(assumed, spectrum=(low, _shown(1.01 * most)) if low else None)
    if "w_norm" in given:
        return assumed
    d = min(assumed.d, _FEATURES)
    n = min(math.ceil(assumed.n * d / assumed.d), _ROWS)
    if (d, n) != sizes[:2]:
        with contextlib.suppress(Error):  # the program's parameters may suit only its own sizes
            return replace(assumed, w_norm=_minimizer_norm(program, params, assumed, d, n, min_rows))
    return replace(assumed, w_norm=_minimizer_norm(program, params, assumed, *sizes[:2], min_rows))


def _minimizer_norm(
    program: Program, params: Mapping[str, Any], assumed: Assumptions, d: int, n: int, min_rows: int | None
) -> float | None:
    """Half again the longest minimizer on seeded episodes of these sizes, with labels of the kind that the loss takes.

    That norm depends on d and n mainly through their ratio. Smaller episodes vary more, and so err on the large side.
    """
    trace, random = Trace(d, n, assumed.k), np.random.default_rng(0)
    raw, graph = sketch(program, params, trace)
    assumptions, labels = replace(assumed, d=d, n=n), graph.labels
    count = min(max(2_000_000 // (n * d * d), 4), 128)  # large episodes differ little
    x, w = random.standard_normal((count, n, d)), random.standard_normal((count, d, trace.k)) / math.sqrt(d)
    scores, (low, high) = x @ w, labels
    if low is not None and high is not None:
        y = np.where(scores > 0, high, low)
    else:
        y = np.clip(scores + random.uniform(0, 0.5, (count, 1, 1)) * random.standard_normal(scores.shape), low, high)
    if min_rows is not None:
        lengths = prefixes.lengths(program, params, trace, max(min_rows * n // assumed.n, 1))
        x, y = (in_prefixes(part[: max(4 * count // len(lengths), 4)], lengths) for part in (x, y))
    norms = like.minimizer_norms(trace, raw, x, y, assumptions)
    return (
        _shown(1.5 * max(norms[np.isfinite(norms)].max(), _weight_norm(d) / 1.5)) if np.isfinite(norms).any() else None
    )


def episodes(assumed: Assumptions, labels: tuple[Any, Any]) -> tuple[Array, Array]:
    """Seeded data sets of several sizes, about as large as the assumptions allow; a few have labels 0 and 1."""
    (d, n, k), random = (assumed.d, assumed.n, assumed.k), np.random.default_rng(0)
    count = min(max(200_000 // (n * max(n, d)), 4), 24)
    x, sizes = random.standard_normal((count, n, d)), np.resize([1, 1, 0.5], count)[:, None, None]
    x *= sizes * assumed.x_norm / np.linalg.norm(x, axis=2, keepdims=True).max(axis=1, keepdims=True)
    if assumed.spectrum is not None:
        left, roots, right = np.linalg.svd(x, full_matrices=False)
        x = left * np.sqrt(np.clip(roots**2 / n, *assumed.spectrum) * n)[:, None] @ right
    y = x @ random.standard_normal((count, d, k))
    y = y / np.maximum(y.std(axis=1, keepdims=True), 1e-300) + random.standard_normal(y.shape) / 2
    y *= np.resize([1, 0.4], count)[:, None, None] * assumed.y_abs / np.abs(y).max(axis=(1, 2), keepdims=True)
    some = slice(None) if k > 1 and 1 <= assumed.y_abs <= 1.25 else slice(3, None, 4)  # such columns mark classes
    y[some] = (y[some] > 0 if k == 1 else y[some] == y[some].max(axis=2, keepdims=True)) * min(assumed.y_abs, 1)
    return x, np.clip(y, *labels)


def _weight_norm(d: int, k: int = 1) -> float:
    return _chi(d, _RISK / k) / math.sqrt(d)


def _shown(value: float) -> float:
    return float(f"{value:.3g}")
