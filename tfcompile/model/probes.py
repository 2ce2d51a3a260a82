"""Reads a model while it runs: named values, and attention patterns."""

import itertools
import math
import numbers
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from tfcompile.errors import InputError
from tfcompile.format import limits
from tfcompile.format.arguments import plain, real, shown
from tfcompile.ir.circuit import STREAM
from tfcompile.model.block import block_within
from tfcompile.model.dense import DenseEngine, outputs_of, sequences
from tfcompile.model.inputs import Batch
from tfcompile.model.layers import listed, whole_layers
from tfcompile.model.precision import full_precision
from tfcompile.model.values import Values


@dataclass(frozen=True, repr=False)
class Activations:
    """`found[name, layer]` is (..., m, tokens, width); `found[name]` has an axis over `layers` before the tokens.

    A layer's value is the one that goes into it, so 0 is the embedding; 2.5 follows the attention of layer 2. The name
    "stream" gives all channels. A value is 0 while its channels belong to another.
    """

    layers: tuple[float, ...]
    _values: Values
    _kept: dict[int, dict[str, Tensor]]  # by time

    def __getitem__(self, key: str | tuple[str, float]) -> Tensor:
        if not isinstance(key, tuple) or len(key) != 2:
            return torch.stack([self[key, layer] for layer in self.layers], dim=-3)
        name, time = key[0], _time(plain(key[1]), self._values.layers)
        if not isinstance(name, str):
            raise InputError(f"a name must be a string, not {shown(name)}")
        if time not in self._kept:
            raise InputError(f"layer {key[1]} was not kept", "add it to layers")
        if name not in (kept := self._kept[time]) and STREAM not in kept:
            raise InputError(f"{name} was not kept", "add it to names")
        return kept[name] if name in kept else _read(self._values, name, time, kept[STREAM])

    def __iter__(self) -> Iterator[str]:
        """The names that can be read."""
        kept = next(iter(self._kept.values()))
        return iter({**kept, **(self._values.views if STREAM in kept else {})})

    def __repr__(self) -> str:
        return f"<Activations at {len(self.layers):,} layers>"


def activations(engine: DenseEngine, values: Values, batch: Batch, names: Any, layers: Any) -> Activations:
    names = [STREAM] if names is None else listed(names)
    count, shape = values.layers, (*batch.shape, batch.queries.shape[1])
    asked = [_time(layer, count) for layer in (range(count + 1) if layers is None else listed(layers))]
    times = set(range(2 * count + 1) if layers is None else asked)
    if not (names and times):
        raise InputError("names and layers must not be empty")
    width = sum(
        values.width if isinstance(name, str) and name == STREAM else values.of(name)[0].read.width for name in names
    )
    _fits(
        math.prod(shape) * engine.length(batch.x.shape[1]) * width * len(times), "give names, layers, or fewer queries"
    )
    kept = {}
    for time, h in enumerate(itertools.islice(engine.stream(*_sequences(engine, batch)), max(times) + 1)):
        if time in times:
            kept[time] = {name: _read(values, name, time, h.reshape(*shape, *h.shape[1:])) for name in names}
    return Activations(tuple(time / 2 if time % 2 else time // 2 for time in asked), values, kept)


def patterns(engine: DenseEngine, batch: Batch, layer: int) -> Tensor:
    (layer,), shape = whole_layers([layer], len(engine.schedule)), (*batch.shape, batch.queries.shape[1])
    if (block := block_within(module := engine.blocks[engine.schedule[layer]])) is None:
        raise InputError(f"layer {layer} was replaced by a {type(module).__name__}, which has no pattern")
    heads, tokens = len(block["q"]) if "q" in block else 0, engine.length(batch.x.shape[1])
    _fits(math.prod(shape) * heads * tokens**2, "give fewer queries")
    with full_precision(engine.embed.device):
        for h in replace(engine, schedule=engine.schedule[:layer]).stream(*_sequences(engine, batch)):  # noqa: B007
            pass
        with outputs_of(block.pattern) as seen:
            module(h)
    return (seen[0] if seen else h.new_zeros(0)).reshape(*shape, heads, tokens, tokens)


def _sequences(engine: DenseEngine, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
    x, y, queries = (part.to(engine.embed.dtype) for part in (batch.x, batch.y, batch.queries))
    if not queries.numel():
        raise InputError("probing needs at least one query")
    return sequences(x, y, queries, torch.arange(len(x) * queries.shape[1], device=x.device))


def _read(values: Values, name: str, time: int, h: Tensor) -> Tensor:
    if name == STREAM:
        return h
    views = values.of(name)
    view = next((view for view in reversed(views) if time in values.times(view)), None)
    if view is None:
        return h.new_zeros(*h.shape[:-1], views[0].read.width)
    with full_precision(h.device):
        return h @ h.new_tensor(values.matrix(view)).T


def _time(layer: Any, count: int) -> int:
    """A layer below 0 counts from the end, where -1 is the final stream."""
    if isinstance(layer, bool) or not isinstance(layer, numbers.Real) or not -count - 1 <= real(layer) <= count:
        raise InputError(f"there is no layer {shown(layer)}; the stream runs from 0 to {count}")
    if (time := 2 * float(layer)) % 1 or (time < 0 and time % 2):
        raise InputError(f"a layer must be a whole number, or one plus a half, not {layer!r}")
    return int(time) % (2 * count + 2)


def _fits(entries: int, hint: str) -> None:
    if entries > limits.ACTIVATIONS:
        raise InputError(f"that would keep {entries:,} numbers; the limit is {limits.ACTIVATIONS:,}", hint)
