"""Runs a model beside the interpreter, and compares every value that it stores or that the program names."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import torch

from tfcompile.errors import InputError, Source
from tfcompile.format.weights import Array
from tfcompile.ir import graph as g
from tfcompile.ir.circuit import Circuit, Item, Register, Repeat
from tfcompile.ir.interpreter import Interpreter
from tfcompile.ir.printer import Printer
from tfcompile.ir.program import Graph
from tfcompile.ir.registers import Side
from tfcompile.ir.storage import circuit_of, graph_of
from tfcompile.model.arrays import read
from tfcompile.model.check import as_chosen
from tfcompile.model.transformer import Transformer, require_model

_STEPS = 8  # of each loop, at which its values are compared


@dataclass(frozen=True)
class Compared:
    """After `layer` layers, a half for attention alone. `size` and `error` are the largest norms at any token."""

    layer: float
    name: str
    step: str
    size: float
    error: float
    source: str

    def to_json(self) -> dict[str, Any]:
        return {key: None if isinstance(v, float) and not math.isfinite(v) else v for key, v in asdict(self).items()}


@dataclass
class _Scope:
    """The top level or one step of a loop: the exact values, and when and where the model holds each."""

    exact: Interpreter
    outer: _Scope | None
    loop: g.Loop | None = None
    phase: int = 0
    step: str = ""
    held: dict[g.Form, tuple[int, Register]] = field(default_factory=dict)
    found: dict[g.Form, Array] = field(default_factory=dict)


@np.errstate(all="ignore")
def compare(model: Transformer, X: Any, y: Any, query: Any) -> list[Compared]:
    """For one data set and one query (d,). A named value that no channel holds is rebuilt from those that feed it."""
    require_model("compare", model)
    row = read("query", query)
    row = replace(row, values=row.values.reshape(1, -1))
    batch = model.batch(X, y, row)
    if len(batch.x) != 1 or model.metadata.circuit is None:
        raise InputError("comparing needs one data set, and a model that was compiled from a program")
    graph, data = graph_of(model.metadata), batch.numpy()
    circuit = circuit_of(model.metadata, graph)
    outputs = model.run(X, y, row)
    top = _Scope(as_chosen(graph, outputs, data, lambda choice: np.inf), None)
    top.exact.aimed, scopes = False, [top]
    with g.deep_recursion():
        _visit(circuit, circuit.body, "", 0, top, scopes)
        for scope in scopes:
            scope.held = {form: (model.metadata.target.model_time(t), r) for form, (t, r) in scope.held.items()}
        _read(model, circuit, scopes, [batch.x, batch.y, batch.queries])
        rows = [row for scope in scopes for row in _rows(graph, scope, data)]
        meant = as_chosen(graph, outputs, data, lambda choice: np.inf)
        for output in graph.outputs:
            computed = output.declared.flat(outputs[output.name].detach().cpu().double().numpy()).reshape(1, 1, -1)
            rows.append(_row(2 * model.layers, f"output {output.name}", "", computed, meant.form(output.form)[:, -1:]))
    return sorted(rows, key=lambda row: row.layer)


def _visit(
    circuit: Circuit, items: tuple[Item, ...], site: str, start: int, scope: _Scope, scopes: list[_Scope]
) -> None:
    scope.held |= {held.form: (start + held.time, held.register) for held in circuit.holdings if held.site == site}
    for repeat in (item for item in items if isinstance(item, Repeat)):
        loop, time, done = repeat.loop, start + repeat.time, 0
        if not scope.exact.taken(loop.guards).all():
            continue
        total = sum(part.count for part in repeat.rounds)
        shown = {*np.geomspace(1, total, _STEPS).round().tolist(), *range(1, total + 1 if total <= _STEPS else 0)}
        state = scope.exact.shaped(loop, loop.starts)
        for index, (phase, part) in enumerate(zip(loop.phases, repeat.rounds, strict=True)):
            for _ in range(part.count):
                if (done := done + 1) in shown:
                    step = f"{scope.step}, {done}" if scope.step else str(done)
                    scopes.append(inner := _Scope(scope.exact.within(loop, state), scope, loop, index, step))
                    inner.held = {g.form(s): (time, r) for s, r in zip(loop.states, repeat.carried, strict=True)}
                    _visit(circuit, part.body, part.site, time, inner, scopes)
                state, time = scope.exact.step(loop, phase, state), time + 2 * part.layers
        scope.held |= {g.form(g.Result(loop, i)): (time, register) for i, register in enumerate(repeat.carried)}


def _read(model: Transformer, circuit: Circuit, scopes: list[_Scope], inputs: list[torch.Tensor]) -> None:
    wanted: dict[int, list[tuple[_Scope, g.Form, Register]]] = defaultdict(list)
    for scope in scopes:
        for form, (time, register) in scope.held.items():
            wanted[time].append((scope, form, register))
    if absent := [time for time in wanted if not 0 <= time <= 2 * model.layers]:
        raise InputError(
            f"the circuit stores a value after {absent[0] / 2:g} layers, and the model has {model.layers:,}",
            "compile the model again",
        )
    channels = {
        time: [range(circuit.offsets[r], circuit.offsets[r] + r.width) for *_, r in held]
        for time, held in wanted.items()
    }
    with torch.no_grad():
        engine = model.engine()
        x, y, query = (part.to(engine.dtype) for part in inputs)
        for time, values in engine.channels(x, y, query, channels).items():
            for (scope, form, register), value in zip(wanted[time], values, strict=True):
                scope.found[form] = _placed(value.cpu().double().numpy(), register, scope.exact, form)


def _placed(value: Array, register: Register, exact: Interpreter, form: g.Form) -> Array:
    """As the interpreter holds it. A decoder's register has the rows' values or the query's; the others are exact."""
    if register.side is None or not form.per_row:
        return value if register.per_row and register.side is None else value[:, -1:]
    whole = np.broadcast_to(exact.form(form), (1, exact.tokens, form.width))
    if register.side is Side.ROW:
        return np.hstack([np.broadcast_to(value, whole[:, :-1].shape), whole[:, -1:]])
    return np.hstack([whole[:, :-1], value[:, -1:]])


def _rows(graph: Graph, scope: _Scope, data: tuple[Array, ...]) -> list[Compared]:
    printer, rows = Printer(graph), []
    for form, computed in scope.found.items():
        if scope.exact.taken(g.guards(form)).all():
            name = printer.form(form)
            name = f"{printer.name(scope.loop)}.{name} going in" if scope.loop and _is_state(form) else name
            node = form.atoms[0]
            source = graph.sources.get(node.loop if isinstance(node, g.Result) else node)
            rows.append(_row(scope.held[form][0], name, scope.step, computed, scope.exact.form(form), source))
    for name, place in graph.names:
        if (place.loop, place.phase) == (scope.loop, scope.phase) and scope.exact.taken(g.guards(place.form)).all():
            stored = {node: time for form, (time, _) in scope.held.items() if form is g.form(node := form.atoms[0])}
            used = g.walk([place.form], lambda node, stored=stored: node not in stored)  # type: ignore[misc]
            time = max(
                (stored.get(node, 0) for node in (*place.form.atoms, *(c for n in used for c in n.children))), default=0
            )
            computed = _rebuilt(scope, data).form(place.form)
            rows.append(_row(time, name, scope.step, computed, scope.exact.form(place.form)))
    return rows


def _is_state(form: g.Form) -> bool:
    return isinstance(form.atoms[0], g.State)


def _rebuilt(scope: _Scope, data: tuple[Array, ...]) -> Interpreter:
    """An interpreter that takes the model's word for every value that the model stores."""
    if scope.outer is None or scope.loop is None:
        interpreter = Interpreter(*data)  # type: ignore[arg-type]
    else:
        states = [scope.found[g.form(state)] for state in scope.loop.states]
        interpreter = _rebuilt(scope.outer, data).within(scope.loop, states)
    interpreter.forms |= scope.found
    interpreter.known |= {form.atoms[0]: value for form, value in scope.found.items() if form is g.form(form.atoms[0])}
    return interpreter


def _row(time: int, name: str, step: str, computed: Array, exact: Array, source: Source | None = None) -> Compared:
    size, error = (float(np.linalg.norm(value, axis=2).max()) for value in (exact, computed - exact))
    line = f"{source.file}:{source.line}" if source else ""
    return Compared(time / 2 if time % 2 else time // 2, name, step, size, error, line)
