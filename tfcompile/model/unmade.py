"""A block's parameters while nobody has asked for them. Until then they cost only their non-zero entries."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tfcompile.format import limits
from tfcompile.format.sparse import Array, Sparse

_making = threading.Lock()


class Entries(NamedTuple):
    """A tensor as in `Sparse`, with its values in torch, where they follow the model's device and type."""

    shape: tuple[int, ...]
    places: Array
    value: Tensor

    def dense(self) -> Tensor:
        flat = self.value.new_zeros(int(np.prod(self.shape)))
        flat[torch.tensor(self.places, device=flat.device)] = self.value
        return flat.view(self.shape)


class Unmade(MutableMapping[str, Any]):
    """Stands in for a module's dict of parameters, and gives way to it once one is read or set.

    `total` counts the weights of the whole model, zeros included.
    """

    def __init__(self, owner: nn.Module, tensors: Mapping[str, Sparse], total: int) -> None:
        self.owner, self.total, self.made = owner, total, dict[str, Any]()
        self.entries = {
            part: Entries(tensor.shape, tensor.index, torch.tensor(tensor.value, device="cpu"))
            for part, tensor in tensors.items()
        }

    def convert(self, function: Callable[[Tensor], Tensor]) -> None:
        """Does to the entries what `Module.to` and its kin do to parameters."""
        self.entries = {part: held._replace(value=function(held.value)) for part, held in self.entries.items()}

    def make(self) -> dict[str, Any]:
        with _making, plain_tensors():  # two threads must get the same parameters
            if self.entries:
                limits.dense(self.total)
                self.made |= {p: nn.Parameter(held.dense(), requires_grad=False) for p, held in self.entries.items()}
                self.entries = {}
        self.owner._parameters = self.made
        return self.made

    def __getitem__(self, part: str) -> Any:
        return self.make()[part]

    def __setitem__(self, part: str, value: Any) -> None:
        self.make()[part] = value

    def __delitem__(self, part: str) -> None:
        del self.make()[part]

    def __contains__(self, part: object) -> bool:
        return part in (self.entries or self.made)

    def __iter__(self) -> Iterator[str]:
        return iter(self.entries or self.made)

    def __len__(self) -> int:
        return len(self.entries or self.made)

    def copy(self) -> dict[str, Any]:
        return self.make().copy()


def unmade(module: nn.Module) -> Mapping[str, Entries]:
    """Its weights as their non-zero entries, for as long as nobody has asked for one. They must not be edited."""
    return module._parameters.entries if isinstance(module._parameters, Unmade) else {}


@contextlib.contextmanager
def plain_tensors() -> Iterator[None]:
    """What is kept between calls must not belong to the caller's inference mode or torch.func transform."""
    with torch.inference_mode(False), torch._C._DisableFuncTorch():
        yield
