"""Gives every register, output and named value a name of its own, by which probes find it."""

from collections import Counter
from dataclasses import replace

from tfcompile.ir import graph as g
from tfcompile.ir.circuit import STREAM, Read, Register, View
from tfcompile.ir.linear import single
from tfcompile.ir.registers import Side, Sided


class Namer:
    def __init__(self) -> None:
        self.registers: dict[Register, str] = {}
        self.labels: dict[Register, str] = {}  # for readers, where `registers` has the names for probes
        self.named: list[View] = []
        self._wanted: dict[Register, str] = {}
        self._given: dict[tuple[str, g.Loop | Read], str] = {}
        self._uses: Counter[str] = Counter([STREAM])

    def register(
        self, width: int, per_row: bool, name: str, label: str = "", side: Side | None = None, copies: int = 1
    ) -> Register:
        index = len(self.registers)
        register = Register(index, width, per_row) if side is None else Sided(index, width, True, side, copies)
        self.registers[register], self._wanted[register] = self._unique(name), name
        self.labels[register] = label or self.registers[register]
        return register

    def note(self, name: str, read: Read, loop: g.Loop | None) -> None:
        """The phases of one loop share a name, and so does a register that holds the value up to a constant."""
        if (key := (name, loop or read)) not in self._given:
            varying = [register for register in read.atoms if self._wanted[register] != "1"]
            own = len(varying) == 1 and self._wanted[varying[0]] == name
            self._given[key] = self.registers[varying[0]] if own else self._unique(name)
        self.named.append(View(self._given[key], read))

    def confine(self, places: range, start: int, stop: int) -> None:
        for place in places:
            self.named[place] = replace(self.named[place], start=start, stop=stop)

    def views(self) -> tuple[View, ...]:
        taken = {view.name for view in self.named}
        plain = (View(name, single(register)) for register, name in self.registers.items() if name not in taken)
        return tuple(dict.fromkeys((*plain, *self.named)))

    def _unique(self, name: str) -> str:
        self._uses[name] += 1
        return name if self._uses[name] == 1 else self._unique(f"{name} #{self._uses[name]}")
