"""The piece that computes each kind of node."""

from __future__ import annotations

from dataclasses import replace
from functools import singledispatch
from typing import cast

from tfcompile.compiler.lowering.scope import Scope
from tfcompile.ir import circuit as c
from tfcompile.ir import graph as g
from tfcompile.ir.choices import Blend, Branch, Choice, Given, Stage, Test, When, both_shares
from tfcompile.ir.constants import UNIT
from tfcompile.ir.estimates import ConsensusPoint, Estimated, Softmax
from tfcompile.ir.linear import Coefficient, Matrix, single
from tfcompile.ir.matrices import MatrixProduct

_FEW_RAMPS = 4  # an exact curve this small always goes into heads, which saves a layer


def by_heads(node: g.Node) -> bool:
    is_product = isinstance(node, g.Product | g.Inner) and not all(form.per_row for form in node.operands)
    return is_product or isinstance(node, g.Mean | g.Attend | MatrixProduct)


@singledispatch
def piece_of(node: g.Node, scope: Scope) -> c.Piece:
    raise TypeError(f"{type(node).__name__} is computed by no piece")


@piece_of.register
def _(node: g.Map, scope: Scope) -> c.Piece:
    return c.Activation(node.curve, scope.read(node.argument), scope.site_of(node))


@piece_of.register(g.Product)
@piece_of.register(g.Inner)
def _(node: g.Product | g.Inner, scope: Scope) -> c.Piece:
    left, right, inner = scope.read(node.left), scope.read(node.right), isinstance(node, g.Inner)
    return (c.HeadProduct if by_heads(node) else c.NeuronProduct)(left, right, inner, scope.site_of(node))


@piece_of.register(g.Mean)
@piece_of.register(g.Attend)
def _(node: g.Mean | g.Attend, scope: Scope) -> c.Piece:
    scope.flag(node.rows)
    weights, rest = [], node.weight
    for atom, scale in node.weight if node.weight.width == 1 and not scope.named_in(node.weight) else ():
        if isinstance(atom, g.Map) and not isinstance(scale, Matrix) and _suits_heads(scope, atom):
            weights.append(c.Weight(scale, atom.curve, *_score(scope, atom.argument), scope.site_of(atom, node)))
            rest -= g.form(atom).times(scale)
    if rest.terms:
        weights.append(c.Weight(UNIT, None, *_score(scope, rest), scope.site_of(node)))
    return c.Average(node.rows, tuple(weights), scope.read(node.value))


@piece_of.register
def _(node: ConsensusPoint, scope: Scope) -> c.Piece:
    mean = cast(c.Average, piece_of(g.Mean(node.rows, g.ONE, node.value), scope))
    site = scope.site_of(node)
    scope.shared.sites[site] = g.form(g.Mean(node.rows, g.ONE, node.value))
    return c.Consensus(node.rows, (replace(mean.weights[0], site=site),), mean.value)


@piece_of.register
def _(node: Estimated, scope: Scope) -> c.Piece:
    return c.Estimate(None, scope.read(node.estimate), "", node)


@piece_of.register
def _(node: Softmax, scope: Scope) -> c.Piece:
    last = node.curves[-1]
    return c.Estimate(last.curve, scope.read(last.argument), scope.site_of(last), node)


@piece_of.register
def _(node: Choice, scope: Scope) -> c.Piece:
    return c.Shares(scope.read(single(Stage(node, "votes"))))


@piece_of.register
def _(node: Stage, scope: Scope) -> c.Piece:
    if node.kind == "votes":
        return c.Votes(scope.read(single(Stage(node.choice, "tally"))))
    return c.Tally(node.choice, tuple(map(scope.read, node.choice.losses)), scope.site_of(node.choice))


@piece_of.register
def _(node: Blend, scope: Scope) -> c.Piece:
    return c.Mix(scope.read(node.weights), tuple(map(scope.read, node.candidates)), scope.site_of(node))


@piece_of.register
def _(node: Test, scope: Scope) -> c.Piece:
    return c.BranchWeight(scope.read(node.value), scope.site_of(node))


@piece_of.register
def _(node: Branch, scope: Scope) -> c.Piece:
    return c.BranchFlag(scope.read(node.test.value), node.side, scope.site_of(node.test))


@piece_of.register
def _(node: Given, scope: Scope) -> c.Piece:
    return c.Gate(scope.read(node.value), scope.read(single(node.branch)), True, scope.site_of(node))


@piece_of.register
def _(node: When, scope: Scope) -> c.Piece:
    sides = []
    for branch, form in zip(node.branches, node.operands, strict=True):
        with scope.shared.inside(branch):
            sides.append(scope.read(form))
    return c.Mix(both_shares(scope.read(single(node.test)), scope.read(g.ONE)), tuple(sides), scope.site_of(node))


def _is_score(scope: Scope, node: g.Node) -> bool:
    varies = scope.outer is None or scope.level in node.free
    by_row = isinstance(node, g.Inner) and node.left.per_row and not node.right.per_row
    return isinstance(node, g.Pairing) or (varies and by_row)


def _suits_heads(scope: Scope, node: g.Map) -> bool:
    small = node.curve.smooth == 0 and len(node.curve.ramps) <= _FEW_RAMPS
    paired = any(isinstance(atom, g.Pairing) for atom in node.argument.atoms)  # no register can hold that
    wanted = scope.shared.style.target.curves_in_heads and (small or scope.shared.style.functions == "heads")
    return paired or (wanted and any(_is_score(scope, atom) for atom in node.argument.atoms))


def _score(scope: Scope, form: g.Form) -> tuple[tuple[tuple[Coefficient, c.Read, c.Read], ...], c.Read]:
    scores = form.only(lambda atom: form.width == 1 and _is_score(scope, atom) and not scope.named_in(form))
    sides = (
        (scale, (atom.key, atom.query) if isinstance(atom, g.Pairing) else atom.operands) for atom, scale in scores
    )
    products = tuple((scale, scope.read(key), scope.read(query)) for scale, (key, query) in sides)
    return products, scope.read(form - scores)
