from __future__ import annotations

import itertools
import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tfcompile.cli import options
from tfcompile.cli.data import context, context_and_queries, opened
from tfcompile.cli.output import say, warn
from tfcompile.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

    from tfcompile.format.weights import Array
    from tfcompile.model.transformer import Transformer


def command(
    model: options.Model,
    data: Annotated[Path, typer.Argument(help="The context rows, with their labels.")],
    query: Annotated[Path | None, typer.Option(help="The rows to predict.")] = None,
    label: options.Label = None,
    device: options.Device = None,
    ignore: options.Ignore = None,
    categorical: options.Categorical = None,
    drop_missing: options.DropMissing = False,
    prefixes: Annotated[
        bool, typer.Option("--prefixes", help="With a decoder, predict each row's label from the rows before it.")
    ] = False,
) -> None:
    """Predict each query from the context, and print CSV.

    The column `bound` limits the distance to the program's exact prediction, not to the true label. It is empty where
    nothing does. The exit status is 3 if a row is outside the assumptions.
    """
    if prefixes == (query is not None):
        raise InputError("give either --query with the rows to predict, or --prefixes for a decoder")
    table, asked = opened(data), query and opened(query, of_queries=True)

    from tfcompile.interop.tables.columns import Wishes
    from tfcompile.model.bound import error_bound
    from tfcompile.model.transformer import load

    loaded, wishes = load(model).to(options.device(device)), Wishes(ignore or (), categorical or (), drop_missing)
    if asked:
        checked = loaded.check(*(inputs := context_and_queries(loaded, table, asked, label, wishes)))
        outputs, holds, complaint = loaded.run(*inputs), checked.holds, ""
        if not checked:
            complaint = f"{(~holds).sum()} of {len(holds)} queries are outside the assumptions, and have no bound:"
            complaint += f"\n{checked}"
    else:
        outputs, holds, complaint = _from_earlier_rows(loaded, *context(loaded, table, label, wishes)[:2])
    bounds = error_bound(loaded, loaded.certificate, holds.shape, lambda: holds, lambda: outputs, warn)
    _print(loaded, outputs, bounds, skipped=int(prefixes))
    if loaded.certificate is None and loaded.metadata.certificate is not None:
        warn(f"{model} was edited after it was certified, so no bound is given")
    if complaint:
        warn(complaint)
        raise typer.Exit(3)


def _from_earlier_rows(model: Transformer, X: Array, y: Array) -> tuple[dict[str, Tensor], Array, str]:
    """For each row but the first: the outputs, and whether the assumptions hold. Last, what to say if they do not."""
    import numpy as np

    from tfcompile.progress import progress

    if model.causal and not 2 <= len(X) <= model.assumptions.n + 1:
        raise InputError(f"--prefixes takes from 2 to {model.assumptions.n + 1:,} rows here, and there are {len(X):,}")
    if not model.causal:
        raise InputError("--prefixes needs a decoder, and this model is an encoder", "compile it with --target decoder")
    outputs, checks = model.run_prefixes(X[:-1], y[:-1], X[1:]), []
    with progress("checking each prefix", len(X) - 1) as advance:
        for rows in range(1, len(X)):
            checks.append(model.check(X[:rows], y[:rows], X[rows : rows + 1]))
            advance(1)
    if (holds := np.array(list(map(bool, checks)))).all():
        return outputs, holds, ""
    last = int(np.flatnonzero(~holds)[-1])
    count = f"{(~holds).sum()} of {len(holds)} predictions are outside the assumptions, and have no bound."
    return outputs, holds, f"{count} The last is that of row {last + 2}:\n{checks[last]}"


def _print(model: Transformer, outputs: dict[str, Tensor], bounds: Array, skipped: int) -> None:
    """The first `skipped` rows have no prediction, and are left empty."""
    from tfcompile.interop.tables.writing import csv_text
    from tfcompile.ir.choices import Choice, weights_output
    from tfcompile.ir.storage import graph_of

    (name, first), *others = ((key, values) for key, values in outputs.items() if key != "bound")
    places, entries = itertools.product(*map(range, first.shape[1:])), first[..., None].flatten(1).T
    shown = {name + "".join(f"[{i}]" for i in place): part for place, part in zip(places, entries, strict=True)}
    cells: list[tuple[str, list[Any]]] = [(key, values.tolist()) for key, values in shown.items()]
    cells.append(("bound", [None if math.isnan(bound) else bound for bound in bounds.tolist()]))
    cells += [(key, values.tolist()) for key, values in others if values.ndim == 1]
    graph = graph_of(model.metadata)
    chosen = {weights_output(graph, node) for node in graph.nodes if isinstance(node, Choice)}
    cells += [(f"{key}[{i}]", p.tolist()) for key, values in others if key in chosen for i, p in enumerate(values.T)]
    rows = zip(*([None] * skipped + values for _, values in cells), strict=True)
    say(csv_text([key for key, _ in cells], rows).rstrip("\n"))
