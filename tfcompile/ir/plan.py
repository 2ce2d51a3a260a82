"""The numbers that the planner chooses for a circuit, by site. The checker verifies all of them."""

import enum
from dataclasses import dataclass, field

from tfcompile.errors import InputError
from tfcompile.format.records import added_later, stored_as


@stored_as("Table", "constant", "ramps")
@dataclass(frozen=True)
class Table:
    """constant + Σ weight · relu(side · t − knot), which stands in for a curve's smooth part."""

    constant: float
    ramps: tuple[tuple[int, float, float], ...]

    def __post_init__(self) -> None:
        if any(side not in (1, -1) or knot < 0 for side, knot, _ in self.ramps):
            raise InputError("a table's ramp must have the side 1 or -1, and a knot of at least 0")


class RuleTag(enum.StrEnum):
    """The loop rule that a plan names, with its spelling in a file. Each is a module of `kernel.rules`."""

    STEP_BY_STEP = "unrolled"
    CONTRACTION = "start"
    ASSUMED_MINIMIZER = "minimizer"
    OBJECTIVE_GAP = "objective"
    SPECTRAL = "spectral"
    SQUARING = "squaring"
    POWERS = "powers"
    KERNEL = "kernel"
    MOMENTUM = "momentum"  # FISTA, if the loop fixes its steps
    LYAPUNOV = "lyapunov"
    TWO_RUNS = "two runs"


@stored_as("Witness", "sectors", "rate", "gain", "overshoot", "inverse", "functions", "multipliers")
@dataclass(frozen=True)
class Witness:
    """A Lyapunov function for each phase of a loop, and its proof. `kernel.analysis.dissipation` defines each part."""

    sectors: tuple[tuple[float, float], ...]  # each operator's least and greatest slope
    rate: float
    gain: float
    overshoot: float
    inverse: float
    functions: tuple[tuple[float, ...], ...]  # a matrix row by row, and then a weight for each operator
    multipliers: tuple[tuple[float, ...], ...]  # for each goal, of its facts

    def __post_init__(self) -> None:
        if min(self.rate, self.gain, self.overshoot, self.inverse) < 0:
            raise InputError("a Lyapunov function has a negative constant")


@stored_as("Invariant", "argument", "radius", "drift", "witness")
@dataclass(frozen=True)
class Invariant:
    """How to bound a round. A rule for a whole loop reads that of the first round.

    `radius` is that of a ball about 0 that holds the state. `drift` bounds the distance between two tokens' copies of
    the state, in units of the roundoff. The rule for kernels takes the radius in units of the exact state's norms.
    """

    rule: RuleTag
    radius: float
    drift: float
    witness: Witness | None = added_later()

    def __post_init__(self) -> None:
        if min(self.radius, self.drift) < 0:
            raise InputError("a loop's invariant is malformed")


@stored_as("Plan", "masks", "tables", "invariants", "margins")
@dataclass(frozen=True)
class Plan:
    masks: dict[str, float]
    tables: dict[str, Table]
    invariants: dict[str, Invariant]
    margins: dict[str, float] = field(default_factory=dict)  # of the choices that cannot keep the program's own
