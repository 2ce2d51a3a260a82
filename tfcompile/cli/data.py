"""Models and their inputs, from files."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from tfcompile.cli.output import warn
from tfcompile.errors import InputError

if TYPE_CHECKING:
    import torch

    from tfcompile.format.weights import Array
    from tfcompile.interop.tables.columns import Columns, Wishes
    from tfcompile.interop.tables.grid import Sheet
    from tfcompile.model.transformer import Transformer

    Opened = list[tuple[Sheet, Path]]  # its reader takes the one item, so that no caller keeps the text alive


def context_and_queries(
    model: Transformer, data: Opened, query: Opened, labels: list[str] | None, wishes: Wishes
) -> tuple[Array, Array, Array]:
    from tfcompile.interop.tables.columns import read_queries
    from tfcompile.interop.tables.table import table_of

    X, y, columns = context(model, data, labels, wishes)
    table = table_of(
        *query.pop(), (columns.names or ())[: len(columns.features)], of_queries=True, features=columns.kinds
    )
    return X, y, read_queries(table, columns)


def opened(path: Path, of_queries: bool = False) -> Opened:
    """Call it before anything loads torch, so that a file that cannot be read is refused at once."""
    from tfcompile.interop.tables.sheets import read_sheet

    return [(read_sheet(path, of_queries), path)]


def context(model: Transformer, data: Opened, labels: list[str] | None, wishes: Wishes) -> tuple[Array, Array, Columns]:
    from tfcompile.interop.tables.columns import of_context
    from tfcompile.interop.tables.labels import read_labels
    from tfcompile.interop.tables.table import table_of
    from tfcompile.ir.storage import graph_of
    from tfcompile.model.standardization import constant_columns

    sizes, known, layout, d = model.assumptions, model.metadata.columns, model.metadata.table, model.assumptions.d
    if labels and len(labels) != sizes.k:
        raise InputError(f"{len(labels)} label columns are named, and the model was compiled for k = {sizes.k}")
    if layout.features is not None:
        d, known = len(layout.features), known and (*(feature.name for feature in layout.features), *known[sizes.d :])
    columns = of_context(
        table_of(*data.pop(), (known or ())[:d], features=layout.features or ()),
        labels,
        sizes.k,
        d,
        known,
        layout,
        wishes,
    )
    X, table = columns.take_features(), columns.table
    places = [place for place, kind in zip(columns.features, columns.kinds, strict=True) for _ in kind.columns]
    constant = constant_columns(X) if layout.unread else list[bool]()
    for feature in layout.unread:
        if not constant[feature]:
            row = int(abs(X[:, feature] - X[0, feature]).argmax())
            cause = (
                "this feature varies, but it was constant when the model was compiled, and the model does not read it"
            )
            raise table.fault(row, places[feature], cause, "compile it like this table")
    y, classes = read_labels(table, columns.labels, graph_of(model.metadata), layout.classes)
    tell_classes(classes)
    return X, y, columns


def tell_classes(classes: tuple[str, ...]) -> None:
    if classes:
        warn("the label {0!r} counts as 0 and {1!r} as 1, so a probability is that of {1!r}".format(*classes))


def named_models(paths: list[Path], device: torch.device) -> list[tuple[str, Transformer]]:
    """By file name. Names that differ only in a final number of rows, as ridge-10 and ridge-20, make one curve."""
    from tfcompile.model.transformer import load

    found: dict[tuple[str, int], Transformer] = {}
    for path in dict.fromkeys(paths):
        model = load(path).to(device)
        name, n = path.name.removesuffix(".safetensors"), model.assumptions.n
        name = name.removesuffix(f"-{n}") if len(paths) > 1 and not model.causal else name
        while any(name == other and (n == rows or model.causal or found[other, rows].causal) for other, rows in found):
            name = f"{name}'" if name.startswith(str(path)) else str(path)
        found[name, n] = model
    return [(name, model) for (name, _), model in found.items()]
