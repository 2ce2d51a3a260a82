"""Data inside a model's assumptions, with a taste for their edges."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tfcompile.format.checkpoint import Metadata
from tfcompile.format.weights import Array
from tfcompile.ir import measure
from tfcompile.ir.choices import Test
from tfcompile.ir.interpreter import Interpreter
from tfcompile.ir.premises import fewest_rows
from tfcompile.ir.storage import graph_of
from tfcompile.model.check import assumed_loops, check
from tfcompile.model.inputs import prepare

SPECTRA = ("ends", "low", "high", "between")
ROWS = ("flat", "gaussian", "longest")
DIRECTIONS = ("least", "greatest", "random")
LABELS = (*DIRECTIONS, "signs", "constant", "binary")
_INSIDE = 1 - 1e-9  # keeps a value at its limit from rounding past it


class Example(NamedTuple):
    """X is (n, d), y is (n,) or (n, k), and X_query is (m, d); or each with a batch in front."""

    X: Array
    y: Array
    X_query: Array


@dataclass(frozen=True)
class Recipe:
    """Labels and the query lie along an eigenvector or elsewhere; their sizes are shares of what is allowed."""

    seed: int
    spectrum: str = "ends"
    rows: str = "flat"
    labels: str = "least"
    query: str = "least"
    label_size: float = 1.0
    query_size: float = 1.0


def stacked(examples: list[Example]) -> Example:
    return Example(*map(np.stack, zip(*examples, strict=True)))


def domains(metadata: Metadata) -> list["Domain"]:
    """One for an encoder. A decoder has one for each of a few lengths, from the longest to the shortest."""
    whole = Domain(metadata)
    (d, n), least = (whole.assumed.d, whole.assumed.n), fewest_rows(whole.graph)
    lengths = {least, least + 1, d + 1, (d + n) // 2, n - 1} if metadata.target.causal else set()
    return [whole, *(Domain(metadata, rows) for rows in sorted(lengths, reverse=True) if least <= rows < n)]


class Domain:
    """Of contexts with this many `rows`, by default n."""

    def __init__(self, metadata: Metadata, rows: int | None = None) -> None:
        self.metadata, self.graph = metadata, graph_of(metadata)
        self.assumed = replace(metadata.assumptions, n=rows or self.graph.n)
        low, high = self.graph.labels
        self.low = -self.assumed.y_abs if low is None else max(low, -self.assumed.y_abs)
        self.high = self.assumed.y_abs if high is None else min(high, self.assumed.y_abs)
        self.centred = metadata.standardize or any(len(z.terms) > 1 for z, _ in self.graph.fits)
        self.tested = any(isinstance(node, Test) for node in self.graph.nodes)
        self.spectrum = (self.graph.fits and self.assumed.spectrum) or (0.0, self.assumed.x_norm**2)

    def holds(self, batch: Example) -> Array:
        return np.asarray(
            check(self.metadata, prepare(*batch, self.assumed, self.metadata.standardize)).holds.all(axis=1)
        )

    def build(self, recipes: list[Recipe]) -> Example:
        """A batch that aims to be inside; `holds` says where it is."""
        return self.repaired(stacked([self._draft(recipe) for recipe in recipes]))

    def repaired(self, batch: Example) -> Example:
        x, y = self._refitted(self._features(batch.X)), np.clip(batch.y, self.low, self.high)
        return Example(x, self._shortened(x, y), self._capped(batch.X_query))

    def _draft(self, recipe: Recipe) -> Example:
        random, (n, d) = np.random.default_rng(recipe.seed), (self.assumed.n, self.assumed.d)
        rank = max(min(n - self.centred, d), 1)
        draws = random.standard_normal((n, rank))
        if recipe.rows == "flat":
            draws = random.permuted(np.resize([1.0, -1.0], (rank, n)), axis=1).T + 1e-3 * draws
        elif recipe.rows == "longest":
            draws[0] *= 4
        left = np.linalg.qr(draws - self.centred * draws.mean(axis=0))[0] * np.sqrt(n)
        right = np.linalg.qr(random.standard_normal((d, rank)))[0].T
        values = self._eigenvalues(recipe.spectrum, rank, random)
        x = self._features((left * np.sqrt(values) @ right)[None])[0]
        left, _, right = np.linalg.svd(x, full_matrices=False)
        mixture = random.standard_normal(rank)
        along = {"least": np.eye(rank)[-1], "greatest": np.eye(rank)[0], "random": mixture / np.linalg.norm(mixture)}
        shapes = {name: left[:, :rank] @ unit for name, unit in along.items()}
        shape = (shapes | {"constant": np.ones(n)}).get(recipe.labels, random.choice([-1.0, 1.0], n))
        if recipe.labels == "noisy":
            shape = shapes["random"] + 10 ** random.uniform(-1.5, 0.5) * shape / np.sqrt(n)
        y = (self.low + self.high) / 2 + (self.high - self.low) / 2 * recipe.label_size * shape / np.abs(shape).max()
        if recipe.labels == "binary":
            y = (shapes[recipe.query] > 0).astype(float)
        if self.assumed.k > 1:
            y = np.stack([y, *(random.permutation(y) for _ in range(self.assumed.k - 1))], axis=1)
        query = (
            along[recipe.query] @ right[:rank] if rank == d or recipe.query != "random" else random.standard_normal(d)
        )
        return Example(x, y, (query / np.linalg.norm(query) * self.assumed.x_norm * recipe.query_size)[None])

    def _eigenvalues(self, kind: str, rank: int, random: np.random.Generator) -> Array:
        """In falling order, and with a sum that rows of the allowed norm can reach."""
        low, high = self.spectrum
        shares = {"low": np.zeros(rank), "high": np.ones(rank)}.get(kind, np.sort(random.random(rank))[::-1] ** 2)
        if kind == "ends":
            shares[0], shares[-1] = 1, 0
        room = max(0.8 * self.assumed.x_norm**2 - rank * low, 0)
        return np.asarray(low + np.diff(np.minimum(np.cumsum(shares * (high - low)), room), prepend=0))

    def _capped(self, rows: Array) -> Array:
        limit = self.assumed.x_norm * _INSIDE
        return np.asarray(rows * np.minimum(1, limit / np.maximum(measure.norms(rows), 1e-300))[..., None])

    def _features(self, x: Array) -> Array:
        """Alternates between the limits on the spectrum and on the rows, aiming a little further inside each time."""
        (low, high), n = self.spectrum, self.assumed.n
        for turn in range(80):
            x = self._capped(x - self.centred * x.mean(axis=1, keepdims=True))
            if self.metadata.standardize:
                x = prepare(x, x[..., 0], None, None, True).numpy()[0]
            left, roots, right = np.linalg.svd(x, full_matrices=False)
            values = roots**2 / n
            good = (values[:, 0] <= high * _INSIDE) & (values[:, -1] * _INSIDE >= low)
            good &= measure.norms(x).max(axis=1) <= self.assumed.x_norm
            if good.all():
                break
            margin = min(1e-8 * 2.0**turn, 0.03)
            aimed = np.clip(values, low * (1 + margin), high * (1 - margin))
            x = np.where(good[:, None, None], x, left * np.sqrt(aimed * n)[:, None] @ right)
        return x

    def _refitted(self, x: Array) -> Array:
        """Where a fit's features are a function of x or have fewer rows, stretches x as they would need it."""
        (low, high), fits = self.spectrum, [fit for fit in self.graph.fits if fit[0].width == self.graph.d]
        for turn in range(20 if self.assumed.spectrum and not self.metadata.standardize else 0):
            before, margin = x, 0.02 + turn / 100
            for features, rows in fits:
                z = Interpreter(x, np.zeros((*x.shape[:2], self.graph.k)), x[:, :0]).rows(features, rows)
                z = np.nan_to_num(z)
                values, vectors = np.linalg.eigh(z.swapaxes(1, 2) @ z / z.shape[1])
                if (good := (values[:, -1] <= high) & (values[:, 0] >= low if low else True)).all():
                    continue
                aimed = np.clip(values, (1 + margin) * low, (1 - margin) * high)
                stretch = np.sqrt(np.clip(np.maximum(aimed, 1e-300) / np.maximum(values, 1e-300), 0.25, 4))
                moved = self._capped(x @ (vectors * stretch[:, None]) @ vectors.swapaxes(1, 2))
                x = np.where((~good[:, None] & np.isin(np.arange(x.shape[1]), rows.indices))[..., None], moved, x)
            if x is before:
                break
        return x

    def _shortened(self, x: Array, y: Array) -> Array:
        """Moves the labels towards a constant until the minimizers are short enough."""
        loops = assumed_loops(self.metadata, self.graph)
        if not loops:
            return y

        def norms(labels: Array) -> Array:
            solver = Interpreter(x, labels, x[:, :0])
            found = [np.where(solver.taken(loop.guards), measure.minimizer_norm(solver, loop), 0) for loop in loops]
            return np.asarray(np.max(found, axis=0))

        limit, centre = self.assumed.w_norm or 0.0, 0.0 if self.graph.labels == (None, None) else None
        for turn in range(8):
            if ((found := norms(y)) <= limit * (1 - 1e-7)).all():
                break
            if centre is None:  # the constant that a loss fits with w = 0: 0, or the link's value there
                constants = {(self.low + self.high) / 2, *np.clip([0.0, 1.0], self.low, self.high).tolist()}
                centre = min(sorted(constants, key=abs), key=lambda c: round(float(norms(np.full_like(y, c)).max()), 9))
            share = np.clip(limit * (1 - 1e-6 * 5.0**turn) / np.maximum(found, 1e-300), 0.05, 1)
            y = centre + (y - centre) * np.where(found <= limit * (1 - 1e-7), 1, share).reshape(-1, *[1] * (y.ndim - 1))
        return y
