"""The encoder with softmax attention, whose heads approximate linear attention.

Each layer of the circuit becomes two. The first copies the channels that keys and values read, with 0 on the tokens
outside the rows. In the second those tokens are sinks: they score B and take all but a share u of the attention, so a
row with the score θ·s gets a fixed multiple of exp(θ·s). Two heads with ±θ then give sinh(θ·s)/θ, which is nearly s.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import sympy
from flint import fmpq

from tfcompile.compiler.targets.families import Attention, Heads, Parameters, unit
from tfcompile.compiler.targets.target import Target
from tfcompile.compiler.targets.vectors import Layer, Stored, Vector, exactly, mix
from tfcompile.compiler.targets.wiring import AttentionsOf, HeadsOf, Wiring
from tfcompile.errors import CertificationError, Source
from tfcompile.format import limits, targets
from tfcompile.format.weights import Array
from tfcompile.ir import graph as g
from tfcompile.ir.circuit import Circuit, HeadProduct, Mix, Votes, Write, descend
from tfcompile.ir.constants import UNIT, ZERO
from tfcompile.ir.curve import RELU, Curve
from tfcompile.ir.printer import rows_text
from tfcompile.ir.program import Graph
from tfcompile.kernel.analysis.sinks import COPIES, loudness, sink_score
from tfcompile.planner.uncertified import Recorder, located, power_above

_ONE_HEAD = RELU
_OPPOSITE_HEADS = Curve(((1, ZERO, UNIT / 2), (-1, ZERO, -UNIT / 2)), ZERO)


class SoftmaxTarget(Target):
    """A plain mean is one head, and linear attention is a pair of heads."""

    spec = targets.SOFTMAX
    curves_in_heads = False
    states_drift = True

    def refuse_unserved(self, graph: Graph) -> None:
        """Refuse attention that is not linear in its score."""
        for node in graph.nodes:
            if isinstance(node, g.Attend) and node.score is None:
                raise _nonlinear(graph.sources.get(node))

    def heads(self, attention: Attention, write: Write, parameters: Parameters) -> Heads:
        """The share undoes the factor by which the sinks shrink the attention of the rows."""
        n = int(parameters.n)
        rows, sink = attention.rows or _context(n), sympy.Integer(sink_score(n, parameters.dtype))
        attention = replace(attention, rows=rows)
        share = sympy.exp(sink) * sympy.Rational(n + 1 - rows.count, rows.count)
        if isinstance(write.piece, Votes):  # the copy takes the positive part, and the head its plain mean
            ((_, tally),) = attention.scores
            return Heads(replace(attention, scores=(), value=tally), _ONE_HEAD, -sink, share)
        if attention.curve is not None:
            raise _nonlinear(write.source)
        if attention.plain:
            return Heads(replace(attention, scores=()), _ONE_HEAD, -sink, share)
        theta = loudness(n, parameters.dtype) / parameters.mask(attention.site)
        scores = tuple((query.times(theta), key) for query, key in attention.scores)
        return Heads(replace(attention, scores=scores), _OPPOSITE_HEADS, -sink, share / theta)

    def wiring(self, circuit: Circuit, n: int, dtype: str) -> Wiring:
        """Lay out the circuit with a layer of copies before each of its own."""
        return _CopyingWiring(circuit, n, dtype, self.heads, self.attentions)

    def measured_masks(self, circuit: Circuit, sites: Mapping[str, g.Form], recorder: Recorder) -> dict[str, float]:
        """A product's mask bounds its score, which sets θ. One more mask makes the copies 0 on the sinks."""
        masks = {}
        for write in descend(circuit.body):
            if isinstance(write, Write) and isinstance(piece := write.piece, HeadProduct | Mix):
                with located(write.source):
                    masks[piece.site] = power_above(_peak_score(piece, sites[piece.site].atoms[0], recorder))
        peak = max(filter(math.isfinite, [1, *recorder.peaks.values()]))
        return masks | {COPIES: power_above(2**20 * peak)}  # this mask costs no precision


def _nonlinear(source: Source | None) -> CertificationError:
    cause = "softmax heads attend linearly, so they cannot apply a function to the score of two per-row values"
    return CertificationError(cause, "use attention='relu'", source)


def _context(n: int) -> g.Rows:
    return g.Rows(((0, n, 1),))


def _peak_score(piece: HeadProduct | Mix, node: g.Node, recorder: Recorder) -> float:
    """Softmax heads stay accurate far beyond this, so it needs no room."""
    peaks = [max(recorder.peak(form), 1) for form in node.operands]
    return max(peaks) if isinstance(piece, Mix) else math.prod(peaks) * piece.left.width


@dataclass(frozen=True)
class _Copy:
    """A channel on some rows, and 0 elsewhere. With the one side 1, only its positive part."""

    channel: int
    rows: g.Rows
    sides: tuple[int, ...]


class _CopyingWiring(Wiring):
    """Keys and values read copies. An even layer makes them, and the next layer's MLP clears them."""

    def __init__(self, circuit: Circuit, n: int, dtype: str, heads_of: HeadsOf, attentions: AttentionsOf) -> None:
        super().__init__(circuit, n, dtype, heads_of, attentions)
        if 2 * circuit.layers > limits.LAYERS:
            cause = f"the model would have {2 * circuit.layers:,} layers; the limit is {limits.LAYERS:,}"
            raise CertificationError(cause, "take fewer steps, or raise eps")
        if _context(n) not in self.flags:
            self.flags[_context(n)] = self._channel("outside the context")
        self.copies: dict[_Copy, Vector] = {}
        self.needs: dict[Write, dict[_Copy, None]] = {}
        for write in (write for writes in self.sets for write in writes if write.piece.attends):
            self._heads(write)  # which gives each copy its channel

    def schedule(self) -> Array:
        return np.stack([2 * self.ids, 2 * self.ids + 1], axis=1).reshape(-1)

    def layer(self, number: int) -> Layer:
        copies = dict.fromkeys(copy for write in self.sets[number // 2] for copy in self.needs.get(write, ()))
        if number % 2 == 0:
            return Layer([], [neuron for copy in copies for neuron in self._copying(copy)])
        own, rows = super().layer(number // 2), (mix((side, self.copies[copy])) for copy in copies for side in (1, -1))
        return Layer(own.heads, own.neurons + [(self.stored(row), self.stored(mix((-1, row)))) for row in rows])

    def _attended(self, vector: Vector, rows: g.Rows | None, write: Write) -> Vector:
        """The branch's own 1 stands in for the constant, so that a branch that is not taken has only values of 0."""
        assert rows is not None  # every softmax head has sinks
        sides = (1,) if isinstance(write.piece, Votes) else (1, -1)
        terms = []
        for channel, weight in self.rows(unit(write))[0] if vector == self.one else vector:
            copy = _Copy(channel, rows, sides)
            if copy not in self.copies:
                name = self.circuit.channels[channel]
                name = name if len(sides) > 1 else f"relu({name})"
                self.copies[copy] = self._channel(f"{name} on {rows_text(rows, self.tokens - 1)}")
            self.needs.setdefault(write, {})[copy] = None
            terms.append((weight, self.copies[copy]))
        return mix(*terms)

    def _channel(self, name: str) -> Vector:
        self.added.append(name)
        return ((self.width - 1, fmpq(1)),)

    def _copying(self, copy: _Copy) -> Iterator[tuple[Stored, Stored]]:
        """Exact: on the rows a neuron's input is one channel, and on the sinks the mask outweighs that."""
        mask = -exactly(self.circuit.plan.masks[COPIES]), self.flags[copy.rows]
        for side in copy.sides:
            row = mix((side, ((copy.channel, fmpq(1)),)), mask)
            yield self.stored(row), self.stored(mix((side, self.copies[copy])))
