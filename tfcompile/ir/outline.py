"""A circuit as rows of text: what each layer, head and channel is for."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tfcompile.ir.circuit import Circuit, Item, Write
from tfcompile.ir.naming import Naming
from tfcompile.ir.program import Graph
from tfcompile.ir.registers import Side

_KINDS: dict[Side | None, str] = {Side.QUERY: "at the query", Side.COLUMN: "for each row"}


class Row(NamedTuple):
    layers: str
    part: str
    computes: str
    source: str


def span(start: int, count: int) -> str:
    return str(start) if count == 1 else f"{start}-{start + count - 1}"


def channels(circuit: Circuit, names: Sequence[str] = ()) -> list[tuple[str, str, str]]:
    """`names` has one for each channel of the model, which may have more than the circuit."""
    kinds = "per token" if circuit.queries else "shared", "per row"
    runs = [list(run) for _, run in itertools.groupby(list(enumerate(names))[circuit.width :], lambda pair: pair[1])]
    added = [(span(run[0][0], len(run)), kinds[not circuit.queries], run[0][1]) for run in runs]
    return [
        (span(circuit.offsets[register], register.channels), _KINDS.get(register.side) or kinds[register.per_row], name)
        for register, name in zip(circuit.registers, circuit.names, strict=False)
    ] + added


def heads(names: Sequence[Sequence[str]]) -> list[tuple[str, str, str]]:
    rows = []
    for block, labels in enumerate(names):
        for label, run in itertools.groupby(enumerate(labels), key=lambda head: head[1]):
            members = list(run)
            rows.append((f"block {block}", f"heads {span(members[0][0], len(members))}", label))
    return rows


def layers(circuit: Circuit, graph: Graph, stride: int) -> list[Row]:
    """Inside a loop, layers count from the start of a step. Of `stride` layers, a write runs in the last."""
    printer = Naming(graph)

    def rows(items: tuple[Item, ...], prefix: str) -> Iterator[Row]:
        for item in sorted(items, key=lambda item: item.time):
            start = item.time // 2 * stride
            if isinstance(item, Write):
                at = f"{item.source.file}:{item.source.line}" if item.source else ""
                yield Row(f"{prefix}{start + stride - 1}", "heads" if item.piece.attends else "MLP", item.label, at)
                continue
            source = graph.sources.get(item.loop)
            for part in item.rounds:
                each, steps = part.layers * stride, f"{part.count:,} step{'s' * (part.count != 1)}"
                what = f"{printer.name(item.loop)}: {steps} of {each} layer{'s' * (each > 1)}"
                at = f"{source.file}:{source.line}" if source else ""
                yield Row(prefix + span(start, part.count * each), "loop", what, at)
                yield from rows(part.body, f"  {prefix.rstrip('+')}+")
                start += part.count * each

    return list(rows(circuit.body, ""))
