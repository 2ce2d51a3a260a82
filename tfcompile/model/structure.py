"""A model's modules against its metadata: the order in which blocks run, and what a checkpoint could not hold."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from tfcompile.errors import InputError
from tfcompile.format.checkpoint import Metadata
from tfcompile.model.block import BLOCK, POINT, POINTS
from tfcompile.model.llama import LLAMA_BLOCK

_LABELS = ("program", "source", "params", "channels", "heads", "table")  # neither a run nor a bound depends on them


def replaced(blocks: Iterable[Any], metadata: Metadata) -> str | None:
    """The first block that does not compute what its weights and the metadata say."""
    settings = {"softmax": metadata.target.softmax, "layer_norm": metadata.layer_norm, "causal": metadata.target.causal}
    for index, block in enumerate(blocks):
        if difference := (LLAMA_BLOCK if metadata.target.llama else BLOCK).difference(block):
            return f"blocks[{index}]{difference}"
        for name, setting in settings.items():
            if getattr(block, name) != setting:
                return f"blocks[{index}].{name} differs from the model's metadata"
        for name in POINTS:
            if difference := POINT.difference(block._modules.get(name)):
                return f"blocks[{index}].{name}{difference}"
    return None


def appended(schedule: Any, count: int, built: int) -> list[int]:
    """Of `count` blocks, those beyond the `built` ones that the schedule does not name. They run last."""
    return sorted({*range(built, count)}.difference(schedule.tolist())) if count > built else []


def order(schedule: Any, count: int, built: int) -> list[int]:
    """The block of each layer."""
    if schedule.ndim != 1 or schedule.is_floating_point():
        raise InputError("the schedule must be a list of whole numbers")
    layers: list[int] = schedule.tolist()
    if missing := set(layers).difference(range(count)):
        raise InputError(
            f"the schedule names block {min(missing)}, and the model has {count} block{'s' * (count != 1)}",
            "to remove a block, put torch.nn.Identity() in its place, or edit model.schedule too",
        )
    return layers + appended(schedule, count, built)


def roles(given: Any, count: int, tokens: int) -> Any:
    if given.shape != (tokens,) or given.is_floating_point() or not set(given.tolist()) <= set(range(count)):
        raise InputError(f"roles must give each of the {tokens} tokens one of the {count} roles")
    return given


def means_the_same(metadata: Metadata, built: Metadata) -> bool:
    """Whether it differs from what the model was built with only in labels, or by naming unnamed columns."""
    if metadata is built:
        return True
    free = (*_LABELS, *["columns"] * (built.columns is None))
    return replace(metadata, **{name: getattr(built, name) for name in free}) == built
