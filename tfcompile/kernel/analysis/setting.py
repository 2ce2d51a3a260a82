"""The leaves that every derivation shares: the assumptions, the number format, and norms of constant matrices."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import sympy
from sympy import Expr

from tfcompile.errors import CertificationError
from tfcompile.format.assumptions import Assumptions
from tfcompile.format.targets import RELU, TargetSpec
from tfcompile.ir import graph as g
from tfcompile.ir.bilinear import Bilinear, squared_norm
from tfcompile.ir.constants import ZERO
from tfcompile.ir.linear import Coefficient, Matrix
from tfcompile.ir.printer import CachingPrinter
from tfcompile.ir.program import Graph
from tfcompile.kernel.logic import DEFINITION, Bound, Derivation, Number, Unmet, above, evaluate, lemmas

ROUNDOFF = {"float64": 2.0**-53, "float32": 2.0**-24}


class Setting:
    """A graph, its assumptions and its number format, with the derivation in which its bounds are derived.

    The checker gives every number. A subclass may leave some open, with a trial value for each symbol in `sample`.
    """

    sample: Mapping[Expr, Expr] = {}
    counts: Mapping[str, Expr] = {}  # by round, a symbol for its number of steps
    rules: Mapping[g.Loop, Any] = {}  # that take the place of the plan's, for a loop whose steps are a symbol
    symbolic = False
    # Forgo what the first checkers did not know. A table follows its curve only inside a window, which a range sets,
    # so a model that was built for a wider range would not pass with a narrower one. The bounds are true either way.
    coarse = False

    def __init__(self, graph: Graph, assumptions: Assumptions, dtype: str, target: TargetSpec = RELU) -> None:
        self.dtype, self.target, self.graph, self.printer = dtype, target, graph, CachingPrinter(graph)
        self.derivation = Derivation(self.sample)
        define = self.derivation.define
        self.u = define("u", ROUNDOFF[dtype], f"the unit roundoff of {dtype}")
        self.d = define("d", assumptions.d, "the number of features")
        self.n = define("n", assumptions.n, "the most context rows" if target.causal else "the number of context rows")
        self.x_norm = define("B_x", assumptions.x_norm, "assumed: bounds the norm of every row's features")
        self.y_abs = define("B_y", assumptions.y_abs, "assumed: bounds the magnitude of every label")
        self.w_norm, self.spectrum = None, None
        if assumptions.w_norm is not None:
            self.w_norm = define("B_w", assumptions.w_norm, "assumed: bounds the norm of each minimizer")
        if assumptions.spectrum is not None:
            self.spectrum = (
                define("alpha", assumptions.spectrum[0], "assumed: no eigenvalue of a fit's mean(z zᵀ) is smaller"),
                define("beta", assumptions.spectrum[1], "assumed: no eigenvalue of a fit's mean(z zᵀ) is larger"),
            )
        self._gains: dict[Coefficient, Bound] = {}

    def count(self, width: int) -> Expr:
        """A width, as the symbol d where it is the features'."""
        return self.d.constant if width == self.graph.d > 1 else sympy.Integer(width)

    def coordinates(self, width: int, bound: Bound, about: str) -> Bound:
        """The norm of a vector, from a bound on each coordinate."""
        if width == 1 or bound.is_zero:
            return bound
        count = self.derivation.constant(self.count(width))
        return self.derivation.apply(lemmas.COORDINATES, count, bound, about=about, by=DEFINITION)

    def gain(self, coefficient: Coefficient) -> Bound:
        """Bounds the operator norm of the coefficient, and of the matrix of its entries' magnitudes."""
        if coefficient not in self._gains:
            norm = self._matrix_norm(coefficient) if isinstance(coefficient, Matrix) else abs(coefficient)
            self._gains[coefficient] = self.derivation.constant(norm)
        return self._gains[coefficient]

    def tensor_norm(self, node: Bilinear) -> Bound:
        """Bounds the norm of the product of two unit vectors, also with the magnitudes of all entries."""
        return self.derivation.constant(_root(squared_norm(node.tensor, node.left.width, node.right.width)))

    def _matrix_norm(self, matrix: Matrix) -> Expr:
        """The lesser of the Frobenius norm and Schur's bound."""
        rows: dict[int, Expr] = defaultdict(lambda: ZERO)
        columns: dict[int, Expr] = defaultdict(lambda: ZERO)
        for i, j, entry in matrix.entries:
            rows[i] += abs(entry)
            columns[j] += abs(entry)
        schur = sympy.Max(*set(rows.values())) * sympy.Max(*set(columns.values()))
        return _root(min(schur, sympy.Add(*(entry**2 for _, _, entry in matrix.entries)), key=self.number))

    def number(self, formula: Expr) -> float:
        """An upper bound on a constant."""
        return above(self.value(formula))

    def value(self, formula: Expr) -> Number:
        """A constant as a rational, or as a ball that holds it."""
        return evaluate(formula, self.derivation.values)

    @contextlib.contextmanager
    def blame(self, node: g.Node) -> Iterator[None]:
        """Points any refusal inside the block at the node's line of the program."""
        try:
            yield
        except (CertificationError, Unmet) as error:
            error.source = error.source or self.graph.sources.get(node)
            raise


def _root(square: Expr) -> Expr:
    """Rounded up, unless it is a formula."""
    if square.free_symbols or square == 1:
        return sympy.sqrt(square)
    return sympy.Rational(above(evaluate(sympy.Pow(square, sympy.S.Half, evaluate=False), {})))
