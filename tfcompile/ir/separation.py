"""Identities that rewrite a value for a Llama, whose heads take only plain means. The checker trusts them.

A polynomial in local and shared values is a sum of terms T(local, shared), for tensors T. Its mean over the rows is
the sum of the T(mean(local), shared). A value is *local* if it depends on its own row alone.
"""

import functools
import itertools
from collections import defaultdict
from typing import TypeAlias

import sympy
from sympy import Expr

from tfcompile.errors import CertificationError
from tfcompile.ir import graph as g
from tfcompile.ir.bilinear import Bilinear, Tensor, bilinear, tensor_of
from tfcompile.ir.constants import UNIT, ZERO
from tfcompile.ir.curve import Curve, T, curve
from tfcompile.ir.identities import is_local
from tfcompile.ir.linear import Coefficient, compose, entries, zero

_Terms: TypeAlias = list[tuple[g.Form, g.Form, Tensor]]  # Σ tensor(per-row factor, shared factor)
_DEGREE = 8  # up to which a polynomial curve is built from products
_ENTRIES = 2**20  # of one tensor


class Inseparable(CertificationError):
    """A mean reads this node at each row, and it is no polynomial in local and shared values."""

    def __init__(self, node: g.Node, cause: str) -> None:
        super().__init__(cause)
        self.node = node


def separated(form: g.Form) -> g.Form:
    """The same value, in which every product is `Bilinear`, and every mean is the plain mean of a local value.

    The factors of its products are the graph's own values, or are separated already.
    """
    return _merged(form.substitute(_separated))


def _merged(form: g.Form) -> g.Form:
    """Products of the same two shared values become one. So the three products of means in a covariance are one."""
    groups: dict[tuple[g.Form, g.Form], list[tuple[g.Form, Tensor]]] = defaultdict(list)
    for atom, c in form:
        if isinstance(atom, Bilinear) and not atom.per_row:
            (s, left), (r, right) = map(_unscaled, atom.operands)
            tensor = _times(compose(s * r, c), atom.width, _tensor(atom))
            if right.digest < left.digest:
                left, right, tensor = right, left, {(i, b, a): entry for (i, a, b), entry in tensor.items()}
            groups[left, right].append((g.form(atom).times(c), tensor))
    for (left, right), terms in (group for group in groups.items() if len(group[1]) > 1):
        sums = defaultdict[tuple[int, int, int], Expr](lambda: ZERO)
        for term, tensor in terms:
            form -= term
            for (i, a, b), entry in tensor.items():
                sums[(i, b, a) if left is right and b < a else (i, a, b)] += entry
        form += bilinear(sums, form.width, left, right)
    return form


def _unscaled(form: g.Form) -> tuple[Expr, g.Form]:
    scale = form.ratio(bare := g.form(form.atoms[0]))
    return (UNIT, form) if scale is None else (scale, bare)


@functools.lru_cache(maxsize=2**12)
def _separated(node: g.Node) -> g.Form:
    if isinstance(node, g.Mean) and not (node.weight is g.ONE and is_statistic(node.value)):
        result = _mean(node.rows, bilinear(_tensor(g.Product(*node.operands)), node.width, *node.operands))
    else:
        result = _as_products(node)
    return result if result is g.form(node) else separated(result)


def is_statistic(value: g.Form) -> bool:
    """Whether a head can take its mean as it stands."""
    return value is g.form(value.atoms[0]) and value.per_row and is_local(value.atoms[0])


def _tensor(node: g.Node) -> Tensor:
    return tensor_of(node) or {}


def _as_products(node: g.Node) -> g.Form:
    """Of a product, of linear attention, and of a polynomial curve. Any other node stays as it is."""
    if (tensor := tensor_of(node)) is not None:
        return bilinear(tensor, node.width, *node.operands)
    if isinstance(node, g.Attend):
        if (score := node.score) is None:
            raise Inseparable(node, "it applies a function to the score of a query and a row")
        pairs, place = _outer(node.value, score.key)
        tensor = {(i, place[i, b], b): UNIT for i, b in place}
        return bilinear(tensor, node.width, separated(_mean(node.rows, pairs)), score.query)
    if isinstance(node, g.Map) and 0 < len(factors := _polynomial(node.curve)) <= _DEGREE + 1:
        powers, each = [g.constant(UNIT, node.width), node.argument], {(i, i, i): UNIT for i in range(node.width)}
        for k in range(2, len(factors)):
            powers.append(bilinear(each, node.width, powers[k // 2], powers[k - k // 2]))
        return sum((power.times(c, node.width) for power, c in zip(powers, factors, strict=False)), zero(node.width))
    return g.form(node)


def _polynomial(function: Curve) -> list[Expr]:
    """The factor of each power, the lowest first; none for another curve. A curve keeps its linear term as ramps."""
    slope = curve(function.ramps).linear_slope()
    if slope is None or not function.smooth.is_polynomial(T):
        return []
    return list(sympy.Poly(function.smooth + slope * T, T).all_coeffs()[::-1])


def _mean(rows: g.Rows, value: g.Form) -> g.Form:
    """Inside a loop, all that the loop leaves unchanged counts as local. So its mean is taken once, before the loop."""
    level, total = max(g.free(value), default=-1), zero(value.width)
    for each, shared, tensor in _terms(value, level):
        if each is not g.ONE:
            each = g.form(g.Mean(rows, g.ONE, each)) if level < 0 else separated(_mean(rows, each))
        total += bilinear(tensor, value.width, each, shared)
    return total


def _terms(value: g.Form, level: int) -> _Terms:
    steady = value.only(lambda atom: level >= 0 and level not in atom.free)
    steady = steady if steady.per_row else zero(value.width)
    shared = (value - steady).only(lambda atom: not atom.per_row)
    terms = [_alone(steady)] * bool(steady.terms) + [_alone(shared)] * bool(shared.terms)
    for atom, c in value - shared - steady:
        if level < 0 and is_local(atom) and not isinstance(atom, Bilinear):  # so that means share their products
            parts = [_alone(g.form(atom))]
        elif (tensor := tensor_of(atom)) is not None:
            parts = _product(atom, tensor, *(_terms(form, level) for form in atom.operands))
        elif (product := _as_products(atom)) is not g.form(atom):
            parts = _terms(product, level)
        elif isinstance(atom, g.State | g.Result):
            raise Inseparable(atom, "a mean reads a loop's state at each row")
        elif isinstance(atom, g.Map) and _polynomial(atom.curve):
            raise Inseparable(atom, f"a mean reads a power above {_DEGREE} of a value that depends on other rows")
        else:
            raise Inseparable(atom, "a mean reads a nonlinear function of a value that depends on other rows")
        terms += [(each, shared, _times(c, atom.width, tensor)) for each, shared, tensor in parts]
    return _collected(terms)


def _alone(form: g.Form) -> tuple[g.Form, g.Form, Tensor]:
    if form.per_row:
        return form, g.ONE, {(i, i, 0): UNIT for i in range(form.width)}
    if (known := g.constants(form)) is not None:
        return g.ONE, g.ONE, {(i, 0, 0): c for i, c in enumerate(known)}
    return g.ONE, form, {(i, 0, i): UNIT for i in range(form.width)}


def _times(c: Coefficient, width: int, tensor: Tensor) -> Tensor:
    rows, sums = defaultdict(list), defaultdict[tuple[int, int, int], Expr](lambda: ZERO)
    for i, j, factor in entries(c, width):
        rows[j].append((i, factor))
    for (j, a, b), entry in tensor.items():
        for i, factor in rows[j]:
            sums[i, a, b] += factor * entry
    return sums


def _collected(terms: _Terms) -> _Terms:
    """Terms with the same factors become one."""
    sums: dict[tuple[g.Form, g.Form], dict[tuple[int, int, int], Expr]] = {}
    for each, shared, tensor in terms:
        total = sums.setdefault((each, shared), {})
        total |= {place: total.get(place, ZERO) + c for place, c in tensor.items()}
    return [(*factors, tensor) for factors, tensor in sums.items() if any(c != 0 for c in tensor.values())]


def _product(node: g.Node, tensor: Tensor, lefts: _Terms, rights: _Terms) -> _Terms:
    """T(A(p, s), B(q, r)) is linear in the products of p and q, and in those of s and r."""
    terms: _Terms = []
    for (p, s, first), (q, r, second) in itertools.product(lefts, rights):
        if p is g.ONE and q is g.ONE:
            factors = (
                bilinear(t, f.width, g.ONE, v) for t, f, v in zip((first, second), node.operands, (s, r), strict=True)
            )
            terms += [_alone(whole)] if (whole := bilinear(tensor, node.width, *factors)).terms else []
            continue
        (each, at_row), (shared, at_token) = _outer(p, q), _outer(s, r)
        of_left, of_right = _by_coordinate(first), _by_coordinate(second)
        if sum(len(of_left[a]) * len(of_right[b]) for _, a, b in tensor) > _ENTRIES:
            raise Inseparable(node, f"the polynomial in a mean has more than {_ENTRIES:,} terms")
        sums = defaultdict[tuple[int, int, int], Expr](lambda: ZERO)
        for (i, a, b), c in tensor.items():
            for (j, k, x), (m, n, y) in itertools.product(of_left[a], of_right[b]):
                sums[i, at_row[j, m], at_token[k, n]] += c * x * y
        terms.append((each, shared, sums))
    return terms


def _by_coordinate(tensor: Tensor) -> dict[int, list[tuple[int, int, Expr]]]:
    found = defaultdict(list)
    for (i, a, b), c in tensor.items():
        found[i].append((a, b, c))
    return found


def _outer(left: g.Form, right: g.Form) -> tuple[g.Form, dict[tuple[int, int], int]]:
    """The products left[a]·right[b], and the coordinate of each. Those of a value with itself are kept once."""
    if right.digest < left.digest:
        whole, place = _outer(right, left)
        return whole, {(a, b): i for (b, a), i in place.items()}
    pairs = itertools.product(range(left.width), range(right.width))
    place = {pair: i for i, pair in enumerate(pair for pair in pairs if left is not right or pair[0] <= pair[1])}
    whole = bilinear({(i, *pair): UNIT for pair, i in place.items()}, len(place), left, right)
    return whole, (place | {(b, a): i for (a, b), i in place.items()} if left is right else place)
