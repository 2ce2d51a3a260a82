"""Copies of a checkpoint with other blocks."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tfcompile.errors import InputError
from tfcompile.format import limits
from tfcompile.format.checkpoint import Checkpoint
from tfcompile.format.weights import Array

Tensors = Mapping[str, Array]


def untied(checkpoint: Checkpoint) -> Checkpoint:
    """Empty layers still share a block, which has no tensors to name it."""
    blocks, order = checkpoint.weights.blocks, checkpoint.weights.schedule.tolist()
    copy = _split(checkpoint, [layer * bool(blocks[i]) for layer, i in enumerate(order)], lambda block, layer: block)
    return copy.sealed() if checkpoint.is_unedited else copy


def silenced(
    checkpoint: Checkpoint, channels: list[int], writing: Mapping[int, Sequence[str]], name: str
) -> Checkpoint:
    """`writing` says for some layers which of o and w2 may no longer write the channels."""

    def edit(block: Tensors, parts: Sequence[str]) -> Tensors:
        copies = {part: block[part].copy() for part in parts}
        for tensor in copies.values():
            tensor[..., channels, :] = 0
        return {**block, **copies}

    blocks, order = checkpoint.weights.blocks, checkpoint.weights.schedule.tolist()
    live = [{p for p in ("o", "w2") if p in block and block[p][..., channels, :].any()} for block in blocks]
    kinds = [tuple(sorted(live[i].intersection(writing.get(layer, ())))) for layer, i in enumerate(order)]
    if not any(kinds):
        raise InputError(f"nothing there writes {name}", "model.head_groups and model.steps say what does")
    copy = _split(checkpoint, kinds, lambda block, layer: edit(block, kinds[layer]))
    return replace(copy, metadata=replace(copy.metadata, certificate=None))


def _split(checkpoint: Checkpoint, kinds: Sequence[Hashable], edit: Callable[[Tensors, int], Tensors]) -> Checkpoint:
    """Layers share a block only if they did, and are of one kind. `edit` is given each new block's first layer."""
    weights, metadata = checkpoint.weights, checkpoint.metadata
    firsts: dict[tuple[int, Hashable], int] = {}
    origins = [
        firsts.setdefault(key, layer) for layer, key in enumerate(zip(weights.schedule.tolist(), kinds, strict=True))
    ]
    if sum(tensor.size for index, _ in firsts for tensor in weights.blocks[index].values()) > limits.WEIGHTS:
        raise InputError(
            f"its {len(kinds):,} layers would have more than {limits.WEIGHTS:,} weights, which is the limit"
        )
    blocks = tuple(edit(weights.blocks[index], layer) for (index, _), layer in firsts.items())
    schedule = np.searchsorted(list(firsts.values()), origins).astype(np.int64)
    heads = tuple(metadata.heads[index] for index, _ in firsts) if len(metadata.heads) == len(weights.blocks) else ()
    return Checkpoint(replace(weights, blocks=blocks, schedule=schedule), replace(metadata, heads=heads))
