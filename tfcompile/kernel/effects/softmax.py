"""What softmax heads cost, beyond the linear attention that `core` bounds.

A pair has θ = τ/M, where the plan's M bounds the score's terms. It computes sinh(θ·s)/θ in place of s, from two terms
of about 1/(2θ) that nearly cancel, and rounding is charged on those.
"""

from dataclasses import replace

import sympy

from tfcompile.errors import CheckError
from tfcompile.ir.circuit import Average, HeadProduct, Mix, Piece, Read, Votes, Weight
from tfcompile.ir.linear import single
from tfcompile.kernel.analysis.sinks import COPIES, loudness, sink_score
from tfcompile.kernel.effects.core import Effect
from tfcompile.kernel.effects.machine import Machine, terms_in
from tfcompile.kernel.logic import TENSORS, Bound, Demand, lemmas
from tfcompile.kernel.weights.roundings import softmax_head_depth


def in_softmax(piece: Piece, machine: Machine, anywhere: bool, linear: Effect) -> Effect:
    """The effect of a piece by softmax heads, from its effect by linear attention."""
    if not piece.attends:
        return linear
    derivation, setting, name = machine.derivation, machine.setting, machine.setting.printer.form(linear.form)
    sink, tau = sink_score(setting.graph.n, setting.dtype), loudness(setting.graph.n, setting.dtype)
    rows, quiet = (derivation.constant(c) for c in (2 * setting.n.constant, setting.u.constant * sympy.exp(sink)))
    derivation.require(rows, quiet, Demand.SINK, "", "the sinks take all but a share u of each head's attention")
    swings = _swings(piece, machine, anywhere)
    terms, rank = max(map(terms_in, piece.reads)), sum(read.width for read in piece.reads) + 1
    depth = softmax_head_depth(setting.graph.n, setting.dtype, terms, rank, setting.n.constant + 1)
    found = replace(linear, depth=depth)
    if not swings:
        return found
    # As a multiple of u, since the number format alone decides it.
    square = derivation.constant(tau**2 / sympy.Rational(float(setting.u)) * setting.u.constant, "bounds (θ·s)²")
    about = f"the error of sinh(θ·s)/θ in {name}"
    bend = derivation.apply(lemmas.SINH, square, linear.magnitude, about=about, by=TENSORS)
    about = f"the terms of the softmax heads of {name}"
    swing = derivation.times(derivation.constant(1 / tau, "1/τ"), derivation.weighted(swings, about), about)
    pairs = derivation.apply(lemmas.COSH, square, swing, about=about, by=TENSORS)
    # Without a query, the pairs are the same function of the same rows at every token.
    alike = isinstance(piece, Average) and not any(weight.products for weight in piece.weights)
    spreads = [linear.spread, *[machine.spread_from(bend, name)] * (not alike)]
    return replace(
        found,
        error=derivation.total(linear.error, bend, about=f"the error of {name}, by softmax"),
        spread=machine.spread_sum([(derivation.unit, part) for part in spreads], name),
        magnitude=derivation.total(pairs, linear.magnitude, about=about),  # the latter is for any plain mean
    )


def _copied(machine: Machine, *reads: Read) -> None:
    """Demands that the copies of these channels are 0 on the sinks."""
    derivation, about = machine.derivation, "the channels that softmax heads read"
    sizes = (machine.magnitude(single(register), True) for read in reads for register in read.atoms)
    _bounded(machine, derivation.largest([derivation.unit, *sizes], about), COPIES, about)


def _bounded(machine: Machine, peak: Bound, site: str, about: str) -> Bound:
    """The plan's number at a site, which must exceed the peak even after it is rounded."""
    return machine.mask(site, peak, 2, about, f"the plan's number at {site} bounds {about}")


def _swings(piece: Piece, machine: Machine, anywhere: bool) -> list[tuple[Bound, Bound]]:
    """For each family of pairs: M, and the size of the values that it carries."""
    match piece:
        case Average():
            _copied(machine, *piece.gathered)
            return [swing for weight in piece.weights for swing in _of_weight(piece, weight, machine)]
        case HeadProduct():
            _copied(machine, *piece.gathered)
            return [_of_product(piece, machine, anywhere)]
        case Mix():
            return [swing for product in piece.products for swing in _swings(product, machine, True)]
        case Votes():
            _copied(machine, *piece.gathered)
            return []
    raise CheckError(f"{type(piece).__name__} is no piece that softmax heads compute")


def _of_product(piece: HeadProduct, machine: Machine, anywhere: bool) -> tuple[Bound, Bound]:
    (local, shared), derivation, about = piece.sides, machine.derivation, f"the scores in {piece.site}"
    own, other = machine.magnitude(local, anywhere), machine.magnitude(shared, True)
    if local.width == 1 and not piece.inner:
        return _bounded(machine, own, piece.site, about), other
    width = 1 if piece.inner else local.width
    ones = machine.setting.coordinates(width, derivation.unit, f"the values in {piece.site}")
    return _bounded(machine, derivation.apply(lemmas.PRODUCT, own, other, about=about), piece.site, about), ones


def _of_weight(piece: Average, weight: Weight, machine: Machine) -> list[tuple[Bound, Bound]]:
    derivation, about = machine.derivation, f"the scores in {weight.site}"
    if weight.curve is not None:
        raise CheckError(f"{weight.site} applies a function to a score, which softmax heads cannot")
    if weight.is_plain:
        if not machine.is_one(weight.offset):
            raise CheckError(f"{about} are shared, and are not exactly 1")
        return []
    # `core` has demanded that this exceeds the terms of every score.
    mask = derivation.define("mask", machine.plan.masks.get(weight.site, 0.0), f"bounds {about}")
    values = machine.magnitude(piece.value, True, piece.rows)
    return [(mask, derivation.times(machine.setting.gain(weight.scale), values, about))]
