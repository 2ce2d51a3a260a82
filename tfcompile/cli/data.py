"""Models and their inputs, from files."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from tfcompile.errors import InputError

if TYPE_CHECKING:
    import torch

    from tfcompile.format.weights import Array
    from tfcompile.model.transformer import Transformer


def context_and_queries(
    model: Transformer, data: Path, query: Path, labels: list[str] | None
) -> tuple[Array, Array, Array]:
    from tfcompile.interop import tables

    context, queries, d, k = tables.read_table(data), tables.read_table(query), model.assumptions.d, model.assumptions.k
    if labels and len(labels) != k:
        raise InputError(f"{len(labels)} label columns are named, and the model was compiled for k = {k}")
    columns = tables.column_order(context, labels, model.metadata.columns, k)
    for table in (context, queries):
        features = len(table.header) - sum(table is context or name in table.header for name in columns[-k:])
        if features != d:
            raise InputError(f"{table.path} has {features} features, and the model was compiled for d = {d}")
    return *tables.read_context(context, columns, k), queries.numbers(columns[:-k])


def named_models(paths: list[Path], device: torch.device) -> list[tuple[str, Transformer]]:
    """By file name. Names that differ only in a final number of rows, as ridge-10 and ridge-20, make one curve."""
    from tfcompile.model.transformer import load

    found: dict[tuple[str, int], Transformer] = {}
    for path in dict.fromkeys(paths):
        model = load(path).to(device)
        name, n = path.name.removesuffix(".safetensors"), model.assumptions.n
        name = name.removesuffix(f"-{n}") if len(paths) > 1 else name
        while (name, n) in found:
            name = f"{name}'" if name.startswith(str(path)) else str(path)
        found[name, n] = model
    return [(name, model) for (name, _), model in found.items()]
