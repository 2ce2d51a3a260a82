"""Reuses the channels of registers that are dead, once an MLP has cleared them."""

import dataclasses
import itertools
import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import networkx as nx

from tfcompile.ir.circuit import Circuit, Clear, Item, Register, Repeat, Write
from tfcompile.ir.constants import UNIT
from tfcompile.ir.interning import Interned
from tfcompile.ir.linear import Linear, single
from tfcompile.ir.registers import Side


@dataclass(frozen=True)
class _Life:
    """When a register holds its channels, in half-layers."""

    start: int  # of its first write
    stop: int  # after its last use; if it is dirty, at the MLP that would clear it
    dirty: bool  # a loop leaves its temporaries at 0, and all others need a clear
    output: bool

    @property
    def free(self) -> float:
        """From when another register may write to the channels."""
        return math.inf if self.output else self.stop + self.dirty


class _Interference(nx.Graph):  # type: ignore[misc]
    """Joins registers whose lives overlap. Edges are found on demand: those of 8,000 live registers take gigabytes."""

    def __init__(self, lives: Mapping[Register, _Life]) -> None:
        super().__init__()
        self.add_nodes_from(lives)
        self.spans = {register: (life.start, life.free) for register, life in lives.items()}

    def __getitem__(self, register: Register) -> list[Register]:
        start, free = self.spans[register]
        return [r for r, (since, until) in self.spans.items() if since < free and start < until and r is not register]


def allocate(circuit: Circuit, reuse: bool = True) -> Circuit:
    lives, names = _lives(circuit), dict(zip(circuit.registers, circuit.names, strict=True))
    slots = [[register] for register in circuit.registers if register not in lives]
    slots += _sharing(lives) if reuse else [[register] for register in lives]
    before = {later: earlier for slot in slots for earlier, later in itertools.pairwise(slot)}
    stops = {before[r]: lives[before[r]].stop for r in lives if r in before}  # when each gives up its channels
    clears: list[Item] = [
        Write(time, r, UNIT, Clear(), f"clear {names[r]}", None) for r, time in stops.items() if lives[r].dirty
    ]
    places = {r: r.changed(index=index) for index, slot in enumerate(slots) for r in slot}
    views = tuple(
        dataclasses.replace(
            view,
            start=max([view.start, *(lives[r].start for r in view.read.atoms if r in lives)]),
            stop=min([view.stop, 2 * circuit.layers, *(stops[r] for r in view.read.atoms if r in stops)]),
        )
        for view in circuit.views
    )
    views = tuple(view for view in views if view.start <= view.stop)  # its terms may never be held together
    parts = circuit.outside, (*circuit.body, *clears), circuit.outputs, views, circuit.positions
    outside, body, outputs, views, positions = _renamed(parts, places)
    return Circuit(
        tuple(places[slot[0]] for slot in slots),
        tuple(", then ".join(names[register] for register in slot) for slot in slots),
        outside,
        body,
        outputs,
        circuit.plan,
        tuple(dataclasses.replace(held, register=places[held.register]) for held in circuit.holdings),
        views,
        positions,
    )


def possible_clears(circuit: Circuit, rigid: bool) -> list[Write]:
    """All that `allocate` may add, whichever widths turn out equal. Unless `rigid`, the lives may lie in any order."""
    lives = _lives(circuit)
    latest = max((life.start for life in lives.values()), default=0)
    cleared = (r for r, life in lives.items() if life.dirty and (life.free <= latest if rigid else not life.output))
    return [Write(lives[r].stop, r, UNIT, Clear(), "clear", None) for r in cleared]


def _lives(circuit: Circuit) -> dict[Register, _Life]:
    """Of the registers that are written, in the order of their starts."""
    first, last = dict[Register, int](), dict[Register, int]()
    for item in circuit.body:
        first |= {register: min(item.time, first.get(register, item.time)) for register in item.writes}
        last |= {register: max(item.end, last.get(register, 0)) for register in item.touches}
    dirty = {r for item in circuit.body for r in (item.carried if isinstance(item, Repeat) else item.writes)}
    outputs = {register for read in circuit.outputs for register in read.atoms}
    return {
        r: _Life(first[r], last[r] | 1 if r in dirty else last[r], r in dirty, r in outputs)
        for r in sorted(first, key=lambda r: (first[r], r.index))
    }


def _sharing(lives: Mapping[Register, _Life]) -> list[list[Register]]:
    """The registers that take turns in each set of channels: the colours of the interference graph.

    Only those of one width and kind share, so that a channel is either always shared or never. Lives are intervals, so
    a greedy colouring in the order of their starts takes the fewest colours.
    """
    alike: dict[tuple[int, bool, Side | None], dict[Register, _Life]] = defaultdict(dict)
    for register, life in lives.items():
        alike[register.width, register.per_row, register.side][register] = life
    colours: dict[Register, int] = {}
    for some in alike.values():
        colours |= nx.greedy_color(_Interference(some), strategy=lambda graph, _: iter(graph))
    slots: dict[tuple[int, bool, Side | None, int], list[Register]] = defaultdict(list)
    for register in lives:
        slots[register.width, register.per_row, register.side, colours[register]].append(register)
    return list(slots.values())


def _renamed(value: Any, places: Mapping[Register, Register]) -> Any:
    if isinstance(value, Register):
        return places[value]
    if isinstance(value, Linear):  # a read, or a form of the graph
        return value.substitute(lambda atom: single(places.get(atom, atom)))
    if isinstance(value, tuple):
        return tuple(_renamed(item, places) for item in value)
    if dataclasses.is_dataclass(value) and not isinstance(value, Interned | type):
        return type(value)(*(_renamed(getattr(value, field.name), places) for field in dataclasses.fields(value)))
    return value
