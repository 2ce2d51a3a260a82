"""A stock Llama: RMSNorm, rotary positions, causal softmax attention and SwiGLU, in float32."""

import math
from collections.abc import Iterator, Mapping

from flint import fmpq

from tfcompile.compiler.targets import pieces
from tfcompile.compiler.targets.families import Attention, Heads, Parameters
from tfcompile.compiler.targets.target import Target
from tfcompile.compiler.targets.vectors import Head, Stored, Vector, exactly, mix
from tfcompile.compiler.targets.wiring import Wiring
from tfcompile.errors import CertificationError
from tfcompile.format import targets
from tfcompile.format.llama import OPEN, SHARPNESS
from tfcompile.ir import circuit as c
from tfcompile.ir import graph as g
from tfcompile.ir.bilinear import places, width_of
from tfcompile.ir.choices import Choice, Test
from tfcompile.ir.curve import IDENTITY, RELU
from tfcompile.ir.linear import entries
from tfcompile.ir.llama import PEAK, Polynomial
from tfcompile.ir.program import Graph
from tfcompile.ir.solvers import Checked
from tfcompile.planner.uncertified import Recorder, power_above

_Neuron = tuple[Vector, Vector, Vector]  # the gate, up, and the column of down
_UNSERVED: Mapping[type[g.Node], str] = {
    Choice: "tfc.select needs weights that are exactly 0, which silu does not give",
    Test: "tfc.when needs a branch that is exactly 0, which silu does not give",
    Checked: "nothing keeps the solver of tfc.checked small enough for RMSNorm",
}


class LlamaTarget(Target):
    """A head has no query and no key, so it takes the plain mean over the prefix."""

    spec = targets.LLAMA
    curves_in_heads = False
    states_drift = False

    def refuse_unserved(self, graph: Graph) -> None:
        """The lowering refuses a mean of anything but a polynomial."""
        for node in graph.nodes:
            partial = isinstance(node, g.Mean | g.Attend) and node.rows.count < graph.n
            if reason := _UNSERVED.get(type(node)) or partial * "its heads cannot take a mean over only some rows":
                hint = "try the decoder or the encoder"
                raise CertificationError(f"a Llama cannot run this: {reason}", hint, graph.sources.get(node))

    def heads(self, attention: Attention, write: c.Write, parameters: Parameters) -> Heads:
        return Heads(attention, RELU)

    def wiring(self, circuit: c.Circuit, n: int, dtype: str) -> Wiring:
        return _LlamaWiring(circuit, n, dtype, self.heads, self.attentions)

    def measured_masks(self, circuit: c.Circuit, sites: Mapping[str, g.Form], recorder: Recorder) -> dict[str, float]:
        """The products of two recorded values are channels too."""
        return {PEAK: power_above(max(filter(math.isfinite, recorder.peaks.values()), default=1) ** 2)}


class _LlamaWiring(Wiring):
    """A neuron's row holds its gate, and then its up on a second set of the circuit's channels."""

    def _expand_heads(self, write: c.Write) -> list[Head]:
        assert isinstance(write.piece, c.Average)
        values = zip(self.rows(write.piece.value), self.rows(pieces.output_of(write)), strict=True)
        return [Head(write.label, (), self._stored_pairs(list(values)))]

    def _expand_neurons(self, write: c.Write) -> list[tuple[Stored, Vector]]:
        piece = write.piece
        neurons = self._products(piece, write) if isinstance(piece, Polynomial) else self._curves(write)
        return [
            (self.stored((*gate, *((self.circuit.width + channel, weight) for channel, weight in up))), down)
            for gate, up, down in neurons
            if gate and up
        ]

    def _copy(self, value: Vector, output: Vector) -> _Neuron:
        """The gate's size is undone partly in up and partly in down, so that neither is tiny."""
        return mix((OPEN, self.one)), mix((fmpq(1, 4), value)), mix((fmpq(4, OPEN), output))

    def _products(self, piece: Polynomial, write: c.Write) -> Iterator[_Neuron]:
        outputs = self.rows(pieces.output_of(write))
        for gain, tensor, left, right in piece.products:
            columns: list[Vector] = [()] * width_of(tensor, left.width, right.width)
            for i, j, factor in entries(gain, len(columns)):
                columns[j] = mix((1, columns[j]), (exactly(factor), outputs[i]))
            for i, a, b, factor in places(tensor, left.width, right.width):
                for side in (1, -1):
                    yield (
                        mix((side, self.rows(left)[a])),
                        self.rows(right)[b],
                        mix((side * exactly(factor), columns[i])),
                    )
        yield from map(self._copy, self.rows(piece.rest), outputs)

    def _curves(self, write: c.Write) -> Iterator[_Neuron]:
        (family,), root = pieces.neurons(write.piece, write, self.parameters), fmpq(1, math.isqrt(SHARPNESS))
        copies = family.curve is IDENTITY and getattr(write.piece, "curve", None) is None
        for row, column in zip(self.rows(family.input), self.rows(family.output), strict=True):
            if copies:
                yield self._copy(row, column)
            for side, knot, weight in () if copies else self._ramps(family.curve, family.site):
                if side:
                    gate = mix((side * SHARPNESS, row), (-knot * SHARPNESS, self.one))
                    yield gate, mix((root, self.one)), mix((weight * root, column))
                else:
                    yield self._copy(self.one, mix((weight, column)))
