"""Each piece of a circuit, as families of neurons or of attention. This is the same for every target."""

from collections.abc import Iterator
from functools import singledispatch

from sympy import Integer, Rational

from tfcompile.compiler.targets.families import ONE, Attention, Neurons, Parameters, unit
from tfcompile.ir import circuit as c
from tfcompile.ir.causal import Limited
from tfcompile.ir.choices import EDGE, STEEPNESS
from tfcompile.ir.circuit import Read, Write
from tfcompile.ir.constants import UNIT
from tfcompile.ir.curve import IDENTITY, RELU, SQUARE
from tfcompile.ir.linear import Matrix, matrix, single
from tfcompile.ir.registers import Side

_SIDES = (UNIT, -UNIT)


def output_of(write: Write) -> Read:
    """Where each coordinate of the piece's value goes: the write's gain, transposed."""
    gain = write.gain
    if isinstance(gain, Matrix):
        gain = matrix(gain.columns, gain.rows, {(j, i): entry for i, j, entry in gain.entries})
    return single(write.target).times(gain)


def coordinates(read: Read) -> list[Read]:
    return [read.times(matrix(1, read.width, {(0, i): UNIT})) for i in range(read.width)]


@singledispatch
def neurons(piece: c.Piece, write: Write, parameters: Parameters) -> Iterator[Neurons]:
    """Yield the families of neurons that compute a write's piece. They all have the same width."""
    raise TypeError(f"{write.label} is no piece of the MLP")


@neurons.register
def _(piece: c.Clear, write: Write, parameters: Parameters) -> Iterator[Neurons]:
    held = single(write.target)
    yield Neurons(held, held.times(-UNIT), IDENTITY)


@neurons.register
def _(piece: c.Activation, write: Write, parameters: Parameters) -> Iterator[Neurons]:
    yield Neurons(piece.argument, output_of(write), piece.curve or IDENTITY, piece.site)


@neurons.register
def _(piece: Limited, write: Write, parameters: Parameters) -> Iterator[Neurons]:
    yield Neurons(
        piece.argument, output_of(write), piece.curve or IDENTITY, piece.site, limit=parameters.mask(piece.limit)
    )


@neurons.register
def _(piece: c.NeuronProduct, write: Write, parameters: Parameters) -> Iterator[Neurons]:
    for side in _SIDES:
        right, output = piece.right.times(side), output_of(write).times(side * Rational(1, 4))
        if piece.left.width == right.width:
            yield Neurons(piece.left + right, output, SQUARE, piece.site)
        else:
            yield Neurons(right, output, SQUARE, piece.site, shared=piece.left)


@neurons.register
def _(piece: c.Tally, write: Write, parameters: Parameters) -> Iterator[Neurons]:
    for own, output in zip(piece.losses, coordinates(output_of(write)), strict=True):
        yield Neurons(unit(write), output.times(Integer(2)))
        for other in piece.losses:
            yield Neurons(own - other, output.times(-1 / piece.choice.ramp))


@neurons.register
def _(piece: c.Shares, write: Write, parameters: Parameters) -> Iterator[Neurons]:
    remaining = unit(write)
    for vote, output in zip(coordinates(piece.argument), coordinates(output_of(write)), strict=True):
        yield Neurons(remaining, output)
        remaining -= vote
        yield Neurons(remaining, output.times(-UNIT))


@neurons.register
def _(piece: c.BranchWeight, write: Write, parameters: Parameters) -> Iterator[Neurons]:
    for knot, sign in ((EDGE, 1), (1 - EDGE, -1)):
        yield Neurons(piece.argument - unit(write).times(knot), output_of(write).times(sign / (1 - 2 * EDGE)))


@neurons.register
def _(piece: c.BranchFlag, write: Write, parameters: Parameters) -> Iterator[Neurons]:
    favour = piece.argument if piece.side else unit(write) - piece.argument
    yield Neurons(unit(write).times(EDGE) - favour, output_of(write).times(STEEPNESS))


@neurons.register
def _(piece: c.Gate, write: Write, parameters: Parameters) -> Iterator[Neurons]:
    if write.target.side is Side.ROW:  # a row serves every later prefix, whichever branch that takes
        yield Neurons(piece.argument, output_of(write), IDENTITY)
        return
    closing, mask = piece.shut.times(-UNIT), parameters.mask(piece.site)
    for side in _SIDES:
        yield Neurons(piece.argument.times(side), output_of(write).times(side), shared=closing, scale=mask)


@singledispatch
def attentions(piece: c.Piece, write: Write) -> Iterator[Attention]:
    """Yield the attentions whose sum is a write's piece."""
    raise TypeError(f"{write.label} is no piece of the attention")


@attentions.register
def _(piece: c.HeadProduct, write: Write) -> Iterator[Attention]:
    local, shared = piece.sides
    if local.width == 1 and not piece.inner:
        yield Attention(((local, ONE),), shared, output_of(write), piece.site)
    else:
        yield Attention(((local, shared),), ONE, output_of(write), piece.site, coordinatewise=not piece.inner)


@attentions.register
def _(piece: c.Votes, write: Write) -> Iterator[Attention]:
    yield Attention(((ONE, piece.argument),), ONE, output_of(write), "", curve=RELU, coordinatewise=True)


@attentions.register
def _(piece: c.Mix, write: Write) -> Iterator[Attention]:
    for product in piece.products:
        yield from attentions(product, write)


@attentions.register
def _(piece: c.Average, write: Write) -> Iterator[Attention]:
    for weight in piece.weights:
        products = ((shared, row.times(factor)) for factor, row, shared in weight.products)
        yield Attention(
            scores=(*products, (ONE, weight.offset)),
            value=piece.value,
            output=output_of(write).times(weight.scale),
            site=weight.site,
            rows=piece.rows,
            curve=weight.curve,
            coordinatewise=weight.offset.width > 1,
            plain=weight.is_plain,
        )
