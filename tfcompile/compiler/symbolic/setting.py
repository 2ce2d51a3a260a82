"""The setting of a derivation that leaves numbers open."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

import sympy
from sympy import Expr

from tfcompile.format.assumptions import Assumptions
from tfcompile.format.targets import RELU, TargetSpec
from tfcompile.ir import graph as g
from tfcompile.ir.linear import Coefficient, Matrix
from tfcompile.ir.program import Graph
from tfcompile.kernel.analysis.setting import Setting
from tfcompile.kernel.logic.derivation import Bound


def in_features(count: int, d: int) -> tuple[int, int]:
    """a and b with count = a·d + b, and b as small as can be."""
    return (multiple := round(count / d)), count - multiple * d


class SymbolicSetting(Setting):
    """With `real`, nothing rounds. With `reshapes`, d is a symbol and vectors have other widths, such as d + 1."""

    symbolic = True

    def __init__(
        self,
        graph: Graph,
        assumptions: Assumptions,
        dtype: str,
        sample: Mapping[Expr, Expr],
        counts: Mapping[str, Expr] | None = None,
        rules: Mapping[g.Loop, Any] | None = None,
        real: bool = False,
        reshapes: bool = False,
        target: TargetSpec = RELU,
    ) -> None:
        self.sample, self.counts, self.rules, self.reshapes = sample, counts or {}, rules or {}, reshapes
        super().__init__(graph, assumptions, dtype, target)
        self.u = self.derivation.zero if real else self.u

    def count(self, width: int) -> Expr:
        if not self.reshapes:
            return super().count(width)
        multiple, rest = in_features(width, self.graph.d)
        return multiple * self.d.constant + rest

    def gain(self, coefficient: Coefficient) -> Bound:
        if isinstance(coefficient, Matrix):
            return self.derivation.constant(self._schur(coefficient)) if self.reshapes else super().gain(coefficient)
        # Factor by factor, so that |a| and |1/a| cancel in formulas.
        powers = (part.as_base_exp() if part.is_Pow else (part, 1) for part in sympy.Mul.make_args(coefficient))
        return self.derivation.constant(sympy.Mul(*(abs(base) ** exponent for base, exponent in powers)))

    def _schur(self, matrix: Matrix) -> Expr:
        """The root of the largest row sum times the largest column sum, with equal entries counted in terms of d."""
        largest = []
        for side in (0, 1):
            lines: dict[int, Counter[Expr]] = defaultdict(Counter)
            for entry in matrix.entries:
                lines[entry[side]][abs(entry[2])] += 1
            largest.append(sympy.Max(*{sum(self.count(k) * c for c, k in line.items()) for line in lines.values()}))
        return sympy.sqrt(largest[0] * largest[1])
