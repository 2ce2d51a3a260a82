"""The error of a Llama's own pieces, and what its heads and neurons change in the error of the others.

`weights.pinning` shows that every RMSNorm passes the channels on unchanged. A neuron then adds silu(gate)·up, so:

- silu(a)·b − silu(−a)·b is a·b. The two terms have one sign, so together they are no larger than that.
- silu(32)·b/32 is b.
- silu(K·t)/K is within 0.28/K of relu(t).
"""

from dataclasses import replace

import sympy

from tfcompile.errors import CertificationError, CheckError
from tfcompile.format.llama import SHARPNESS
from tfcompile.ir import circuit as c
from tfcompile.ir import graph as g
from tfcompile.ir.bilinear import Bilinear
from tfcompile.ir.constants import UNIT
from tfcompile.ir.estimates import ConsensusPoint
from tfcompile.ir.linear import row_length, single
from tfcompile.ir.llama import Adopt, Polynomial
from tfcompile.ir.separation import separated
from tfcompile.kernel.effects.core import Effect, activation, product_error
from tfcompile.kernel.effects.estimates import as_exact
from tfcompile.kernel.effects.machine import Machine, terms_in
from tfcompile.kernel.logic import TENSORS, lemmas
from tfcompile.kernel.weights.roundings import copy_depth, gated_depth, sum_depth, uniform_head_depth


def polynomial(piece: Polynomial, machine: Machine, anywhere: bool) -> Effect:
    """Each product errs by the product rule, times the norm of its tensor."""
    derivation, setting, unit, rest = machine.derivation, machine.setting, machine.derivation.unit, piece.rest
    form, depths, terms = machine.form(rest), [copy_depth(sum_depth(terms_in(rest)))], 1
    errors, magnitudes = [(unit, machine.error(rest, True))], [(unit, machine.magnitude(rest, True))]
    for gain, tensor, left, right in piece.products:
        node = Bilinear(tensor, machine.form(left), machine.form(right))
        form, about = form + g.form(node).times(gain), f"the terms of {setting.printer.name(node)}"
        factor = derivation.times(setting.gain(gain), setting.tensor_norm(node), about)
        sizes = machine.ranges.size(node.left), machine.ranges.size(node.right)
        errors.append(
            (factor, product_error(machine, sizes, (machine.error(left, True), machine.error(right, True)), node))
        )
        computed = machine.magnitude(left, True), machine.magnitude(right, True)
        magnitudes.append((factor, derivation.apply(lemmas.PRODUCT, *computed, about=about)))
        depths.append(gated_depth(_depth(left), _depth(right)))
        terms += 2 * row_length(tensor) * row_length(gain)
    if piece.meaning is not None:
        if separated(piece.meaning) is not form:
            raise CheckError(f"the products for {setting.printer.form(piece.meaning)} add up to something else")
        form = piece.meaning
        _refuse_straightened(form, machine)
    name = setting.printer.form(form)
    error, magnitude = (
        derivation.weighted(errors, f"the error of {name}"),
        derivation.weighted(magnitudes, f"the terms of {name}"),
    )
    return Effect(form, error, machine.no_spread, magnitude, max(depths), terms)


def _depth(read: c.Read) -> int:
    return sum_depth(terms_in(read), len(read.atoms) == 1 and read is single(read.atoms[0]))


def _refuse_straightened(form: g.Form, machine: Machine) -> None:
    """A loop's rule may continue a curve along its tangents. A table can follow that, and products cannot."""
    for node in g.walk([form]):
        if node in machine.ranges.windows and separated(g.form(node)) is not g.form(node):
            cause = f"the loop's rule needs {machine.setting.printer.name(node)} to be straight far from the minimizer"
            raise CertificationError(cause, "give the loop a number of steps, or try the decoder")


def adopt(piece: Adopt, machine: Machine, anywhere: bool) -> Effect:
    """From here on the exact value is the stored one."""
    if piece.curve is not None or piece.argument.per_row:
        raise CheckError("a shared value is not adopted as it stands")
    form = as_exact(ConsensusPoint(machine.form(piece.argument), piece.rows), piece.argument, machine)
    return replace(activation(piece, machine, anywhere), form=form, error=machine.derivation.zero)


def in_llama(piece: c.Piece, machine: Machine, anywhere: bool, effect: Effect) -> Effect:
    """Counts the roundings of a Llama's heads and ramps, and adds the distance of silu from the ReLU."""
    derivation, setting = machine.derivation, machine.setting
    if isinstance(piece, c.Average):
        weight = piece.weights[0]
        plain = piece.weights == (c.Weight(UNIT, None, (), weight.offset, weight.site),)
        if not (plain and machine.is_one(weight.offset)) or machine.is_partial(piece.rows):
            raise CheckError("a head of a Llama takes another mean than the plain one over the prefix")
        return replace(effect, depth=uniform_head_depth(setting.n.constant, terms_in(piece.value)), terms=1)
    if not isinstance(piece, c.Activation) or effect.ramps is None:
        return effect
    name = setting.printer.form(effect.form)
    about = f"the distance of silu from the ReLUs of {name}"
    # As a multiple of u, since K is fixed like the number format.
    softness = derivation.constant(setting.u.constant / sympy.Rational(float(setting.u)) / SHARPNESS, "1/K")
    each = derivation.apply(lemmas.SILU, effect.ramps, softness, about=about, by=TENSORS)
    gap = setting.coordinates(effect.form.width, each, about)
    return replace(
        effect,
        error=derivation.total(effect.error, gap, about=f"the error of {name}, by silu"),
        magnitude=derivation.total(effect.magnitude, gap, about=f"the terms of {name}, by silu"),
        depth=gated_depth(sum_depth(terms_in(piece.argument) + 1), sum_depth(1)),
    )
