"""The error of a decoder's own pieces, and what its heads change in the error of the others.

The reference is a token t whose prefix meets the assumptions. Its heads add up terms from tokens 1 to t, and divide by
t. A head that reads the token's own values has a key of t, which undoes that, and a mask that silences all others.
"""

from dataclasses import replace

from sympy import Expr

from tfcompile.errors import CheckError
from tfcompile.ir import circuit as c
from tfcompile.ir import graph as g
from tfcompile.ir.causal import Compose, Diluted, Gather, Limited, Rescale, TurnedProduct
from tfcompile.ir.constants import UNIT, greatest
from tfcompile.ir.linear import single
from tfcompile.ir.matrices import MatrixProduct
from tfcompile.ir.registers import Side
from tfcompile.kernel.effects.core import Effect, activation, product_error, score
from tfcompile.kernel.effects.machine import Machine, terms_in
from tfcompile.kernel.logic import Bound, lemmas
from tfcompile.kernel.weights.roundings import KEY_ROUNDINGS, neuron_depth, own_head_depth, relu_head_depth, score_depth


def limited(piece: Limited, machine: Machine, anywhere: bool) -> Effect:
    """The two ReLUs at the limits are exactly 0, since the argument does not reach them."""
    read, about = piece.argument, f"the argument {machine.text(piece.argument)}"
    purpose = f"{about} stays within its limit"
    machine.mask(piece.limit, machine.magnitude(read, anywhere), neuron_depth(terms_in(read)), about, purpose)
    found = activation(piece, machine, anywhere)
    return replace(found, terms=found.terms + 2)


def compose(piece: Compose, machine: Machine, anywhere: bool) -> Effect:
    """The product rule holds for matrices in the Frobenius norm, and so it does for their entries' magnitudes."""
    node = MatrixProduct(*map(machine.form, piece.reads))
    left, right = (machine.ranges.size(form) for form in node.operands)
    error = product_error(
        machine, (left, right), (machine.error(piece.left, True), machine.error(piece.right, True)), node
    )
    name, sizes = machine.setting.printer.name(node), (machine.magnitude(read, True) for read in piece.reads)
    magnitude = machine.derivation.apply(lemmas.PRODUCT, *sizes, about=f"the terms of {name}")
    depth = _own(machine, piece.left, piece.right, piece.site)
    return Effect(single(node), error, machine.no_spread, magnitude, depth, 2 * machine.setting.count(node.size))


def gather(piece: Gather, machine: Machine, anywhere: bool) -> Effect:
    """Copy p of the column gets the score of row p."""
    if not machine.is_one(piece.value):
        raise CheckError("a column is gathered with another value than 1")
    found = score(machine, piece.weights[0], None, False, f"the column of {piece.weights[0].site}")
    return replace(found, depth=relu_head_depth(machine.setting.n.constant, found.depth, 1))


def rescale(piece: Rescale, machine: Machine, anywhere: bool) -> Effect:
    """The heads gave s times a value, with s times its error. One head multiplies both by 1/s."""
    read, atoms = piece.argument, machine.form(piece.argument).atoms
    whole = len(read.atoms) == len(atoms) == 1 and read is single(read.atoms[0]) and machine.cell(read.atoms[0]).diluted
    if not (whole and isinstance(node := atoms[0], Diluted) and node.rows is piece.rows):
        raise CheckError(f"{machine.text(read)} is not what heads have just left of a mean over those rows")
    n, about = machine.setting.n.constant, f"the scores in {piece.site}"
    _silenced(machine, machine.derivation.constant(n**2), 1, piece.site, about)
    error, magnitude = machine.error(read, True), machine.magnitude(read, True)
    return Effect(node.value, error, machine.no_spread, magnitude, own_head_depth(n, 1, 1), 1)


def in_decoder(piece: c.Piece, machine: Machine, anywhere: bool, effect: Effect) -> Effect:
    """Demands the masks of the heads that read their own token, and counts their roundings."""
    match piece:
        case c.HeadProduct():
            scores, values = piece.reads[:: -1 if isinstance(piece, TurnedProduct) else 1]
            terms = 2 * machine.setting.count(scores.width) if piece.inner else 2
            return replace(effect, depth=_own(machine, scores, values, piece.site), terms=terms)
        case c.Mix():
            depths = [_own(machine, piece.weights, candidate, piece.site) for candidate in piece.candidates]
            return replace(effect, depth=greatest(*depths))
        case c.Consensus():
            return replace(effect, depth=_own(machine, piece.weights[0].offset, piece.value, piece.weights[0].site))
        case c.Average():
            effect = replace(effect, depth=effect.depth + 2 * greatest(*(_split(machine, w) for w in piece.weights)))
            if isinstance(piece, Gather) or machine.is_partial(piece.rows):
                node = Diluted(effect.form, None if isinstance(piece, Gather) else piece.rows)
                return replace(effect, form=g.form(node), diluted=True)
    return effect


def _split(machine: Machine, weight: c.Weight) -> Expr:
    """What a score gains in roundings, as its offset is read partly at the row and partly at the attending token."""
    in_column = any(register.side is Side.COLUMN for register in weight.offset.atoms)
    return terms_in(weight.offset) + UNIT + (machine.setting.n.constant if in_column else 0)


def _own(machine: Machine, scores: c.Read, values: c.Read, site: str) -> Expr:
    """For heads with the score ±a·j at token j, for a coordinate a of `scores`. Returns their depth."""
    about, n = f"the scores in {site}", machine.setting.n
    peak = machine.derivation.times(machine.derivation.constant(n.constant), machine.magnitude(scores, True), about)
    _silenced(machine, peak, terms_in(scores), site, about)
    return own_head_depth(n.constant, terms_in(scores), terms_in(values))


def _silenced(machine: Machine, peak: Bound, terms: int, site: str, about: str) -> None:
    depth = score_depth(terms, 1, 2) + KEY_ROUNDINGS
    machine.mask(site, peak, depth, about, f"the mask silences every other token in {site}")
