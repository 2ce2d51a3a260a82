"""Layers and names as users give them: one, or several."""

import numbers
from collections.abc import Iterable
from typing import Any

from tfcompile.errors import InputError
from tfcompile.format.arguments import plain, shown


def listed(given: Any) -> list[Any]:
    """One or several, perhaps in an array."""
    try:
        given = given.tolist() if hasattr(type(given), "tolist") else given
    except RuntimeError:  # a tensor without plain numbers
        return [given]
    return list(map(plain, given)) if isinstance(given, Iterable) and not isinstance(given, str | bytes) else [given]


def whole_layers(layers: Any, count: int) -> list[int]:
    for layer in (chosen := listed(layers)):
        if isinstance(layer, bool) or not isinstance(layer, numbers.Integral) or not -count <= int(layer) < count:
            raise InputError(f"there is no layer {shown(layer)}; the model's are 0 to {count - 1}")
    return [int(layer) % count for layer in chosen]
