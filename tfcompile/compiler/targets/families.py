"""Families of neurons and of heads, at the level of whole registers.

The emitter expands a family into coordinates, and `sizes` derives formulas from the same family.

A read is a matrix with a row for each coordinate, over the channels of the stream. An output is given as a read too:
its row i is the direction in which coordinate i is added to the stream. A read of width 1 serves every coordinate.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from sympy import Expr

from tfcompile.ir.circuit import Read, Register, Write
from tfcompile.ir.constants import UNIT, ZERO
from tfcompile.ir.curve import RELU, Curve
from tfcompile.ir.graph import Rows
from tfcompile.ir.linear import single, zero

ReadPairs: TypeAlias = tuple[tuple[Read, Read], ...]

ONE = single(Register(2, 1, False))  # every circuit holds the constant 1 in its third register
NOTHING: Read = zero(1)


@dataclass(frozen=True)
class Parameters:
    """What a family needs beyond its piece: numbers for the emitter, and formulas for `sizes`."""

    n: Expr
    dtype: str
    count: Callable[[Rows], Expr]
    mask: Callable[[str], Expr]  # by site; it is positive


@dataclass(frozen=True)
class Neurons:
    """Neurons that add curve(input[i] + scale · shared) along output[i], for each coordinate i.

    Each ramp of the curve takes one neuron a coordinate. The table at `site` stands in for the curve's smooth part.
    """

    input: Read
    output: Read
    curve: Curve = RELU
    site: str = ""
    shared: Read = NOTHING
    scale: Expr = UNIT  # positive
    limit: Expr | None = None  # beyond ± this the curve goes on as a constant, by two more ramps


@dataclass(frozen=True)
class Attention:
    """The mean over rows of curve(Σ ⟨query, key⟩) · value, which is added along the output.

    It says what to compute, and each target builds it from heads in its own way.
    """

    scores: ReadPairs  # queries with keys
    value: Read
    output: Read
    site: str
    rows: Rows | None = None  # None is all tokens
    curve: Curve | None = None  # None is linear attention
    coordinatewise: bool = False  # whether each coordinate of the reads makes an attention of its own
    plain: bool = False  # whether the score is 1
    own: bool = False  # whether a decoder's token attends to itself alone
    stride: int = 1  # above 1, the coordinates are the entries of a matrix of this size, which multiplies the value

    @property
    def count(self) -> int:
        """The number of attentions that this stands for."""
        return max(self.output.width, self.scores[0][0].width * self.own) if self.coordinatewise else 1


@dataclass(frozen=True)
class Heads:
    """For each of the attentions, one head for each ramp (side, knot, weight) of `curve`.

    The head's score is side · Σ ⟨query, key⟩ − knot, less `mask` at the tokens outside the attention's rows.
    Its output is weight · share times the attention's.
    """

    attention: Attention
    curve: Curve
    mask: Expr = ZERO  # negative where those tokens are to attract the attention
    share: Expr = UNIT  # positive


def unit(write: Write) -> Read:
    """Return the write's constant 1. Inside a branch, that is 0 wherever the branch is not taken."""
    return ONE if write.unit is None else single(write.unit)
