"""Where and when a model holds each named value. Times count the half-layers that have run."""

import difflib
import functools
from collections import defaultdict
from typing import Any

import numpy as np

from tfcompile.errors import InputError
from tfcompile.format.arguments import shown
from tfcompile.format.checkpoint import Metadata
from tfcompile.format.sparse import sparse
from tfcompile.format.weights import Array, Weights
from tfcompile.ir.circuit import Register, Repeat, View, Write, descend
from tfcompile.ir.graph import reads_label
from tfcompile.ir.linear import entries
from tfcompile.ir.storage import circuit_of, graph_of
from tfcompile.model.layers import whole_layers

_PARTS = {"heads": ("o",), "mlp": ("w2",), "both": ("o", "w2")}


class Values:
    def __init__(self, metadata: Metadata, layers: int) -> None:
        self.target, self.width, self.layers = metadata.target, len(metadata.channels), layers
        graph, self._labels = graph_of(metadata), metadata.channels
        self.circuit = None if metadata.circuit is None else circuit_of(metadata, graph)
        self.named = {name: place.form for name, place in graph.names}
        self.views: dict[str, list[View]] = {}
        for view in self.circuit.views if self.circuit else ():
            self.views.setdefault(view.name, []).append(view)

    def of(self, name: str) -> list[View]:
        if not isinstance(name, str):
            raise InputError(f"a name must be a string, not {shown(name)}")
        if name in self.views:
            return self.views[name]
        if name in self.named and self.target.causal and reads_label(self.named[name]):
            raise InputError(f"{name} reads a row's label, and a causal model keeps a named value at the query")
        if name in self.named:
            raise InputError(f"{name} is computed on the way, and no channel holds it", "compile with reuse=False")
        near = difflib.get_close_matches(str(name), self.views, 3) or list(self.views)[:12]
        raise InputError(f"the model stores no value {name!r}", f"try {', '.join(near)}" * bool(near))

    def times(self, view: View) -> range:
        return range(self.target.model_time(view.start), self.target.model_time(view.stop) + 1)

    def held_in(self, channels: frozenset[int], time: int) -> tuple[str, ...]:
        """The names of what these channels hold at this time, in the channels' order."""
        held = ([name for name, times in self._holders[channel] if time in times] for channel in sorted(channels))
        pairs = zip(held, sorted(channels), strict=True)
        return tuple(dict.fromkeys(name for names, channel in pairs for name in names or [self._labels[channel]]))

    @functools.cached_property
    def _holders(self) -> dict[int, list[tuple[str, range]]]:
        """For each channel, the values that are read from its register alone, with their times."""
        found: dict[int, list[tuple[str, range]]] = defaultdict(list)
        for view in self.circuit.views if self.circuit else ():
            assert self.circuit is not None
            varying = [r for r in view.read.atoms if r is not self.circuit.registers[2]] or view.read.atoms
            for register in varying * (len(varying) == 1):
                for channel in range(first := self.circuit.offsets[register], first + register.channels):
                    found[channel].append((view.name, self.times(view)))
        return found

    def matrix(self, view: View) -> Array:
        """(the value's width, the model's)."""
        assert self.circuit is not None  # it has views
        matrix = np.zeros((view.read.width, self.width))
        for register, coefficient in view.read:
            for i, j, weight in entries(coefficient, register.width):
                matrix[i, self.circuit.offsets[register] + j] = float(weight)
        return matrix

    def channels(self, name: str) -> list[int]:
        """Those that the value is read from, without the constant 1."""
        used = np.any([self.matrix(view).any(axis=0) for view in self._distinct(name)], axis=0)
        assert self.circuit is not None
        one = self.circuit.offsets[self.circuit.registers[2]]
        return [channel for channel in np.flatnonzero(used).tolist() if channel != one or used.sum() == 1]

    def own_channels(self, name: str) -> list[int]:
        """The same, for a value that can be removed without removing another, and whose removal matters."""
        assert self.of(name) and self.circuit is not None
        views, writes = self._distinct(name), (item for item in descend(self.circuit.body) if isinstance(item, Write))
        terms: list[set[Register]] = [set(view.read.atoms) - {self.circuit.registers[2]} for view in views]
        if max(map(len, terms)) > 1:
            parts = [other for other, (view, *_) in self.views.items() if {*view.read.atoms} < terms[0]]
            raise InputError(f"{name} is a sum of other values", f"ablate one of those: {', '.join(parts)}")
        reads = [*self.circuit.outputs, *(read for write in writes for read in write.piece.reads)]
        if name.partition(" #")[0] in self.named and not any(own & {*read.atoms} for own in terms for read in reads):
            raise InputError(f"{name} is stored only to be seen: the compiler merged it into what is built on it")
        return self.channels(name)

    def _distinct(self, name: str) -> list[View]:
        return list({view.read: view for view in self.of(name)}.values())

    def writing(self, name: str, layers: Any = None, part: str = "both") -> dict[int, list[str]]:
        """For each of the layers, which of o and w2 run while the value's channels are its own."""
        if not isinstance(part, str) or part not in _PARTS:
            raise InputError(f"part must be 'heads', 'mlp' or 'both', not {shown(part)}")
        chosen = None if layers is None else set(whole_layers(layers, self.layers))
        found: dict[int, list[str]] = defaultdict(list)
        for layer, half in (divmod(time, 2) for view in self.of(name) for time in self.times(view)[:-1]):
            if (chosen is None or layer in chosen) and (tensor := ("o", "w2")[half]) in _PARTS[part]:
                found[layer].append(tensor)
        return found

    def head_groups(self, weights: Weights) -> dict[str, list[tuple[int, int]]]:
        rows = [sparse(block)["o"].places[0] if "o" in block else np.zeros(0, int) for block in weights.blocks]
        writes = [np.divmod(each, self.width) for each in rows]  # each weight's head and channel
        groups, order = {}, weights.schedule.tolist()
        for name in self.views:
            channels = self.channels(name)
            heads = [np.unique(head[np.isin(written, channels)]).tolist() for head, written in writes]
            layers = sorted(self.writing(name, part="heads")) if any(heads) else []
            groups[name] = [(layer, head) for layer in layers for head in heads[order[layer]]]
        return {name: group for name, group in groups.items() if group}

    def steps(self, name: str) -> list[range]:
        views, stride = self.of(name), self.target.stride
        loops = [
            item
            for item in (self.circuit.body if self.circuit else ())
            if isinstance(item, Repeat)
            and any(item.writes & set(v.read.atoms) and v.start < item.end and item.time < v.stop for v in views)
        ]
        if len(loops) != 1:
            raise InputError(f"{name} is written by {len(loops) or 'no'} loops, and steps need one")
        lengths = [part.layers * stride for part in loops[0].rounds for _ in range(part.count)]
        ends = (loops[0].time // 2 * stride + np.cumsum(lengths)).tolist()
        return [range(end - length, end) for end, length in zip(ends, lengths, strict=True)]
