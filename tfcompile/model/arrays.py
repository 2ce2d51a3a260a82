"""Reads one of the user's arrays or frames: its numbers, and what is known of its columns and rows."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tfcompile.errors import InputError
from tfcompile.model.names import Names, places

DOUBLE, SINGLE = 2.0**-52, 2.0**-23


@dataclass(frozen=True)
class Given:
    """`values` is finite and in float64. `spacing` is the relative precision that its columns had: one, or one each."""

    values: Tensor
    spacing: tuple[float, ...]
    names: Names | None = None
    index: Any = None  # pandas' labels of the rows

    def arranged(self, order: list[int]) -> "Given":
        if order == sorted(order):
            return self
        spacing = self.spacing if len(self.spacing) == 1 else tuple(self.spacing[place] for place in order)
        names = self.names and tuple(self.names[place] for place in order)
        return Given(self.values[..., order], spacing, names, self.index)


def read(name: str, value: Any, device: torch.device | None = None, rows: bool = True) -> Given:
    """With `rows`, a Series is one row, whose index names the columns; without, it is one column."""
    if isinstance(value, Given):
        return replace(value, values=value.values.to(device or "cpu"))
    if isinstance(value, list | tuple) and value and _has_names(value[0], rows):
        return _stacked(name, [read(f"{name}[{i}]", part, device, rows) for i, part in enumerate(value)])
    tensor, kinds = _of_tensor(name, value) if isinstance(value, Tensor) else _of_array(name, value)
    tensor = tensor.to(device or "cpu").to(torch.float64)
    if not bool(tensor.sum().isfinite()) and len(faults := (~tensor.isfinite()).nonzero()):
        place = tuple(faults[0].tolist())
        found = tensor[place].item()
        hint = "drop such rows with .dropna()" * (math.isnan(found) and hasattr(value, "dropna"))
        raise InputError(f"{name}{list(place)} is {'NaN' if math.isnan(found) else found}; data must be finite", hint)
    names, index = _names(value, rows), getattr(value, "index", None)
    if names is not None and tensor.shape[-1:] != (len(names),):
        raise InputError(f"{name} names {len(names)} columns, and has the shape {tuple(tensor.shape)}")
    return Given(tensor, tuple(map(_spacing, kinds)), names, index if hasattr(index, "equals") else None)


def _of_tensor(name: str, value: Tensor) -> tuple[Tensor, list[Any]]:
    for fault, kind, hint in (
        (value.is_nested, "nested", "stack its parts"),
        (value.layout != torch.strided, "sparse", "call .to_dense()"),
        (value.is_quantized, "quantized", "call .dequantize()"),
        (value.is_meta, "on the meta device", ""),
    ):
        if fault:
            raise InputError(f"{name} must be a plain tensor of numbers, and is {kind}", hint)
    if value.is_complex():
        raise InputError(f"{name} must hold real numbers, not complex ones")
    return value, [value.dtype]


def _of_array(name: str, value: Any) -> tuple[Tensor, list[Any]]:
    try:
        array = np.asarray(value)
        columns = [array[field] for field in array.dtype.names] if array.dtype.names else [array]
        if np.ma.is_masked(value) or not all(map(_is_real, columns)):
            raise TypeError
        with np.errstate(all="ignore"):
            numbers = np.array(np.stack(columns, -1) if array.dtype.names else array, dtype=np.float64, order="C")
    except OverflowError:
        raise InputError(f"{name} holds a number that is too large for float64") from None
    except (TypeError, ValueError, RuntimeError):
        hint = "call .toarray()" * hasattr(type(value), "toarray")
        raise InputError(f"{name} must be a full rectangular array of real numbers", hint) from None
    kinds = getattr(value, "dtypes", None) if numbers.ndim == 2 else None  # a frame's, column by column
    return torch.from_numpy(numbers), list(kinds) if isinstance(kinds, Iterable) else [c.dtype for c in columns]


def _is_real(array: Any) -> bool:
    """NumPy would parse text among objects, and drop an imaginary part."""
    if array.dtype.kind != "O":
        return array.dtype.kind in "biuf"
    return not any(issubclass(kind, str | bytes | np.complexfloating) for kind in set(map(type, array.flat)))


def _spacing(kind: Any) -> float:
    """Types of 16 bits count as float32: a few of their own last places would hide real spreads."""
    text = str(kind).lower()
    return SINGLE if any(word in text for word in ("float32", "float16", "float[", ">f4")) else DOUBLE


def _has_names(value: Any, rows: bool) -> bool:
    """Also deep in a list, which is a batch."""
    while isinstance(value, list | tuple) and value:
        value = value[0]
    return _names(value, rows) is not None


def _names(value: Any, rows: bool) -> Names | None:
    labels: Any
    if isinstance(value, np.ndarray | np.void | Tensor):
        labels = getattr(value.dtype, "names", None)
    elif getattr(value, "ndim", None) == 1:
        labels = getattr(value, "index", None) if rows else None
    else:
        labels = getattr(value, "column_names" if hasattr(type(value), "column_names") else "columns", None)
    return tuple(map(str, labels)) if isinstance(labels, Iterable) else None


def _stacked(name: str, parts: list[Given]) -> Given:
    first = parts[0]
    for i, part in enumerate(parts):
        if first.names and part.names and part.names != first.names:
            parts[i] = part.arranged(places(f"{name}[{i}]", part.names, first.names, f"{name}[0]"))
    if any(part.values.shape != first.values.shape for part in parts):
        raise InputError(f"{name} must be a full rectangular array of real numbers")
    spacing = np.max(np.broadcast_arrays(*(part.spacing for part in parts)), axis=0)
    return Given(torch.stack([part.values for part in parts]), tuple(spacing.tolist()), first.names)
