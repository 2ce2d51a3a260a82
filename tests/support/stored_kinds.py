"""The dataclasses that a stored graph or circuit can hold, found from the annotations that the codec follows."""

import dataclasses
import typing

from tfcompile.ir import bilinear, causal, choices, circuit, estimates, graph, llama, matrices, program, solvers

NEVER_STORED = {
    graph.Note,
    choices.Stage,
    causal.Diluted,
    bilinear.Bilinear,
}  # of the trace, and of the checker's registers
ABSTRACT = {circuit.Pair, circuit.OfOne, estimates.Estimated, solvers.Solved}
SINCE_VERSION_2 = {
    *(causal.Limited, causal.TurnedProduct, causal.Compose, causal.Gather, causal.Rescale),
    *(matrices.MatrixProduct, llama.Polynomial, llama.Adopt),
}


def _below(base):
    return {kind for child in base.__subclasses__() for kind in (child, *_below(child))}


def _concrete(base):
    return {kind for kind in _below(base) if kind.__module__.startswith("tfcompile.ir.")} - NEVER_STORED - ABSTRACT


NODES, PIECES, ITEMS = _concrete(graph.Node), _concrete(circuit.Piece), set(typing.get_args(circuit.Item))


def _held():
    seen, pending = set(), [circuit.Circuit, program.Named, program.Assumed, program.Place, *NODES, *PIECES]
    while pending:
        hint = pending.pop()
        kind = typing.get_origin(hint) or hint
        pending += typing.get_args(hint)
        if dataclasses.is_dataclass(kind) and kind not in seen:
            seen.add(kind)
            hints = typing.get_type_hints(kind)
            pending += [hints[field.name] for field in dataclasses.fields(kind)]
    return seen - {graph.Node, circuit.Piece}


ALL = _held()
