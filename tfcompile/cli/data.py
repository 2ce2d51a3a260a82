"""Models and their inputs, from files."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from tfcompile.cli.output import warn
from tfcompile.errors import InputError

if TYPE_CHECKING:
    import torch

    from tfcompile.format.weights import Array
    from tfcompile.model.transformer import Transformer


def context_and_queries(
    model: Transformer, data: Path, query: Path, labels: list[str] | None
) -> tuple[Array, Array, Array]:
    from tfcompile.interop.tables.columns import of_context, read_queries
    from tfcompile.interop.tables.labels import read_labels
    from tfcompile.interop.tables.table import read_table
    from tfcompile.ir.storage import graph_of

    table, queries, sizes = read_table(data), read_table(query, of_queries=True), model.assumptions
    if labels and len(labels) != sizes.k:
        raise InputError(f"{len(labels)} label columns are named, and the model was compiled for k = {sizes.k}")
    columns = of_context(table, labels, sizes.k, sizes.d, model.metadata.columns)
    X, y = table.numbers(columns.features), read_labels(table, columns.labels, graph_of(model.metadata), warn)
    return X, y, read_queries(queries, columns)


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
