"""A decoder's answers at every position of a context."""

import torch
from torch import Tensor

from tfcompile.errors import InputError
from tfcompile.format.checkpoint import Metadata
from tfcompile.model.engines import AnyEngine
from tfcompile.model.fast.engine import Engine
from tfcompile.model.inputs import Batch


def paired(metadata: Metadata, batch: Batch) -> Batch:
    """The batch, if the model is a decoder and each row has a query."""
    if not metadata.target.causal:
        raise InputError("an encoder takes exactly n rows, so it has no prefixes", "compile it with target='decoder'")
    if (queries := batch.queries.shape[1]) != (rows := batch.x.shape[1]):
        raise InputError(f"prefixes needs one query for each row, and there are {queries} queries for {rows} rows")
    return batch


def readouts(engine: AnyEngine, batch: Batch, standardize: bool) -> Tensor:
    """(batch, rows, outputs). Each prefix is standardized by its own rows, so it then needs a pass of its own."""
    assert not isinstance(engine, Engine)
    if not len(batch.x):
        return batch.x.new_zeros(0, batch.x.shape[1], engine.outputs, dtype=engine.dtype)
    if not standardize:
        return engine.prefixes(*batch.typed(engine.dtype))
    each = (batch.prefix(rows).standardized() for rows in range(1, batch.x.shape[1] + 1))
    return torch.cat([engine(*prefix.typed(engine.dtype)) for prefix in each], dim=1)
