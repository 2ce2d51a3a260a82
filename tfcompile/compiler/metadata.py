"""What a checkpoint says about its model, beside the tensors."""

import inspect
import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfcompile.compiler import headers
from tfcompile.compiler.emit import Emitted
from tfcompile.compiler.job import Job
from tfcompile.format.checkpoint import Metadata
from tfcompile.ir.circuit import Circuit
from tfcompile.ir.program import Graph
from tfcompile.ir.storage import store_circuit, store_graph
from tfcompile.language.tracing import Program, name_of, parameters
from tfcompile.model.names import Names


def describe(
    program: Program,
    params: Mapping[str, Any] | None,
    job: Job,
    graph: Graph,
    circuit: Circuit,
    emitted: Emitted,
    *,
    standardize: bool,
    names: Names | None,
) -> Metadata:
    """Return a compiled model's metadata. It has no certificate and no fingerprint yet."""
    return Metadata(
        attention=job.style.attention,
        program=name_of(program),
        source=_source(program),
        params={name: _shown(value) for name, value in parameters(program, params).items()},
        assumptions=job.assumptions,
        standardize=standardize,
        columns=headers.counted(names, graph.d, graph.k),
        outputs=tuple(output.declared for output in graph.outputs),
        channels=emitted.channels,
        heads=emitted.heads,
        graph=store_graph(graph),
        circuit=store_circuit(circuit, graph),
        certificate=None,
        fingerprint="",
        causal=job.style.causal or None,
    )


def _source(program: Program) -> str:
    try:
        return textwrap.dedent(inspect.getsource(program))
    except (OSError, TypeError):
        return ""


def _shown(value: Any) -> str:
    """Without an object's address, which would differ from run to run."""
    if isinstance(value, np.ndarray) and value.size > 8:
        return f"an array of shape {value.shape}"
    text = repr(value)
    return str(getattr(value, "__name__", type(value).__name__)) if " at 0x" in text else text
