import itertools
import math
from pathlib import Path
from typing import Annotated

import typer

from tfcompile.cli import options
from tfcompile.cli.data import context_and_queries, opened
from tfcompile.cli.output import say, warn


def command(
    model: options.Model,
    data: Annotated[Path, typer.Argument(help="The context rows, with their labels.")],
    query: Annotated[Path, typer.Option(help="The rows to predict.")],
    label: options.Label = None,
    device: options.Device = None,
    ignore: options.Ignore = None,
    categorical: options.Categorical = None,
    drop_missing: options.DropMissing = False,
) -> None:
    """Predict each query from the context, and print CSV.

    The column `bound` limits the distance to the program's exact prediction, not to the true label. It is empty where
    nothing does. The exit status is 3 if a row is outside the assumptions.
    """
    tables = opened(data), opened(query, of_queries=True)

    from tfcompile.interop.tables.columns import Wishes
    from tfcompile.interop.tables.writing import csv_text
    from tfcompile.ir.choices import Choice, weights_output
    from tfcompile.ir.storage import graph_of
    from tfcompile.model.bound import error_bound
    from tfcompile.model.transformer import load

    loaded = load(model).to(options.device(device))
    inputs = context_and_queries(loaded, *tables, label, Wishes(ignore or (), categorical or (), drop_missing))
    checked, certificate = loaded.check(*inputs), loaded.certificate
    outputs = loaded.run(*inputs)
    (name, first), *others = ((key, values) for key, values in outputs.items() if key != "bound")
    places, entries = itertools.product(*map(range, first.shape[1:])), first[..., None].flatten(1).T
    shown = {name + "".join(f"[{i}]" for i in place): part for place, part in zip(places, entries, strict=True)}
    bounds = error_bound(loaded, loaded.certificate, checked.holds.shape, lambda: checked.holds, lambda: outputs, warn)
    cells = [(key, values.tolist()) for key, values in shown.items()]
    cells.append(("bound", [None if math.isnan(bound) else bound for bound in bounds.tolist()]))
    cells += [(key, values.tolist()) for key, values in others if values.ndim == 1]
    graph = graph_of(loaded.metadata)
    chosen = {weights_output(graph, node) for node in graph.nodes if isinstance(node, Choice)}
    cells += [(f"{key}[{i}]", p.tolist()) for key, values in others if key in chosen for i, p in enumerate(values.T)]
    say(csv_text([key for key, _ in cells], zip(*(values for _, values in cells), strict=True)).rstrip("\n"))
    if certificate is None and loaded.metadata.certificate is not None:
        warn(f"{model} was edited after it was certified, so no bound is given")
    if not checked:
        outside = int((~checked.holds).sum())
        warn(f"{outside} of {len(checked.holds)} queries are outside the assumptions, and have no bound:\n{checked}")
        raise typer.Exit(3)
