"""What an analysis learns on its way, for the planner, for messages and for reports."""

from dataclasses import dataclass, field

from tfcompile.ir import graph as g
from tfcompile.kernel.derivation import Bound


@dataclass
class Findings:
    largest: float = 1.0  # bounds every channel at every time
    passes: int = 0
    counts: dict[str, Bound] = field(default_factory=dict)  # each round's number of steps, by site
    approximations: dict[Bound, str] = field(default_factory=dict)  # each table's error, with its site
    factors: dict[str, Bound] = field(default_factory=dict)
    curvatures: dict[str, tuple[float, float]] = field(default_factory=dict)
    progress: dict[str, list[Bound]] = field(default_factory=dict)  # the bound after a tied round, or after each step
    step_errors: dict[Bound, str] = field(default_factory=dict)
    warnings: dict[str, tuple[str, str]] = field(default_factory=dict)  # why a round's bound grows, and what to try
    minimizers: list[g.Loop] = field(default_factory=list)
    left: dict[str, Bound] = field(default_factory=dict)  # of the way to its aim, after a loop's exact steps
    hypotheses: dict[g.Node, float] = field(default_factory=dict)  # the ball on which a stated contraction is used
    margins: dict[g.Node, Bound] = field(default_factory=dict)  # that each choice keeps
    gaps: dict[g.Node, tuple[Bound, str]] = field(default_factory=dict)
