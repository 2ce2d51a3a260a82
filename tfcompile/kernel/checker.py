"""The checker, which alone issues bounds. It believes the graph and the assumptions, and verifies all the rest.

The argument has four steps, which `check` takes in order.

1. The circuit computes the graph. Symbolic execution follows each register's exact value, and derives its error by the
   effect of each write and the rule for each loop. That gives a bound for each output, on some conditions.
2. The conditions hold. The plan's balls hold the loops' states, and its masks silence the tokens outside a mean. Each
   selection's margin, within which a loss counts as the least, covers the losses' errors. Every premise is established.
3. The tensors compute the circuit. Their function is read from them, layer by layer, and compared with the circuit's.
   Their terms are no larger, and are rounded no more often, than the first step has charged.
4. Nothing overflows, and no underflow is magnified, so the model of rounding applies. In a decoder, that includes the
   tokens whose prefix breaks the assumptions. In a Llama, every norm passes the channels on unchanged.

The first and the last step leave out the solver of a checked value. Its claim holds wherever the outputs are finite.
"""

from tfcompile.errors import CheckError
from tfcompile.format.checkpoint import Checkpoint
from tfcompile.ir.circuit import Circuit
from tfcompile.ir.storage import circuit_of, graph_of
from tfcompile.kernel import solvers
from tfcompile.kernel.analysis.setting import Setting
from tfcompile.kernel.conclusions import Analysis, analyse
from tfcompile.kernel.logic import precise
from tfcompile.kernel.targets import TARGETS
from tfcompile.kernel.weights.comparison import check_layers, check_readout


@precise
def check(checkpoint: Checkpoint) -> tuple[Circuit, Analysis]:
    """Derives the bounds afresh, or raises an error. Of a stored certificate it reads only the checker's revision."""
    weights, metadata = checkpoint.weights, checkpoint.metadata
    if metadata.layer_norm:
        raise CheckError("no bound covers LayerNorm")
    graph = graph_of(metadata)
    circuit = circuit_of(metadata, graph)
    setting = Setting(graph, metadata.assumptions, weights.embed.dtype.name, metadata.target)
    setting.coarse = metadata.certificate is not None and metadata.certificate.from_coarse_checker
    target = TARGETS[metadata.target.name]

    target.check_sides(circuit, graph.n)
    analysis = analyse(setting, circuit)

    setting.derivation.check_conditions()

    layout = target.read_tokens(weights, circuit, graph.n)
    charged = {writes: round(setting.number(count)) for writes, count in analysis.execution.roundings.items()}
    reader, ignored = target.reader(layout), solvers.parts(graph, circuit).ignored
    layers = check_layers(weights, reader, metadata.target.stride, charged, ignored)
    check_readout(weights, layout)

    target.check_sizes(weights, layers, layout, metadata.assumptions, analysis.execution.largest)
    return circuit, analysis
