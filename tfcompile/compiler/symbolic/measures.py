"""The sizes of a circuit that was derived with symbols."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import sympy
from sympy import Expr

from tfcompile.compiler import sizes
from tfcompile.compiler.allocate import allocate, possible_clears
from tfcompile.compiler.symbolic.expansion import Expansion
from tfcompile.compiler.symbolic.overlaps import chains, is_rigid
from tfcompile.compiler.targets.timeline import timeline
from tfcompile.ir.circuit import Item, Repeat, Write
from tfcompile.ir.constants import UNIT, ZERO
from tfcompile.kernel.logic import Demand

WEIGHT_NORM = sympy.Dummy("weight_norm", nonnegative=True)  # where it has no formula
_Layer = tuple[Expr, Expr, Expr]  # heads, neurons, and a bound on the weight norm
_Terms = Mapping[Expr, Expr]  # the coefficient of each monomial


class Measures(NamedTuple):
    layers: Expr
    heads: Expr
    width: Expr
    neurons: Expr
    weight_norm: Expr


def measures(expansion: Expansion) -> Measures:
    """With a symbol for each mask."""
    derived, stated = expansion.derived, expansion.stated
    masks = {r.site: r.large.constant for r in expansion.derivation.requirements if r.kind is Demand.MASK}
    masks = defaultdict(lambda: UNIT, masks) if derived.has_solver else masks
    counts = {site: stated(count) for site, count in derived.counts.items()}
    measure = sizes.Sizes(derived.style.target, derived.analysis.setting, counts, masks)
    circuit = derived.circuit

    def of_layer(writes: Sequence[Write]) -> _Layer:
        heads, neurons, norm = map(stated, measure.of_layer(circuit, writes))
        return heads, neurons, norm

    rigid = is_rigid(circuit.body, {site for site, count in derived.counts.items() if count.free_symbols})
    clears = possible_clears(circuit, rigid)
    if rigid:
        layers = map(of_layer, timeline(replace(circuit, body=(*circuit.body, *clears)))[1])
        heads, neurons, norm = _largest(layers)
    else:
        parts = *(_overlapping(of_layer, circuit.body, attends) for attends in (True, False)), of_layer(clears)
        heads, neurons, norm = _total(parts)
    width = measure.width(allocate(circuit, reuse=rigid and not derived.has_solver))
    norm = WEIGHT_NORM if derived.has_series or derived.has_solver else norm
    return Measures(measure.layers(circuit.body), heads, stated(width), neurons, norm)


def _overlapping(of_layer: Callable[[Sequence[Write]], _Layer], items: Sequence[Item], attends: bool) -> _Layer:
    """Bounds any layer's attention, or its MLP, however the loops end. A layer holds at most one item of a chain."""

    def of(item: Item) -> _Layer:
        if isinstance(item, Repeat):
            return _largest(_overlapping(of_layer, part.body, attends) for part in item.rounds)
        return of_layer([item])

    return _total(_largest(map(of, chain)) for chain in chains(items, attends))


def _largest(layers: Iterable[_Layer]) -> _Layer:
    heads, neurons, norms = zip((ZERO, ZERO, ZERO), *layers, strict=True)
    return sympy.Max(*set(heads)), sympy.Max(*set(neurons)), sizes.greatest(norms[1:])


def _total(parts: Iterable[_Layer]) -> _Layer:
    heads, neurons, norms = zip((ZERO, ZERO, ZERO), *parts, strict=True)
    return sympy.Add(*heads), sympy.Add(*neurons), sympy.Add(*norms)


def loosened(norm: Expr, counts: set[Expr], fractions: set[Expr]) -> Expr:
    """A sum of monomials that is no smaller. The symbols in `counts` are at least 1, and `fractions` at most 1."""
    total: dict[Expr, Expr] = {}
    for monomial, c in _terms(norm, UNIT).items():
        powers = monomial.as_powers_dict().items()
        large = counts | {1 + fraction for fraction in fractions}
        kept = (base**power for base, power in powers if base not in (large if power.is_negative else fractions))
        _add(total, {sympy.Mul(*kept): c})
    return sympy.Add(*(_rounded(c) * monomial for monomial, c in total.items()))


@functools.lru_cache(maxsize=4096)
def _terms(formula: Expr, power: Expr) -> _Terms:
    """Bounds |formula|^power, by √(a + b) ≤ √a + √b and by the largest coefficient of each monomial in a maximum."""
    if formula.is_number:
        return {UNIT: abs(formula) ** power}
    if formula.is_Pow and formula.exp.is_Rational and formula.exp > 0:
        return _terms(formula.base, power * formula.exp)
    total: dict[Expr, Expr] = {}
    if formula.is_Mul or (formula.is_Add and power.is_Integer and power > 1):
        factors = [_terms(part, power) for part in formula.args] if formula.is_Mul else [_terms(formula, UNIT)] * power
        return functools.reduce(_product, factors)
    if formula.is_Add and power <= 1:
        for part in formula.args:
            _add(total, _terms(part, power))
        return total
    if isinstance(formula, sympy.Max):
        for monomial, c in (term for part in formula.args for term in _terms(part, power).items()):
            total[monomial] = max(c, total.get(monomial, ZERO))
        return total
    return {abs(formula) ** power: UNIT}


def _add(total: dict[Expr, Expr], terms: _Terms) -> None:
    for monomial, c in terms.items():
        number, rest = monomial.as_coeff_Mul()
        total[rest] = total.get(rest, ZERO) + number * c


def _product(left: _Terms, right: _Terms) -> _Terms:
    total: dict[Expr, Expr] = {}
    for first, c in left.items():
        _add(total, {first * second: c * other for second, other in right.items()})
    return total


def _rounded(c: Expr) -> Expr:
    """Up, to a whole number or to one digit."""
    scale = sympy.Integer(10) ** max(0, -math.floor(math.log10(c))) if c > 0 else UNIT
    return sympy.ceiling(c * scale) / scale
