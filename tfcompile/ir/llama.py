"""The pieces that only a Llama's circuit has. Its heads take plain means, and its neurons compute all products."""

from dataclasses import dataclass

from tfcompile.format.records import stored_as
from tfcompile.ir import circuit as c
from tfcompile.ir import graph as g
from tfcompile.ir.linear import Coefficient
from tfcompile.ir.registers import Read

PEAK = "every channel"  # the site of the plan's number that the large channel is sized by


@stored_as("Polynomial", "products", "rest", "meaning")
@dataclass(frozen=True)
class Polynomial(c.Piece):
    """Σ gain·tensor(left, right) + rest, with each product as in `Bilinear`.

    With `meaning`, that sum is what `ir.separation` makes of this form, and from then on stands for it.
    """

    products: tuple[tuple[Coefficient, Coefficient, Read, Read], ...]
    rest: Read
    meaning: g.Form | None

    @property
    def reads(self) -> tuple[Read, ...]:
        return (*(read for _, _, *pair in self.products for read in pair), self.rest)


@stored_as("Adopt", "curve", "argument", "site", "rows")
@dataclass(frozen=True)
class Adopt(c.Activation):
    """A copy of a shared value, which from then on counts as exact. It is a Llama's `Consensus`."""

    rows: g.Rows
