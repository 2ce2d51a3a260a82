"""Which of a certificate's assumptions hold on given data."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfcompile.format.checkpoint import Metadata
from tfcompile.format.weights import Array
from tfcompile.ir.choices import Choice, weights_output
from tfcompile.ir.enclosure import Enclosing
from tfcompile.ir.graph import Loop
from tfcompile.ir.interpreter import Interpreter
from tfcompile.ir.premises import Premise, premises, rest_on_choices
from tfcompile.ir.printer import Printer
from tfcompile.ir.program import Graph
from tfcompile.ir.storage import graph_of
from tfcompile.model.enclosures import enclosures
from tfcompile.model.inputs import Batch

_ROOM = 2**19  # cells in the copies of a context


@dataclass(frozen=True)
class Check:
    """`assumptions` says for each one, by name, for which queries (..., m) it holds.

    True when all hold for the context and for all queries. One that cannot be told does not hold.
    """

    assumptions: dict[str, Array]
    violations: tuple[str, ...]

    @property
    def holds(self) -> Array:
        return np.asarray(np.all(list(self.assumptions.values()), axis=0))

    def __bool__(self) -> bool:
        return bool(self.holds.all()) and not self.violations

    def __str__(self) -> str:
        return "\n".join(self.violations) or "every assumption holds"


def assumed_loops(metadata: Metadata, graph: Graph) -> list[Loop]:
    """Those whose fixed point the certificate takes w_norm to bound."""
    names, printer = metadata.certificate.minimizers if metadata.certificate else (), Printer(graph)
    return [loop for loop in graph.loops if printer.name(loop) in names and not loop.free]


def check(metadata: Metadata, batch: Batch, run: Callable[[], Mapping[str, Any]] | None = None) -> Check:
    """Measured in float64, so data within a rounding of a limit may fall on either side of it.

    `run` gives the model's outputs, for an assumption that speaks of what the model chose.
    """
    graph, (x, y, queries) = graph_of(metadata), batch.numpy()
    loops, shape = assumed_loops(metadata, graph), queries.shape[:2]
    stored = metadata.certificate
    build = Interpreter if stored is None else functools.partial(Enclosing, enclosures(metadata, stored, graph))
    picks = _picks(graph, run()) if run is not None and queries.size and rest_on_choices(graph, loops) else {}
    picks = {choice: picked.reshape(*shape, -1) for choice, picked in picks.items()}

    def measured(interpreter: Interpreter, chosen: Callable[[Array], Array]) -> list[Premise]:
        interpreter.picks = {choice: (chosen(picked), np.inf) for choice, picked in picks.items()}
        return list(premises(graph, metadata.assumptions, loops, interpreter)) if len(x) else []

    if all(np.array_equal(p, np.broadcast_to(p[:, :1], p.shape), equal_nan=True) for p in picks.values()):
        found = measured(build(x, y, queries), lambda picked: picked[:, :1])
    else:  # each query is a data set of its own, and a few at a time
        parts = []
        for some in np.array_split(np.arange(shape[1]), min(shape[1], 1 + x.size * shape[1] // _ROOM)):
            interpreter = build(*_apart(x, y, queries[:, some]))
            own = measured(interpreter, lambda picked, some=some: picked[:, some].reshape(len(x) * len(some), 1, -1))  # type: ignore[misc]
            parts.append([premise.by_query((len(x), len(some))) for premise in own])
        found = [Premise.joined(same) for same in zip(*parts, strict=True)]
    results, violations = {"x_norm": np.ones(shape, bool)}, list[str]()
    for premise in found:
        results[premise.name] = results.get(premise.name, True) & np.broadcast_to(premise.holds, shape)
        violations += filter(None, [premise.failure()])
    shaped = {name: holds.reshape(*batch.shape, shape[1]) for name, holds in results.items()}
    return Check(shaped, tuple(dict.fromkeys(violations)))


def as_chosen(
    graph: Graph,
    outputs: Mapping[str, Any],
    data: tuple[Array, ...],
    margin: Callable[[Choice], float],
    precise: bool = False,
    build: Callable[..., Interpreter] = Interpreter,
) -> Interpreter:
    """Each query as a data set of its own, with the weights that the model gave each choice for that query."""
    picks = _picks(graph, outputs)
    interpreter = build(*(_apart(*data) if picks else data), None, precise)
    interpreter.picks = {choice: (p.reshape(interpreter.batch, 1, -1), margin(choice)) for choice, p in picks.items()}
    return interpreter


def _picks(graph: Graph, outputs: Mapping[str, Any]) -> dict[Choice, Array]:
    named = ((node, weights_output(graph, node)) for node in graph.nodes if isinstance(node, Choice))
    return {choice: outputs[name].detach().cpu().double().numpy() for choice, name in named if name}


def _apart(x: Array, y: Array, queries: Array) -> tuple[Array, Array, Array]:
    x, y = (np.repeat(part, queries.shape[1], axis=0) for part in (x, y))
    return x, y, queries.reshape(len(x), 1, -1)
