"""The groups of channels that a circuit reads and writes."""

import enum
from dataclasses import dataclass
from typing import Any, TypeAlias

from tfcompile.errors import InputError
from tfcompile.format.records import stored_as
from tfcompile.ir.interning import Interned
from tfcompile.ir.linear import Linear
from tfcompile.ir.rows import Rows


class Side(enum.StrEnum):
    """Where a decoder's token holds a per-row value."""

    ROW = "row"  # at the token's own row. The value depends on that row alone, so later tokens may read it
    QUERY = "query"  # at the token's query
    COLUMN = "column"  # at every row of the token's prefix, one copy after the other


@stored_as("Register", "index", "width", "per_row")
@dataclass(frozen=True, eq=False)
class Register(Interned):
    """Adjacent channels. Every token holds a copy of a shared register, and the copies may round differently."""

    index: int
    width: int
    per_row: bool

    @property
    def order(self) -> tuple[Any, ...]:
        return (self.index,)

    @property
    def side(self) -> Side | None:
        return None

    @property
    def copies(self) -> int:
        return 1

    @property
    def channels(self) -> int:
        return self.width * self.copies


@stored_as("Sided", "index", "width", "per_row", "side", "copies")
@dataclass(frozen=True, eq=False)
class Sided(Register):
    """A per-row register of a decoder. A column has a copy for each row of the longest context."""

    held_at: Side
    count: int

    def __post_init__(self) -> None:
        if not self.per_row or self.count < 1 or (self.count > 1 and self.held_at is not Side.COLUMN):
            raise InputError("a register of a decoder is malformed")

    @property
    def side(self) -> Side:
        return self.held_at

    @property
    def copies(self) -> int:
        return self.count


Read: TypeAlias = Linear[Register]


@stored_as("Positions", "query", "bits", "gaps", "marks", "gains")
@dataclass(frozen=True)
class Positions:
    """The registers that only a decoder has, and that no layer writes. At token t, counted from 1:

    - `query` holds the token's query;
    - `bits` holds the binary digits of t − 1, the lowest first, and `gaps` holds 1 less each digit;
    - `marks` is a column that is 1 in copy t, and else 0;
    - each of `gains` holds t²/c, where c counts its rows up to t, or 0 if there is none. For None, c is 1.
    """

    query: Register
    bits: Register
    gaps: Register
    marks: Register | None
    gains: tuple[tuple[Rows | None, Register], ...]

    @property
    def constants(self) -> list[Register]:
        return [self.bits, self.gaps, *filter(None, [self.marks]), *(register for _, register in self.gains)]

    def gain(self, rows: Rows | None) -> Register:
        for kind, register in self.gains:
            if kind is rows:
                return register
        raise InputError("the circuit scales a mean by a constant of the position that it does not have")


def digits(n: int) -> int:
    """The binary digits that number n tokens."""
    return max((n - 1).bit_length(), 1)
