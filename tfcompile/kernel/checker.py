"""The checker, which alone issues certificates. It believes the graph and the assumptions, and verifies the rest.

1. The circuit computes the graph, within a derived error (`execution`).
2. The planner's masks, balls and drifts meet the conditions of that derivation.
3. The tensors are the circuit's wiring, in the circuit's schedule, and cannot overflow (`tensors`).
"""

from tfcompile.errors import CheckError
from tfcompile.format.assumptions import Assumptions
from tfcompile.format.certificate import Evidence
from tfcompile.format.checkpoint import Checkpoint, Output
from tfcompile.ir.circuit import Circuit
from tfcompile.ir.program import Graph
from tfcompile.ir.storage import load_circuit, load_graph
from tfcompile.kernel.arithmetic import precise
from tfcompile.kernel.evidence import evidence
from tfcompile.kernel.execution import Analysis, analyse
from tfcompile.kernel.relu_heads import ReluWiring
from tfcompile.kernel.setting import Setting
from tfcompile.kernel.softmax_heads import SoftmaxWiring
from tfcompile.kernel.tensors import check_magnitudes, check_tensors
from tfcompile.kernel.wiring import Wiring

WIRINGS: dict[str, type[Wiring]] = {"relu": ReluWiring, "softmax": SoftmaxWiring}


def certify(checkpoint: Checkpoint) -> Evidence:
    return evidence(check(checkpoint)[1], checkpoint.metadata.standardize)


@precise
def check(checkpoint: Checkpoint) -> tuple[Circuit, Analysis]:
    """Derives the bounds afresh; the certificate in the checkpoint, if any, is not read."""
    weights, metadata = checkpoint.weights, checkpoint.metadata
    if metadata.layer_norm:
        raise CheckError("no bound covers LayerNorm")
    graph = load_graph(metadata.graph)
    circuit = load_circuit(metadata.circuit, graph)
    _same_interface(graph, metadata.assumptions, metadata.outputs)
    dtype = weights.embed.dtype.name
    analysis = analyse(Setting(graph, metadata.assumptions, dtype, attention=metadata.attention), circuit)
    for needed in analysis.setting.derivation.requirements:
        if not needed.met:
            raise CheckError(
                f"cannot show that {needed.about}: that needs a {needed.kind} of {float(needed.small):.6g}, "
                f"and the plan has {float(needed.large):.6g}"
            )
    check_tensors(weights, WIRINGS[metadata.attention](circuit, graph.n, dtype), graph.d + graph.k)
    check_magnitudes(weights, analysis.findings.largest)
    return circuit, analysis


def _same_interface(graph: Graph, assumptions: Assumptions, outputs: tuple[Output, ...]) -> None:
    if (sizes := (graph.d, graph.n, graph.k)) != (assumed := (assumptions.d, assumptions.n, assumptions.k)):
        raise CheckError(f"the graph has (d, n, k) = {sizes}, and the assumptions {assumed}")
    if outputs != tuple(Output(output.name, output.form.width, output.scalar) for output in graph.outputs):
        raise CheckError("the outputs that the metadata names are not the graph's")
