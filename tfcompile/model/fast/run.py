"""What one pass through the layers carries along."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

from torch import Tensor

from tfcompile.model.fast.masks import Watch

# Each group's value, (batch, tokens, width), or None if it is 0. It has one token if all are equal, and the context's
# tokens alone if no query needs it.
State: TypeAlias = list[Tensor | None]


class Memo(dict[Any, Any]):
    """Results with the tensors that they came from, which hoists out of a loop what it does not change."""

    def __init__(self, earlier: dict[Any, Any] | None = None) -> None:
        """Of the `earlier` entries, it keeps those that are asked for."""
        self._earlier = dict(earlier or {})

    def __missing__(self, key: Any) -> Any:
        found = self[key] = self._earlier.get(key)
        return found


@dataclass
class Run:
    """With a `watch`, masked tokens are taken to be silent, and it is told what to verify."""

    length: int  # the context's tokens and the queries
    watch: Watch | None
    kept: int  # the tokens at which a value is computed if no query needs it
    memo: Memo
