"""The circuit: registers, and timed simultaneous writes to them by attention or by neurons.

Time counts half-layers from the start of the enclosing body: attention runs at even times and the MLP at odd ones.
Coefficients are exact. Numbers that the planner chooses stand apart, in a `Plan`, under the key `site`.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, TypeAlias

from sympy import Expr

from tfcompile.errors import InputError, Source
from tfcompile.format import limits
from tfcompile.format.records import added_later, stored_as
from tfcompile.ir.choices import Choice
from tfcompile.ir.constants import UNIT
from tfcompile.ir.curve import Curve
from tfcompile.ir.graph import Form, Loop, Node, Rows
from tfcompile.ir.linear import Coefficient, matrix, single
from tfcompile.ir.plan import Plan, RuleTag
from tfcompile.ir.registers import Positions, Side
from tfcompile.ir.registers import Read as Read
from tfcompile.ir.registers import Register as Register


@dataclass(frozen=True)
class Piece:
    attends: ClassVar[bool] = False

    @property
    def reads(self) -> tuple[Read, ...]:
        return ()

    @property
    def gathered(self) -> tuple[Read, ...]:
        """The reads that attention takes from other tokens."""
        return self.reads if self.attends else ()


@stored_as("Weight", "scale", "curve", "products", "offset", "site")
@dataclass(frozen=True)
class Weight:
    """scale · curve(Σ c·⟨row, shared⟩ + offset): `shared` is read at the attending token, the rest at each row.

    Where `shared` differs by token after all, so does the mean: that is attention.
    """

    scale: Expr
    curve: Curve | None
    products: tuple[tuple[Expr, Read, Read], ...]
    offset: Read
    site: str

    @property
    def is_plain(self) -> bool:
        """Whether it is one shared channel as it stands, which in a normal form can only be the constant 1."""
        offset = self.offset
        alone = len(offset.terms) == offset.width == 1 and offset is single(offset.atoms[0])
        return alone and not (offset.per_row or self.products) and self.curve is None


@stored_as("Average", "rows", "weights", "value")
@dataclass(frozen=True)
class Average(Piece):
    """The mean over rows of (Σ weights) · value. Masks silence the other tokens."""

    rows: Rows
    weights: tuple[Weight, ...]
    value: Read
    attends = True

    @property
    def reads(self) -> tuple[Read, ...]:
        scored = (read for weight in self.weights for _, *pair in weight.products for read in pair)
        return (self.value, *(weight.offset for weight in self.weights), *scored)

    @property
    def gathered(self) -> tuple[Read, ...]:
        keys = (key for weight in self.weights for _, key, _ in weight.products)
        return (self.value, *(weight.offset for weight in self.weights), *keys)


@stored_as("Agree", "rows", "weights", "value")
@dataclass(frozen=True)
class Consensus(Average):
    """The plain mean of the copies of a shared value, which from then on counts as exact."""


@stored_as("Pool", "rows", "weights", "value")
@dataclass(frozen=True)
class Synchronize(Average):
    """The plain mean of the copies of a shared value, as that value. It is the same at every token."""


@dataclass(frozen=True)
class Pair(Piece):
    """left · right, or their inner product."""

    left: Read
    right: Read
    inner: bool

    @property
    def reads(self) -> tuple[Read, ...]:
        return self.left, self.right


@stored_as("Times", "left", "right", "inner", "site")
@dataclass(frozen=True)
class HeadProduct(Pair):
    """An exact product by heads: one side is shared, and is read as the mean of its copies."""

    site: str
    attends = True

    @property
    def sides(self) -> tuple[Read, Read]:
        """The side read at the attending token, and the shared side."""
        return (self.right, self.left) if self.right.per_row else (self.left, self.right)

    @property
    def gathered(self) -> tuple[Read, ...]:
        return self.sides[1:]


@stored_as("Squares", "left", "right", "inner", "site")
@dataclass(frozen=True)
class NeuronProduct(Pair):
    """A product of two per-row values by neurons, as ((a + b)² − (a − b)²)/4."""

    site: str


@stored_as("Bank", "curve", "argument", "site")
@dataclass(frozen=True)
class Activation(Piece):
    """A curve of each coordinate by neurons; without a curve, a copy."""

    curve: Curve | None
    argument: Read
    site: str

    @property
    def reads(self) -> tuple[Read, ...]:
        return (self.argument,)


@stored_as("Accept", "curve", "argument", "site", "node")
@dataclass(frozen=True)
class Estimate(Activation):
    """Copies an estimate, or applies the last curve of one, as the value of its node."""

    node: Node


@stored_as("Tally", "choice", "losses", "site")
@dataclass(frozen=True)
class Tally(Piece):
    """For each candidate, 2 − Σ relu(its loss − another's)/ramp. The least loss gets 2, and a far one less than 0."""

    choice: Choice
    losses: tuple[Read, ...]
    site: str

    @property
    def reads(self) -> tuple[Read, ...]:
        return self.losses


@dataclass(frozen=True)
class OfOne(Piece):
    argument: Read

    @property
    def reads(self) -> tuple[Read, ...]:
        return (self.argument,)


@stored_as("Votes", "argument")
@dataclass(frozen=True)
class Votes(OfOne):
    """The mean over all tokens of relu(tally): tokens whose losses rounded differently come to agree."""

    attends = True


@stored_as("Shares", "argument")
@dataclass(frozen=True)
class Shares(OfOne):
    """Deals out a weight of 1 in order: each candidate gets its vote, or what is left."""


@stored_as("Lean", "argument", "site")
@dataclass(frozen=True)
class BranchWeight(OfOne):
    """The share of a test's first branch, from the test's value."""

    site: str


@stored_as("Shut", "argument", "side", "site")
@dataclass(frozen=True)
class BranchFlag(OfOne):
    """From a test's value: exactly 0 where a branch is taken, and at least 1 where it is not."""

    side: bool
    site: str


@stored_as("Gate", "argument", "shut", "given", "site")
@dataclass(frozen=True)
class Gate(Piece):
    """Copies a value into a branch where `shut` is 0, and else writes exactly 0. `given` makes it the branch's own."""

    argument: Read
    shut: Read
    given: bool
    site: str

    @property
    def reads(self) -> tuple[Read, ...]:
        return self.argument, self.shut


@stored_as("Mix", "weights", "candidates", "site")
@dataclass(frozen=True)
class Mix(Piece):
    """The candidates, each times a coordinate of `weights`: a choice's, or the shares of a test's two branches."""

    weights: Read
    candidates: tuple[Read, ...]
    site: str
    attends = True

    @property
    def reads(self) -> tuple[Read, ...]:
        return self.weights, *self.candidates

    @property
    def products(self) -> list[HeadProduct]:
        count = len(self.candidates)
        picks = (self.weights.times(matrix(1, count, {(0, i): UNIT})) for i in range(count))
        return [HeadProduct(pick, value, False, self.site) for pick, value in zip(picks, self.candidates, strict=True)]


@stored_as("Clear")
@dataclass(frozen=True)
class Clear(Piece):
    """Subtracts what the target holds. Where nothing else writes to it, that leaves exactly 0."""


@stored_as("Write", "time", "target", "gain", "piece", "label", "source", "unit", "identity")
@dataclass(frozen=True)
class Write:
    """target += gain · piece. Inside a branch, `unit` is 1 where that is taken and else 0, and serves for constants.

    With `identity`, the target from then on stands for its value plus that node, less the node's expansion by
    `ir.identities`. That difference is 0.
    """

    time: int
    target: Register
    gain: Coefficient
    piece: Piece
    label: str
    source: Source | None
    unit: Register | None = None
    identity: Node | None = added_later()

    def __post_init__(self) -> None:
        if self.time < 0 or (self.time % 2 == 0) != self.piece.attends:
            raise InputError(f"{self.label} is placed in the wrong half of a layer")

    @property
    def end(self) -> int:
        return self.time + 1

    @property
    def writes(self) -> frozenset[Register]:
        return frozenset([self.target])

    @cached_property
    def touches(self) -> frozenset[Register]:
        return self.writes.union(filter(None, [self.unit]), *(read.atoms for read in self.piece.reads))


@stored_as("Round", "count", "layers", "body", "site")
@dataclass(frozen=True)
class Round:
    """`count` passes through a body of whole layers: one phase of a loop."""

    count: int
    layers: int
    body: tuple[Write | Repeat, ...]
    site: str

    def __post_init__(self) -> None:
        if min(self.count, self.layers) < 1 or any(item.end > 2 * self.layers for item in self.body):
            raise InputError("a loop's body is empty or overruns its layers")


@stored_as("Repeat", "time", "loop", "carried", "rounds")
@dataclass(frozen=True)
class Repeat:
    """Runs a loop of the graph, whose states `carried` holds."""

    time: int
    loop: Loop
    carried: tuple[Register, ...]
    rounds: tuple[Round, ...]

    def __post_init__(self) -> None:
        if self.time < 0 or self.time % 2:
            raise InputError("a loop must start with a layer")

    @cached_property
    def end(self) -> int:
        return self.time + 2 * sum(part.count * part.layers for part in self.rounds)

    @cached_property
    def writes(self) -> frozenset[Register]:
        return frozenset(self.carried).union(*(item.writes for part in self.rounds for item in part.body))

    @cached_property
    def touches(self) -> frozenset[Register]:
        return self.writes.union(*(item.touches for part in self.rounds for item in part.body))


Item: TypeAlias = Write | Repeat


def by_target(writes: Iterable[Write]) -> dict[Register, tuple[Write, ...]]:
    """The writes into each register, in their order."""
    groups: dict[Register, tuple[Write, ...]] = {}
    for write in writes:
        groups[write.target] = (*groups.get(write.target, ()), write)
    return groups


def descend(items: tuple[Item, ...]) -> Iterator[Item]:
    for item in items:
        yield item
        if isinstance(item, Repeat):
            for part in item.rounds:
                yield from descend(part.body)


@stored_as("Holding", "form", "register", "time", "site")
@dataclass(frozen=True)
class Holding:
    """A register holds a value once `time` half-layers have run: of the model, or of each step of the round `site`.

    Like the names, this is for inspection, and the checker does not rely on it.
    """

    form: Form
    register: Register
    time: int
    site: str


STREAM = "stream"  # the name of all channels together, which no view has


@stored_as("View", "name", "read", "start", "stop")
@dataclass(frozen=True)
class View:
    """A read gives a named value from when `start` half-layers have run until `stop` have. For inspection too."""

    name: str
    read: Read
    start: int = 0
    stop: int = 2 * limits.LAYERS


@stored_as("Circuit", "registers", "names", "outside", "body", "outputs", "plan", "holdings", "views", "positions")
@dataclass(frozen=True)
class Circuit:
    """The first three registers hold x, y and 1; each of `outside` is 0 on its rows and 1 on all other tokens."""

    registers: tuple[Register, ...]
    names: tuple[str, ...]
    outside: tuple[tuple[Rows, Register], ...]
    body: tuple[Item, ...]
    outputs: tuple[Read, ...]
    plan: Plan
    holdings: tuple[Holding, ...]
    views: tuple[View, ...]
    positions: Positions | None = added_later()

    def __post_init__(self) -> None:
        if any(register.width < 1 for register in self.registers) or len(self.names) != len(self.registers):
            raise InputError("a register has no channels, or no name")

    @property
    def layers(self) -> int:
        return (max((item.end for item in self.body), default=0) + 1) // 2

    @property
    def queries(self) -> tuple[Register, ...]:
        """The register of the query, if each token has one. A Llama's comes after x, y and 1."""
        if self.positions is not None:
            return (self.positions.query,)
        return self.registers[3:4] if self.registers[0].side is Side.ROW else ()

    @property
    def passes(self) -> int:
        """About how often the checker executes a loop's step. Most rules execute it once a round."""
        each_step = RuleTag.STEP_BY_STEP, RuleTag.SQUARING, RuleTag.POWERS
        sites = {site for site, invariant in self.plan.invariants.items() if invariant.rule in each_step}

        def of(items: tuple[Item, ...]) -> int:
            rounds = (part for item in items if isinstance(item, Repeat) for part in item.rounds)
            return sum((part.count if part.site in sites else 1) * (1 + of(part.body)) for part in rounds)

        return of(self.body)

    @property
    def width(self) -> int:
        return sum(register.channels for register in self.registers)

    @cached_property
    def channels(self) -> tuple[str, ...]:
        """Each channel's name."""
        return tuple(
            (name if register.width == 1 else f"({name})[{i}]" if " " in name else f"{name}[{i}]")
            + f", row {copy}" * (register.copies > 1)
            for register, name in zip(self.registers, self.names, strict=True)
            for copy in range(register.copies)
            for i in range(register.width)
        )

    @cached_property
    def strides(self) -> dict[int, int]:
        """For each channel in the first copy of a column, the distance to the next copy."""
        columns = (register for register in self.registers if register.side is Side.COLUMN)
        return {self.offsets[register] + i: register.width for register in columns for i in range(register.width)}

    @cached_property
    def offsets(self) -> dict[Register, int]:
        """Each register's first channel."""
        offsets, channel = {}, 0
        for register in self.registers:
            offsets[register], channel = channel, channel + register.channels
        return offsets
