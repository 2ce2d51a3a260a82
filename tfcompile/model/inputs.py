"""Checks arrays from the user, and brings them to one shape."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tfcompile.errors import InputError
from tfcompile.format.arguments import flag
from tfcompile.format.assumptions import Assumptions
from tfcompile.format.layout import TableLayout
from tfcompile.format.weights import Array
from tfcompile.model import frames, names
from tfcompile.model.arrays import Given, read
from tfcompile.model.standardization import standardized


@dataclass(frozen=True)
class Batch:
    """In float64: x is (batch, n, d), y (batch, n, k), and queries (batch, m, d). `shape` is the batch's, as given."""

    x: Tensor
    y: Tensor
    queries: Tensor
    shape: tuple[int, ...]
    given: tuple[Given, Given]  # the features and the queries as they were read, for their precision

    def typed(self, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
        return self.x.to(dtype), self.y.to(dtype), self.queries.to(dtype)

    def standardized(self) -> "Batch":
        x, queries = standardized(replace(self.given[0], values=self.x), replace(self.given[1], values=self.queries))
        return replace(self, x=x, queries=queries)

    def prefix(self, rows: int) -> "Batch":
        """The first rows, with the query that belongs to the last of them."""
        return replace(self, x=self.x[:, :rows], y=self.y[:, :rows], queries=self.queries[:, rows - 1 : rows])

    def numpy(self) -> tuple[Array, Array, Array]:
        x, y, queries = (part.detach().cpu().numpy() for part in (self.x, self.y, self.queries))
        return x, y, queries


def prepare(
    X: Any,
    y: Any,
    X_query: Any,
    sizes: Assumptions | None,
    standardize: bool,
    device: torch.device | None = None,
    known: names.Names | None = None,
    layout: TableLayout | None = None,
    causal: bool = False,
) -> Batch:
    """`sizes` has the d, n and k to insist on; if `causal`, fewer rows do too.

    `known` has the names of the features and then the labels. Leading dimensions broadcast. Without X_query there are
    no queries. Without a `layout`, X gives the levels.
    """
    layout = frames.layout_of(X) if layout is None else layout
    X, X_query = frames.coded("X", X, layout), frames.coded("X_query", X_query, layout)
    context, targets = read("X", X, device), read("y", y, device, rows=False)
    if context.values.ndim < 2 or 0 in context.values.shape[-2:]:
        raise InputError(
            f"X must have the shape (..., n, d), with n and d at least 1, not {tuple(context.values.shape)}"
        )
    asked = replace(context, values=context.values[..., :0, :]) if X_query is None else read("X_query", X_query, device)
    if asked.values.ndim < 2:
        raise InputError(f"X_query must have the shape (..., m, d), not {tuple(asked.values.shape)}")
    k = sizes.k if sizes else len(targets.names) if targets.names else None
    context, targets, asked = _by_name(context, targets, asked, known, k)
    x, labels, queries = context.values, targets.values, asked.values
    n, d = x.shape[-2:]
    columns = labels.ndim >= x.ndim and labels.shape[-2] == n
    wanted_d, wanted_n, k = (sizes.d, sizes.n, sizes.k) if sizes else (d, n, labels.shape[-1] if columns else 1)
    given = tuple(labels.shape)
    if k == 1 and not (columns and given[-1] == 1 and (n > 1 or labels.ndim == x.ndim)):
        labels = labels[..., None]
    for name, found in (("X", d), ("X_query", queries.shape[-1])):
        if found != wanted_d:
            raise InputError(
                f"{name} has {found} features, and {'the model was compiled for' if sizes else 'X has'} d = {wanted_d}"
            )
    if n > wanted_n or (n < wanted_n and not causal):
        cause = f"X has {n} context rows, and the model was compiled for {'at most ' * causal}n = {wanted_n}"
        raise InputError(cause, f"compile it for n = {n}" + ", or as a decoder" * (n < wanted_n))
    if labels.shape[-2:] != (n, k) or not k:
        expected = f"; the model was compiled for k = {k} label column{'s' * (k > 1)}" if sizes else ""
        raise InputError(f"y has the shape {given}, and X has n = {n} rows{expected}")
    try:
        shape = np.broadcast_shapes(x.shape[:-2], labels.shape[:-2], queries.shape[:-2])
    except ValueError:
        shapes = f"{tuple(x.shape)}, {given}, {tuple(queries.shape)}"
        raise InputError(f"the leading dimensions of X, y and X_query do not match: {shapes}") from None
    x, labels, queries = (
        part.expand(*shape, *tail).reshape(math.prod(shape), *tail)
        for part, tail in ((x, (n, d)), (labels, (n, k)), (queries, queries.shape[-2:]))
    )
    batch = Batch(x, labels, queries, shape, (context, asked))
    return batch.standardized() if standardize is not None and flag("standardize", standardize) else batch


def _by_name(
    context: Given, targets: Given, asked: Given, known: names.Names | None, k: int | None
) -> tuple[Given, Given, Given]:
    """The name of a single label is not matched: a model serves any target."""
    names.refuse_other_row_order(context.index, targets.index)
    d = len(known) - k if known and k else context.values.shape[-1]
    features, labels = (known[:d], known[d:]) if known else (None, None)
    first, last = names.feature_orders(context.names, asked.names, features)
    middle = names.context_order("y", targets.names, labels) if k != 1 else None
    return context.arranged(first or []), targets.arranged(middle or []), asked.arranged(last or [])
