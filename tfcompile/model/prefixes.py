"""A decoder's answers at every position of a context."""

import torch
from torch import Tensor

from tfcompile.errors import InputError
from tfcompile.format.checkpoint import Metadata
from tfcompile.model.engines import AnyEngine
from tfcompile.model.fast.engine import Engine
from tfcompile.model.inputs import Batch

_ROUNDED = 1 + 1e-6  # so that no token which `check` admits counts as outside


def paired(metadata: Metadata, batch: Batch) -> Batch:
    """The batch, if the model is a decoder and each row has a query."""
    if not metadata.target.causal:
        raise InputError("an encoder takes exactly n rows, so it has no prefixes", "compile it with target='decoder'")
    if (queries := batch.queries.shape[1]) != (rows := batch.x.shape[1]):
        raise InputError(f"prefixes needs one query for each row, and there are {queries} queries for {rows} rows")
    return batch


def readouts(engine: AnyEngine, batch: Batch, metadata: Metadata) -> Tensor:
    """(batch, rows, outputs). Each prefix is standardized by its own rows, so it then needs a pass of its own."""
    assert not isinstance(engine, Engine)
    if not len(batch.x):
        return batch.x.new_zeros(0, batch.x.shape[1], engine.outputs, dtype=engine.dtype)
    if metadata.standardize:
        each = (batch.prefix(rows).standardized() for rows in range(1, batch.x.shape[1] + 1))
        return torch.cat([engine(*prefix.typed(engine.dtype)) for prefix in each], dim=1)
    found = engine.prefixes(*(typed := batch.typed(engine.dtype)))
    if torch._C._functorch.is_functorch_wrapped_tensor(found) or found.isfinite().all():
        return found
    # A token far outside the assumptions can overflow, and earlier ones then multiply its ∞ by their weight 0.
    assumed, norms = metadata.assumptions, torch.maximum(batch.x.norm(dim=2), batch.queries.norm(dim=2))
    inside = (norms <= assumed.x_norm * _ROUNDED) & (batch.y.abs().amax(dim=2) <= assumed.y_abs * _ROUNDED)
    lengths, spoilt = inside.cumprod(dim=1).sum(dim=1), ~found.isfinite().flatten(1).all(dim=1)
    for rows in lengths[spoilt & (lengths > 0)].unique().tolist():
        chosen = spoilt & (lengths == rows)
        found[chosen, :rows] = engine.prefixes(*(part[chosen, :rows] for part in typed))
    return found
