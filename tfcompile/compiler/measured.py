"""Models without a certificate: their plan is measured on examples, and they are tried on the same."""

import math
import warnings
from dataclasses import replace

import numpy as np

from tfcompile.compiler import gaussian
from tfcompile.compiler.arguments import Examples
from tfcompile.compiler.lower import lower, sites
from tfcompile.compiler.style import Style
from tfcompile.format.assumptions import Assumptions
from tfcompile.format.checkpoint import Checkpoint
from tfcompile.ir.circuit import Circuit
from tfcompile.ir.program import Graph
from tfcompile.model.check import as_chosen
from tfcompile.model.transformer import Transformer
from tfcompile.planner import uncertified


def examples_for(graph: Graph, assumptions: Assumptions, given: Examples | None) -> Examples:
    """Return the given examples if they have the model's number of rows. Else draw some within the assumptions."""
    if given is not None and given[0].shape[1] == graph.n:
        return given
    return gaussian.episodes(assumptions, graph.labels)


def planned(graph: Graph, data: Examples, style: Style) -> Circuit:
    """Lower the graph, with step counts, masks and tables that suffice for the examples."""
    recorder = uncertified.record(graph, *data, data[0][:, :32])
    circuit = lower(graph, uncertified.counts(lower(graph, {}, style), recorder), style)
    computed = sites(graph, style)
    plan = uncertified.plan(graph, circuit, computed, recorder)
    masks = plan.masks | style.target.measured_masks(circuit, computed, recorder)
    return replace(circuit, plan=replace(plan, masks=masks))


def warn_if_far(checkpoint: Checkpoint, graph: Graph, data: Examples) -> None:
    """Warn the caller of `compile` if the model does not match the program on its own examples."""
    # The examples are standardized already.
    model = Transformer(replace(checkpoint, metadata=replace(checkpoint.metadata, standardize=False)))
    whole = np.flatnonzero(~np.ma.getmaskarray(data[0])[:, -1, 0])[:8]  # of a decoder's prefixes, the longest
    inputs = (x := np.asarray(data[0][whole])), np.asarray(data[1][whole]), x[:, :2]
    outputs, output = model.run(*inputs), graph.outputs[0]
    exact = as_chosen(graph, outputs, inputs, lambda choice: math.inf).form(output.form)
    exact = exact[:, graph.n :] if exact.shape[1] > 1 else exact
    error = np.abs(outputs[output.name].numpy().reshape(len(exact), -1, output.form.width) - exact).max()
    if not error <= 1e-3 * np.abs(exact).max() + 1e-9:
        warnings.warn(
            f"on the examples that its ranges come from, the model is up to {error:.3g} from the program; "
            "give typical data with like, or keep products and quotients of per-row values within a narrow range",
            stacklevel=3,
        )
