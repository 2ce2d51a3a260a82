"""`compile`: from a program to a certified transformer."""

import inspect
import math
import numbers
import textwrap
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tfcompile.bounds.planner import Problem, plan
from tfcompile.bounds.step_sizes import refuse_without_minimizer
from tfcompile.compiler import like as examples
from tfcompile.compiler import resolve
from tfcompile.compiler.allocate import allocate
from tfcompile.compiler.emit import emit
from tfcompile.compiler.lower import lower
from tfcompile.compiler.normalize import normalize
from tfcompile.errors import InputError
from tfcompile.format.assumptions import Assumptions
from tfcompile.format.checkpoint import Checkpoint, Metadata, Output
from tfcompile.format.weights import DTYPES
from tfcompile.ir.circuit import Circuit
from tfcompile.ir.graph import Graph, deep_recursion
from tfcompile.ir.storage import store_circuit, store_graph
from tfcompile.kernel.checker import certify
from tfcompile.kernel.setting import Setting
from tfcompile.language.context import Trace
from tfcompile.language.tracing import Program, name_of, parameters, trace_program
from tfcompile.model.inputs import prepare
from tfcompile.model.transformer import Transformer
from tfcompile.progress import progress


def compile(
    program: Program,
    params: Mapping[str, Any] | None = None,
    *,
    like: tuple[Any, Any] | None = None,
    assume: Assumptions | Mapping[str, Any] | None = None,
    eps: float = 1e-3,
    headroom: float = 1.25,
    standardize: bool = False,
    dtype: Any = "float64",
    attention: str = "relu",
    functions: str = "mlp",
    optimize: bool = False,
    columns: tuple[str, ...] | None = None,
) -> Transformer:
    """A transformer whose every output is within `eps` of the program's, on all data that meets the assumptions.

    `like` measures the assumptions on one data set (X, y) or a batch, and widens each by `headroom`; with it, `assume`
    may be a dict of those to replace. `functions="heads"` puts sums of ReLUs in attention, as Bai et al. do.
    `columns` names the features and then the label, for matching tables by header.
    """
    dtype = checked_options(eps, dtype, attention, functions, optimize)
    with deep_recursion(), progress("compiling"):
        trace, raw, assumptions = _traced(program, params, like, assume, headroom, standardize)
        sizes = resolve.from_assumptions(trace, assumptions)
        graph, _ = normalize(raw, sizes)
        problem = Problem(lambda: Setting(graph, assumptions, dtype), lambda counts: lower(graph, counts, functions))
        examples.refuse_impossible(problem.setting())
        refuse_without_minimizer(problem.setting())
        circuit = allocate(plan(problem, float(eps)))
        weights, heads = emit(circuit, graph.d + graph.k, graph.n, dtype)
        metadata = Metadata(
            attention=attention,
            program=name_of(program),
            source=_source(program),
            params={name: _shown(value) for name, value in parameters(program, params).items()},
            assumptions=assumptions,
            standardize=bool(standardize),
            columns=_columns(columns, graph),
            outputs=tuple(Output(output.name, output.form.width, output.scalar) for output in graph.outputs),
            channels=_channels(circuit),
            heads=heads,
            graph=store_graph(graph),
            circuit=store_circuit(circuit, graph),
            certificate=None,
            fingerprint=weights.fingerprint(),
        )
        certificate = certify(Checkpoint(weights, metadata))
    return Transformer(Checkpoint(weights, replace(metadata, certificate=certificate)))


def checked_options(eps: Any, dtype: Any, attention: str, functions: str, optimize: bool) -> str:
    """Returns the name of the dtype."""
    name = str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")
    if isinstance(eps, bool) or not isinstance(eps, numbers.Real) or not 0 < float(eps) < math.inf:
        raise InputError(f"eps must be a number above 0, not {eps!r}")
    for option, value, known in (
        ("dtype", name, DTYPES),
        ("attention", attention, ("relu",)),
        ("functions", functions, ("mlp", "heads")),
        ("optimize", optimize, (False,)),
    ):
        if value not in known:
            raise InputError(f"{option} must be {' or '.join(map(repr, known))}, not {value!r}")
    return name


def _traced(
    program: Program, params: Mapping[str, Any] | None, like: Any, assume: Any, headroom: float, standardize: bool
) -> tuple[Trace, Graph, Assumptions]:
    if like is None:
        if not isinstance(assume, Assumptions):
            raise InputError(
                "a bound needs assumptions on the data", "pass like=(X, y), or assume=tfc.Assumptions(...)"
            )
        if any(getattr(value, "free_symbols", None) for value in (*vars(assume).values(), *(assume.spectrum or ()))):
            raise InputError("compile needs a number for every assumption", "tfc.analyze takes symbols")
        trace = Trace(assume.d, assume.n, assume.k)
        return trace, trace_program(program, params, trace), assume
    if not isinstance(like, tuple | list) or len(like) != 2:
        raise InputError("like must be a pair (X, y)")
    x, y, _ = prepare(like[0], like[1], None, None, standardize).numpy()
    given = {
        name: value
        for name, value in dict(vars(assume) if isinstance(assume, Assumptions) else assume or {}).items()
        if value is not None
    }
    if unknown := given.keys() - Assumptions.__annotations__.keys():
        raise InputError(f"{min(unknown)!r} is no assumption; they are {', '.join(Assumptions.__annotations__)}")
    if not len(x):
        raise InputError("like holds no data set")
    if (d := given.pop("d", x.shape[2])) != x.shape[2]:
        raise InputError(f"d is given as {d}, and the example data has {x.shape[2]} features")
    n = given.pop("n", x.shape[1])
    if (k := given.pop("k", y.shape[2])) != y.shape[2]:
        raise InputError(f"k is given as {k}, and the example data has {y.shape[2]} label columns")
    trace = Trace(d, x.shape[1], k)
    assumptions = replace(examples.measured(trace, trace_program(program, params, trace), x, y, headroom, given), n=n)
    return _traced(program, params, None, assumptions, headroom, standardize)


def _source(program: Program) -> str:
    try:
        return textwrap.dedent(inspect.getsource(program))
    except (OSError, TypeError):
        return ""


def _shown(value: Any) -> str:
    """Without an object's address, which would differ from run to run."""
    text = repr(value)
    return str(getattr(value, "__name__", type(value).__name__)) if " at 0x" in text else text


def _columns(columns: tuple[str, ...] | None, graph: Graph) -> tuple[str, ...] | None:
    if columns is not None and len(columns) != graph.d + graph.k:
        raise InputError(f"columns has {len(columns)} names, for {graph.d} features and {graph.k} for labels")
    return None if columns is None else tuple(map(str, columns))


def _channels(circuit: Circuit) -> tuple[str, ...]:
    named = zip(circuit.registers, circuit.names, strict=True)
    return tuple(
        name if r.width == 1 else f"({name})[{i}]" if " " in name else f"{name}[{i}]"
        for r, name in named
        for i in range(r.width)
    )
