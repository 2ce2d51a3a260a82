"""Identities that move shared values out of a mean's keys and values, which a decoder needs. The checker trusts them.

A value is *local* if it depends on its own row alone.
"""

import functools

from tfcompile.ir import graph as g
from tfcompile.ir.bilinear import Bilinear
from tfcompile.ir.choices import Given
from tfcompile.ir.estimates import Softmax
from tfcompile.ir.linear import spread_matrix, zero


@functools.lru_cache(maxsize=2**12)
def is_local(node: g.Node) -> bool:
    if isinstance(node, g.One | g.Features | g.Label):
        return True
    pointwise = isinstance(node, Given | g.Map | g.Product | g.Inner | Softmax | Bilinear)
    return pointwise and node.per_row and all(is_local(atom) for form in node.operands for atom in form.atoms)


def shared_part(form: g.Form) -> g.Form:
    """The terms that are the same at every row, without the constant."""
    return form.only(lambda atom: not (atom.per_row or is_local(atom)))


def is_score(node: g.Node) -> bool:
    """Whether it is ⟨z + m, w⟩, for a local z and shared m and w."""
    if not isinstance(node, g.Inner) or not node.left.per_row or node.right.per_row:
        return False
    return all(is_local(atom) or not atom.per_row for atom in node.left.atoms)


def expanded(node: g.Node) -> g.Form:
    """A form with the same value on all data. It is the node itself where no identity applies."""
    if isinstance(node, g.Mean):
        return _mean(node.rows, node.weight, node.value, swapped=False)
    if isinstance(node, g.Inner) and is_score(node) and (shared := shared_part(node.left)).terms:
        return g.form(g.Inner(node.left - shared, node.right)) + g.form(g.Inner(shared, node.right))
    return g.form(node)


def _mean(rows: g.Rows, weight: g.Form, value: g.Form, swapped: bool) -> g.Form:
    """By mean(a·m) = mean(a)·m and mean(a·⟨z, w⟩) = ⟨mean(a·z), w⟩ for shared m and w, and by a·b = b·a."""
    local, shared = value.only(is_local), shared_part(value)
    scores = value.only(lambda atom: weight.width == 1 and is_score(atom) and not is_local(atom))
    total, rest = zero(value.width), value - local - shared - scores
    if local.terms:
        total += g.form(g.Mean(rows, weight, local))
    if shared.terms:
        total += g.form(g.Product(g.form(g.Mean(rows, weight, g.ONE.times(spread_matrix(weight.width)))), shared))
    for score, c in scores:
        left, right = score.operands
        total += g.form(g.Inner(_mean(rows, weight, left, swapped), right)).times(c)
    if rest.terms and swapped:
        total += g.form(g.Mean(rows, weight, rest))
    elif rest.terms:
        total += _mean(
            rows, rest, weight if weight.width == rest.width else weight.times(spread_matrix(rest.width)), True
        )
    return total
