"""`compile`: from a program to a certified transformer.

trace → normalize → rewrite → lower → plan → allocate → emit → check → checkpoint
"""

import contextlib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tfcompile.certificates.evidence import certify
from tfcompile.compiler import arguments, checks, measured, prefixes, resolve
from tfcompile.compiler.allocate import allocate
from tfcompile.compiler.decoys import check_decoys
from tfcompile.compiler.emit import Emitted, emit
from tfcompile.compiler.emit_llama import emit_llama
from tfcompile.compiler.examples import informed, warn_of_biased_intercept
from tfcompile.compiler.feasibility import refuse_impossible
from tfcompile.compiler.inverses import with_inverses
from tfcompile.compiler.job import Job
from tfcompile.compiler.lower import lower
from tfcompile.compiler.metadata import describe
from tfcompile.compiler.normalize import normalize
from tfcompile.compiler.optimize import estimated_layers, invites_fista, optimized
from tfcompile.compiler.series import with_series
from tfcompile.compiler.style import Style
from tfcompile.errors import CertificationError, InputError
from tfcompile.format.assumptions import Assumptions
from tfcompile.format.checkpoint import Checkpoint
from tfcompile.ir.circuit import Circuit
from tfcompile.ir.graph import deep_recursion
from tfcompile.ir.meaning import check_same_meaning
from tfcompile.ir.program import Graph
from tfcompile.kernel.weights.pinning import Unpinned
from tfcompile.language.context import Trace
from tfcompile.language.tracing import Program, trace_program
from tfcompile.model.transformer import Transformer
from tfcompile.planner.advice import TooSlow
from tfcompile.planner.search import plan
from tfcompile.planner.step_sizes import refuse_without_minimizer
from tfcompile.progress import progress

_WITHOUT = "for a model without a certificate, pass eps=None or --uncertified"


def compile(
    program: Program,
    params: Mapping[str, Any] | None = None,
    *,
    like: tuple[Any, Any] | None = None,
    assume: Assumptions | Mapping[str, Any] | None = None,
    eps: float | None = 1e-3,
    headroom: float = 1.25,
    standardize: bool = False,
    dtype: Any = None,
    attention: str | None = None,
    functions: str = "mlp",
    optimize: arguments.Optimize = False,
    reuse: bool = True,
    columns: Iterable[str] | None = None,
    ignore: Iterable[str] | None = None,
    categorical: Iterable[str] | None = None,
    target: str = "encoder",
    min_rows: int = 1,
    decoys: int = 0,
    seed: int = 0,
) -> Transformer:
    """A transformer whose every output is within `eps` of the program's, on all data that meets the assumptions.

    `like` measures the assumptions on one data set (X, y) or a batch, and widens each by `headroom`; with it, `assume`
    may be a dict of those to replace. `functions="heads"` puts sums of ReLUs in attention, as Bai et al. do.
    `columns` names the features and then the labels, by default as in `like`. With `eps=None` there is no
    certificate, and ranges are measured on `like`, or on data drawn within the assumptions. `optimize` rewrites
    loops to far fewer layers, where that keeps the certificate; with "auto" it avoids FISTA, which is slow to compile.
    With `reuse=False` every value, and each that the program names, has channels of its own. A frame's columns of text
    are coded by their levels, and so are the `categorical` ones; those in `ignore` are left out.

    With `target="decoder"`, the model takes any number of rows up to n, and its bound holds on each prefix that meets
    the assumptions. `like` then measures them on all prefixes of at least `min_rows` rows. So it is with
    `target="llama"`, a stock Llama in float32 with softmax attention. The others default to float64 and ReLU attention.
    A Llama gets `decoys` heads and as many neurons that do not reach the output, with weights drawn from `seed`.
    """
    style = Style.of(dtype, attention, functions, reuse, target)
    decoys, seed = check_decoys(decoys, seed, style)
    min_rows = prefixes.check_min_rows(min_rows, style.causal)
    eps, optimize, standardize = arguments.check_options(eps, optimize, standardize)
    with deep_recursion(), np.errstate(all="ignore"), progress("compiling"):
        like, layout = arguments.coded(like, ignore, categorical)
        given, names = arguments.examples(like, columns)
        written, program = program, prefixes.on_prefixes(program) if style.causal else program
        whole = examples = None if given is None else (given.standardized() if standardize else given).numpy()[:2]
        if given is not None and style.causal:
            examples = arguments.of_prefixes(program, params, given, assume, min_rows, standardize)
        program = informed(program, params, examples, headroom, standardize)
        job = Job(arguments.assumptions(program, params, examples, assume, headroom), style)
        if min_rows > job.assumptions.n:
            raise InputError(f"min_rows is {min_rows:,}, and n is only {job.assumptions.n:,}")
        if whole is not None:
            warn_of_biased_intercept(program, params, whole)

        trace = Trace(job.assumptions.d, job.assumptions.n, job.assumptions.k)
        graph = trace_program(program, params, trace)
        normal, _ = normalize(graph, resolve.from_assumptions(trace, job.assumptions))
        refuse_impossible(job.setting(normal))
        style.target.refuse_unserved(normal)
        graph = with_series(normal, job.setting(normal))
        if style.causal:
            lower(normal, {}, style)  # what a decoder cannot run is refused before any search
        if eps is None:
            examples = measured.examples_for(graph, job.assumptions, examples)
            circuit = measured.planned(graph, examples, style)
        elif checks.has_checks(graph):
            data, graph = (
                measured.examples_for(graph, job.assumptions, examples),
                with_inverses(graph, job.setting(graph)),
            )
            (graph, circuit), normal = checks.planned(graph, job, eps, data), checks.without_solvers_assumptions(normal)
        else:
            graph, circuit = _planned(with_inverses(graph, job.setting(graph)), job, eps, optimize)
        check_same_meaning(normal, graph)
        # The checker follows no solver, so it could not tell when one of its channels is free again.
        circuit = allocate(circuit, style.reuse and not (eps and checks.has_checks(graph)))

        def built(emitted: Emitted) -> Checkpoint:
            metadata = describe(written, params, job, graph, circuit, emitted, standardize=standardize, names=names)
            bare = Checkpoint(emitted.weights, metadata := replace(metadata, table=layout))
            return bare if eps is None else replace(bare, metadata=replace(metadata, certificate=certify(bare)))

        if not style.target.spec.llama:
            checkpoint = built(emit(circuit, graph, style))
        else:
            try:
                checkpoint = built(emit_llama(circuit, graph, style, decoys, seed))
            except Unpinned as error:  # the checker bounds decoys and short prefixes more crudely than the plan does
                checkpoint = built(emit_llama(circuit, graph, style, decoys, seed, error.needed))
        if eps is None and examples is not None:
            measured.warn_if_far(checkpoint, graph, examples)
    return Transformer(checkpoint.sealed())


def _planned(graph: Graph, job: Job, eps: float, optimize: arguments.Optimize) -> tuple[Graph, Circuit]:
    """Rewrite, lower and plan. These are one search, as the tolerance decides the form of a loop and its steps."""
    try:
        refuse_without_minimizer(job.setting(graph))
        if optimize == "auto" and invites_fista(graph, job):
            with contextlib.suppress(CertificationError):
                return optimized(graph, replace(job, fista=False), eps)
        return optimized(graph, job, eps) if optimize else (graph, plan(job.problem(graph), eps))
    except CertificationError as error:
        faster = isinstance(error, TooSlow) and not optimize
        layers = estimated_layers(graph, job, eps) if faster else None
        hints = [error.hint, layers and f"optimize=True or --optimize may take about {layers:,} layers", _WITHOUT]
        error.hint = "\n  ".join(map(str, filter(None, hints)))
        raise
