"""The interface that every target gives the compiler."""

import abc
from collections.abc import Iterator, Mapping

from tfcompile.compiler.targets import pieces
from tfcompile.compiler.targets.families import Attention, Heads, Parameters
from tfcompile.compiler.targets.wiring import Wiring
from tfcompile.format.targets import TargetSpec
from tfcompile.ir.circuit import Circuit, Write
from tfcompile.ir.graph import Form
from tfcompile.ir.program import Graph
from tfcompile.planner.uncertified import Recorder


class Target(abc.ABC):
    """A kind of transformer that a circuit is built from."""

    spec: TargetSpec  # the model's half
    curves_in_heads: bool  # whether a head can apply a sum of ReLUs to its score
    states_drift: bool  # whether heads round so much that a loop must average the tokens' copies of its state

    @abc.abstractmethod
    def refuse_unserved(self, graph: Graph) -> None:
        """Raise a `CertificationError` at the first node that this target cannot build."""

    @abc.abstractmethod
    def heads(self, attention: Attention, write: Write, parameters: Parameters) -> Heads:
        """Return the family of heads that computes one attention of a write."""

    def attentions(self, circuit: Circuit, write: Write) -> Iterator[Attention]:
        """Yield the attentions whose sum is a write's piece."""
        return pieces.attentions(write.piece, write)

    def wiring(self, circuit: Circuit, n: int, dtype: str) -> Wiring:
        """Lay out the circuit's heads and neurons, for `n` context rows."""
        return Wiring(circuit, n, dtype, self.heads, self.attentions)

    def measured_masks(self, circuit: Circuit, sites: Mapping[str, Form], recorder: Recorder) -> dict[str, float]:
        """Size the masks that only this target needs, from values recorded on examples.

        It serves a model without a certificate. `sites` says what is computed at each site.
        """
        return {}
