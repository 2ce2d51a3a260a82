"""Reuses the channels of registers that are dead, once an MLP has cleared them."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from tfcompile.ir.circuit import Circuit, Clear, Item, Register, Repeat, Write
from tfcompile.ir.constants import UNIT
from tfcompile.ir.interning import Interned
from tfcompile.ir.linear import Linear, single


def allocate(circuit: Circuit, reuse: bool = True) -> Circuit:
    """Only registers of one width and kind share channels, so that a channel is either always shared or never."""
    first = {r: min(item.time for item in circuit.body if r in item.writes) for r in _written(circuit)}
    last: dict[Register, float] = {r: max(item.end for item in circuit.body if r in item.touches) for r in first}
    last |= {register: math.inf for read in circuit.outputs for register in read.atoms}
    dirty = {r for item in circuit.body for r in (item.carried if isinstance(item, Repeat) else item.writes)}
    names = dict(zip(circuit.registers, circuit.names, strict=True))
    slots = [[register] for register in circuit.registers if register not in first]
    clears: list[Item] = []
    stops: dict[Register, int] = {}  # when each register gives up its channels
    for register in sorted(first, key=lambda r: (first[r], r.index)):
        for slot in slots if reuse else ():
            before = slot[-1]
            if (before.width, before.per_row) != (register.width, register.per_row) or math.isinf(
                last.get(before, math.inf)
            ):
                continue
            time = int(last[before]) | 1
            if (time + 1 if before in dirty else last[before]) <= first[register]:
                clears += [Write(time, before, UNIT, Clear(), f"clear {names[before]}", None)] * (before in dirty)
                stops[before] = time if before in dirty else int(last[before])
                slot.append(register)
                break
        else:
            slots.append([register])
    places = {r: Register(index, r.width, r.per_row) for index, slot in enumerate(slots) for r in slot}
    views = tuple(
        dataclasses.replace(
            view,
            start=max([view.start, *(first.get(register, 0) for register in view.read.atoms)]),
            stop=min([view.stop, 2 * circuit.layers, *(stops[r] for r in view.read.atoms if r in stops)]),
        )
        for view in circuit.views
    )
    views = tuple(view for view in views if view.start <= view.stop)  # its terms may never be held together
    parts = circuit.outside, (*circuit.body, *clears), circuit.outputs, views
    outside, body, outputs, views = _renamed(parts, places)
    return Circuit(
        tuple(places[slot[0]] for slot in slots),
        tuple(", then ".join(names[register] for register in slot) for slot in slots),
        outside,
        body,
        outputs,
        circuit.plan,
        tuple(dataclasses.replace(held, register=places[held.register]) for held in circuit.holdings),
        views,
    )


def _written(circuit: Circuit) -> list[Register]:
    written = frozenset().union(*(item.writes for item in circuit.body))
    return [register for register in circuit.registers if register in written]


def _renamed(value: Any, places: Mapping[Register, Register]) -> Any:
    if isinstance(value, Register):
        return places[value]
    if isinstance(value, Linear):
        return value.substitute(lambda register: single(places[register]))
    if isinstance(value, tuple):
        return tuple(_renamed(item, places) for item in value)
    if dataclasses.is_dataclass(value) and not isinstance(value, Interned | type):
        return type(value)(*(_renamed(getattr(value, field.name), places) for field in dataclasses.fields(value)))
    return value
