"""The pieces that only a decoder's circuit has.

A decoder's token t runs the program on rows 1 to t. It reads a product of two of its own values by attending to itself.
"""

from dataclasses import dataclass

from tfcompile.errors import InputError
from tfcompile.format.records import stored_as
from tfcompile.ir import circuit as c
from tfcompile.ir import graph as g
from tfcompile.ir.registers import Read
from tfcompile.ir.rows import Rows


@stored_as("Limit", "curve", "argument", "site", "limit")
@dataclass(frozen=True)
class Limited(c.Activation):
    """The curve, continued as a constant where its argument passes ± the plan's mask at the site `limit`.

    That never happens on a prefix that meets the assumptions. On other prefixes it keeps a loop's state finite.
    """

    limit: str


@stored_as("Turned", "left", "right", "inner", "site")
@dataclass(frozen=True)
class TurnedProduct(c.HeadProduct):
    """A product whose right side gives the scores. In a decoder's other products the left side does."""


@stored_as("Compose", "left", "right", "site")
@dataclass(frozen=True)
class Compose(c.Piece):
    """A square matrix times a matrix or a vector, each column after column. The left side gives the scores."""

    left: Read
    right: Read
    site: str
    attends = True

    @property
    def reads(self) -> tuple[Read, ...]:
        return self.left, self.right


@stored_as("Gather", "rows", "weights", "value")
@dataclass(frozen=True)
class Gather(c.Average):
    """Into a column: each row's weight, divided by the token's position t. `Rescale` undoes that."""

    def __post_init__(self) -> None:
        if len(self.weights) != 1 or self.weights[0].curve is not None or self.weights[0].scale != 1:
            raise InputError("a column is gathered from something else than one plain score")


@stored_as("Rescale", "argument", "rows", "site")
@dataclass(frozen=True)
class Rescale(c.OfOne):
    """Heads divide by the position t. This turns their sum over some rows into the mean, or a gather into a column."""

    rows: Rows | None
    site: str
    attends = True


@dataclass(frozen=True, eq=False)
class Diluted(g.Node):
    """What a register holds before `Rescale`: the value times the rows' share of the prefix, or one row's for None."""

    value: g.Form
    rows: Rows | None
    operands = property(lambda self: (self.value,))
