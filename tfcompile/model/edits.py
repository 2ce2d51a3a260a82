"""Copies of a checkpoint with other blocks."""

import numbers
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tfcompile.errors import InputError
from tfcompile.format import limits
from tfcompile.format.arguments import shown
from tfcompile.format.checkpoint import Checkpoint
from tfcompile.format.sparse import LazyBlock, Sparse, held, sparse
from tfcompile.format.weights import Array, Weights
from tfcompile.model.layers import listed, whole_layers

Tensors = dict[str, Sparse]


def untied(checkpoint: Checkpoint) -> Checkpoint:
    """Empty layers still share a block, which has no tensors to name it."""
    blocks, order = checkpoint.weights.blocks, checkpoint.weights.schedule.tolist()
    copy = _split(checkpoint, [layer * bool(blocks[i]) for layer, i in enumerate(order)], lambda block, layer: block)
    return copy.sealed() if checkpoint.is_unedited else copy


def silenced(
    checkpoint: Checkpoint, channels: list[int], writing: Mapping[int, Sequence[str]], name: str
) -> Checkpoint:
    """`writing` says for some layers which of o and w2 may no longer write the channels."""

    def written(tensor: Sparse) -> Array:
        return np.isin(tensor.places[0] % checkpoint.weights.width, channels)

    def edit(block: Tensors, parts: Sequence[str]) -> Tensors:
        return block | {part: _without(block[part], written(block[part])) for part in parts}

    blocks, order = map(sparse, checkpoint.weights.blocks), checkpoint.weights.schedule.tolist()
    live = [{p for p in ("o", "w2") if p in block and written(block[p]).any()} for block in blocks]
    kinds = [tuple(sorted(live[i].intersection(writing.get(layer, ())))) for layer, i in enumerate(order)]
    if not any(kinds):
        raise InputError(f"nothing there writes {name}", "model.head_groups and model.steps say what does")
    copy = _split(checkpoint, kinds, lambda block, layer: edit(block, kinds[layer]))
    return replace(copy, metadata=replace(copy.metadata, certificate=None))


def without_nodes(checkpoint: Checkpoint, chosen: Mapping[int, frozenset[int | None]]) -> Checkpoint:
    """`chosen` says for some layers which heads write nothing. None among them is the layer's MLP."""

    def edit(block: Tensors, layer: int) -> Tensors:
        if heads := sorted(head for head in kinds[layer] if head is not None):
            block["o"] = _without(block["o"], np.isin(block["o"].places[0] // checkpoint.weights.width, heads))
        return block | ({"w2": _without(block["w2"], block["w2"].index >= 0)} if None in kinds[layer] else {})

    kinds = [chosen.get(layer, frozenset()) for layer in range(len(checkpoint.weights.schedule))]
    copy = _split(checkpoint, kinds, edit)
    return replace(copy, metadata=replace(copy.metadata, certificate=None))


def nodes(given: Any, weights: Weights) -> dict[int, frozenset[int | None]]:
    """From one node or several: (layer, head), (layer, "head", index) or (layer, "mlp")."""
    chosen: dict[int, frozenset[int | None]] = {}
    given = listed(given)
    for node in [given] if given and isinstance(given[0], numbers.Integral) else given:
        match node := listed(node):
            case [layer, "mlp"]:
                head = None
            case [layer, "head", head] | [layer, head] if isinstance(head, numbers.Integral):
                pass
            case _:
                raise InputError(
                    f"{shown(node)} is no head or MLP", 'give (layer, head), (layer, "head", index) or (layer, "mlp")'
                )
        (layer,) = whole_layers([layer], len(weights.schedule))
        block = held(weights.blocks[weights.schedule[layer]])
        if "w2" not in block if head is None else isinstance(head, bool) or head not in range(len(block.get("o", ()))):
            raise InputError(f"layer {layer} has no {'MLP' if head is None else f'head {head}'}")
        chosen[layer] = chosen.get(layer, frozenset()) | {None if head is None else int(head)}
    if not chosen:
        raise InputError("there is nothing to ablate")
    return chosen


def _without(tensor: Sparse, dropped: Array) -> Sparse:
    return Sparse(tensor.shape, tensor.index[~dropped], tensor.value[~dropped])


def _split(checkpoint: Checkpoint, kinds: Sequence[Hashable], edit: Callable[[Tensors, int], Tensors]) -> Checkpoint:
    """Layers share a block only if they did, and are of one kind. `edit` is given each new block's first layer."""
    weights, metadata = checkpoint.weights, checkpoint.metadata
    firsts: dict[tuple[int, Hashable], int] = {}
    origins = [
        firsts.setdefault(key, layer) for layer, key in enumerate(zip(weights.schedule.tolist(), kinds, strict=True))
    ]
    if sum(tensor.size for index, _ in firsts for tensor in held(weights.blocks[index]).values()) > limits.WEIGHTS:
        raise InputError(
            f"its {len(kinds):,} layers would have more than {limits.WEIGHTS:,} weights, which is the limit"
        )
    blocks = tuple(LazyBlock(edit(sparse(weights.blocks[index]), layer)) for (index, _), layer in firsts.items())
    schedule = np.searchsorted(list(firsts.values()), origins).astype(np.int64)
    heads = tuple(metadata.heads[index] for index, _ in firsts) if len(metadata.heads) == len(weights.blocks) else ()
    return Checkpoint(replace(weights, blocks=blocks, schedule=schedule), replace(metadata, heads=heads))
