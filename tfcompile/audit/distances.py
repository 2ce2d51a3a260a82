"""Measures what a certificate bounds: the distance from the graph's exact result, or an objective's gap."""

import itertools
from typing import Any

import numpy as np
import torch

from tfcompile.errors import InputError
from tfcompile.format import limits
from tfcompile.format.arguments import whole
from tfcompile.format.weights import Array
from tfcompile.ir import graph as g
from tfcompile.ir.choices import Choice
from tfcompile.ir.circuit import Circuit, Repeat
from tfcompile.ir.interpreter import Interpreter, working_precision
from tfcompile.ir.linear import single
from tfcompile.ir.printer import Printer
from tfcompile.ir.storage import circuit_of, graph_of
from tfcompile.kernel.analysis.descent import match
from tfcompile.kernel.analysis.proximal import proximal_map
from tfcompile.kernel.execution import rule_for
from tfcompile.kernel.rules.fista import FISTA
from tfcompile.kernel.rules.objective_gap import OBJECTIVE_GAP
from tfcompile.model.check import as_chosen
from tfcompile.model.engines import AnyEngine
from tfcompile.model.transformer import Transformer, require_model

_DIGITS = 10_000


@np.errstate(all="ignore")
def claim_errors(
    model: Transformer, X: Any, y: Any, X_query: Any, engine: str = "auto", digits: int | None = None
) -> dict[str, Array]:
    """For each output and query (..., m), the quantity that its certificate bounds. `digits` refines the reference."""
    require_model("claim_errors", model)
    if digits is not None:
        limits.within(_DIGITS, digits := whole("digits", digits, 1), "the reference would have", "digits")
    batch = model.batch(X, y, X_query)
    if not batch.queries.numel():
        return {output.name: np.zeros((*batch.shape, batch.queries.shape[1])) for output in model.metadata.outputs}
    x, labels, queries = batch.numpy()
    if model.metadata.circuit is None:
        raise InputError("claim_errors needs a model that was compiled from a program")
    graph = graph_of(model.metadata)
    circuit = circuit_of(model.metadata, graph)
    with torch.no_grad():
        outputs = model.run(X, y, X_query, engine)
    stride = model.metadata.target.stride
    gaps = {
        item.loop: gap(
            Interpreter(x, labels, queries[:, :0]),
            item.loop.aim.target.loop if item.loop.aim else item.loop,
            state_after(model.engine(engine), circuit, item, item.end // 2 * stride, (x, labels, queries))[0],
        )
        for item in circuit.body
        if isinstance(item, Repeat) and on_objective(circuit, item)
    }
    errors, margins = {}, model.metadata.certificate.margins if model.metadata.certificate else {}

    def margin(choice: Choice) -> float:
        return margins.get(Printer(graph).name(choice), float(choice.margin))

    with working_precision(digits):
        interpreter = as_chosen(graph, outputs, (x, labels, queries), margin, digits is not None)
        for output in graph.outputs:
            if found := [gaps[node] for node in g.walk([output.form]) if isinstance(node, g.Loop) and node in gaps]:
                error = np.max(found, axis=0)
            else:
                flat = output.declared.flat(outputs[output.name].cpu().double().numpy())
                computed = flat.reshape(interpreter.batch, -1, output.form.width)
                error = distance(computed, interpreter.form(output.form), x.shape[1])
            errors[output.name] = error.reshape(*batch.shape, queries.shape[1])
    return errors


def on_objective(circuit: Circuit, repeat: Repeat) -> bool:
    return rule_for(circuit.plan, repeat.loop, repeat.rounds[0].site) in (OBJECTIVE_GAP, FISTA)


def distance(computed: Array, exact: Array, n: int) -> Array:
    """At the queries, (batch, m)."""
    return np.asarray(
        np.linalg.norm((computed - (exact[:, n:] if exact.shape[1] > 1 else exact)).astype(float), axis=2)
    )


def state_after(
    engine: AnyEngine, circuit: Circuit, repeat: Repeat, layers: int, data: tuple[Array, ...]
) -> list[Array]:
    """The queries' copies of a loop's states, each (batch, m, width), after the model's first layers."""
    channels = [circuit.offsets[register] + i for register in repeat.carried for i in range(register.width)]
    probe = engine.stopped(layers, np.eye(engine.width)[channels])
    x, y, queries = map(engine.tensor, data)
    values = probe(x, y.reshape(*x.shape[:2], -1), queries).detach().cpu().double().numpy()
    return np.split(values, np.cumsum([register.width for register in repeat.carried])[:-1], axis=2)


def gap(interpreter: Interpreter, loop: g.Loop, points: Array) -> Array:
    """The objective at points (batch, m, width) less its minimum, from the gradient's integral along the way."""
    descent = match(loop, loop.phases[0])
    assert descent is not None  # the checker has verified the loop's form
    best, move = interpreter.node(loop)[0], descent.argument - single(loop.states[0])
    nodes, weights = np.polynomial.legendre.leggauss(48)
    gaps = []
    for point in np.split(points, points.shape[1], axis=1):
        moves = (interpreter.within(loop, [best + (node + 1) / 2 * (point - best)]).form(move) for node in nodes)
        loss = -sum(weight / 2 * step * (point - best) for weight, step in zip(weights, moves, strict=True))
        gaps.append((loss + _penalty(proximal_map(descent), point) - _penalty(proximal_map(descent), best)).sum(axis=2))
    size = float(abs(descent.gradients[0][0]) if loop.rate is None else loop.rate)
    return np.where(interpreter.taken(loop.guards)[:, None], np.concatenate(gaps, axis=1) / size, 0)


def _penalty(proximal: Any, point: Array) -> Array:
    """η·R in each coordinate, up to a constant: P's inverse is the identity plus η·R′."""
    shift, curve = proximal
    corners: list[Any] = sorted({0, *(side * knot for side, knot, _ in curve.ramps)})
    total = np.zeros_like(point)
    ends = [corners[0] - 1, *corners, corners[-1] + 1]  # the outer pieces go on for ever
    for start, stop in itertools.pairwise(ends):
        first, last = (float(shift + curve.ramps_at(t)) for t in (start, stop))
        if last > first:
            inside = (
                np.clip(point, -np.inf if start == ends[0] else first, np.inf if stop == ends[-1] else last) - first
            )
            total += (float(start) - first) * inside + (float(stop - start) / (last - first) - 1) * inside**2 / 2
    return total
