"""Checks arrays from the user, and brings them to one shape."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tfcompile.errors import InputError
from tfcompile.format.assumptions import Assumptions
from tfcompile.format.weights import Array


@dataclass(frozen=True)
class Batch:
    """In float64: x is (batch, n, d), y (batch, n, k), and queries (batch, m, d). `shape` is the batch's, as given."""

    x: Tensor
    y: Tensor
    queries: Tensor
    shape: tuple[int, ...]

    def numpy(self) -> tuple[Array, Array, Array]:
        x, y, queries = (part.detach().cpu().numpy() for part in (self.x, self.y, self.queries))
        return x, y, queries


def _tensor(name: str, value: Any, device: torch.device | None) -> Tensor:
    if not isinstance(value, Tensor):
        try:
            if np.ma.is_masked(value) or (array := np.asarray(value)).dtype.kind not in "biufO":
                raise TypeError
            value = torch.from_numpy(np.array(array, dtype=np.float64, order="C"))
        except (TypeError, ValueError):
            raise InputError(f"{name} must be a full rectangular array of real numbers") from None
    if value.is_complex():
        raise InputError(f"{name} must hold real numbers, not complex ones")
    tensor: Tensor = value.to(device or "cpu", torch.float64)
    if not bool(tensor.sum().isfinite()) and len(places := (~tensor.isfinite()).nonzero()):
        place = tuple(places[0].tolist())
        found = tensor[place].item()
        raise InputError(f"{name}{list(place)} is {'NaN' if math.isnan(found) else found}; data must be finite")
    return tensor


def prepare(
    X: Any, y: Any, X_query: Any, sizes: Assumptions | None, standardize: bool, device: torch.device | None = None
) -> Batch:
    """`sizes` has the d, n and k to insist on. Leading dimensions broadcast. Without X_query there are no queries."""
    x, labels = _tensor("X", X, device), _tensor("y", y, device)
    if x.ndim < 2 or 0 in x.shape[-2:]:
        raise InputError(f"X must have the shape (..., n, d), with n and d at least 1, not {tuple(x.shape)}")
    n, d = x.shape[-2:]
    queries = x[..., :0, :] if X_query is None else _tensor("X_query", X_query, device)
    if queries.ndim < 2:
        raise InputError(f"X_query must have the shape (..., m, d), not {tuple(queries.shape)}")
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
    if n != wanted_n:
        raise InputError(
            f"X has {n} context rows, and the model was compiled for n = {wanted_n}", f"compile it for n = {n}"
        )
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
    if standardize:
        x, queries = _standardized(x, queries)
    return Batch(x, labels, queries, shape)


def _standardized(x: Tensor, queries: Tensor) -> tuple[Tensor, Tensor]:
    """By the context's mean and population variance. A constant column becomes 0 and is not scaled."""
    origin = x[:, :1]  # subtracting a row first keeps a large common offset from costing digits
    x, queries = x - origin, queries - origin
    mean = x.mean(dim=1, keepdim=True)
    x, queries = x - mean, queries - mean
    peak = x.detach().abs().amax(dim=1, keepdim=True)
    unit = torch.where(peak > 0, peak, 1)
    scale = unit * torch.where(peak > 0, (x / unit).square().mean(dim=1, keepdim=True), 1).sqrt()
    return x / scale, queries / scale
