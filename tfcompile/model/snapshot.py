"""What has been derived from a model's weights, for as long as they stay the same."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from tfcompile.errors import InputError
from tfcompile.format.sparse import LazyBlock, Sparse, held
from tfcompile.format.targets import TargetSpec
from tfcompile.format.weights import DTYPES, Weights, from_named
from tfcompile.model.engines import Fast, fast_engine
from tfcompile.model.precision import supported
from tfcompile.model.unmade import Entries, plain_tensors

Held = Tensor | Entries


class Snapshot:
    """It compares contents: an edit through `.data` leaves no other trace."""

    def __init__(self, tensors: Mapping[str, Held]) -> None:
        for name, tensor in tensors.items():
            tensor = _values(tensor)
            supported(tensor.device)
            if (dtype := str(tensor.dtype).removeprefix("torch.")) not in DTYPES and tensor.is_floating_point():
                raise InputError(
                    f"the weights are {dtype}; only engine='dense' runs other types than {' and '.join(DTYPES)}"
                )
            if tensor.layout != torch.strided:
                raise InputError(f"the weight {name} is sparse, and must be dense")
        with plain_tensors():
            self._seen = {name: _copied(tensor) for name, tensor in tensors.items()}
            self._weights = from_named({name: _in_numpy(tensor) for name, tensor in self._seen.items()})
        self.fingerprint = self._weights.fingerprint()
        self._engines: dict[TargetSpec, Fast] = {}

    def matches(self, tensors: Mapping[str, Held]) -> bool:
        return self._seen.keys() == tensors.keys() and all(
            _same(old, tensors[name]) for name, old in self._seen.items()
        )

    def weights(self) -> Weights:
        """A copy, which its reader may edit."""
        own = self._weights
        small = {name: tensor.copy() for name, tensor in replace(own, blocks=()).named().items()}
        blocks = ({p: t if isinstance(t, Sparse) else t.copy() for p, t in held(block).items()} for block in own.blocks)
        return Weights(blocks=tuple(map(LazyBlock, blocks)), **small)

    def engine(self, target: TargetSpec, d: int) -> Fast:
        if target not in self._engines:
            with plain_tensors():
                self._engines[target] = fast_engine(self._weights, _values(self._seen["embed"]).device, target, d)
        return self._engines[target]


def _values(tensor: Held) -> Tensor:
    return tensor.value if isinstance(tensor, Entries) else tensor


def _copied(tensor: Held) -> Held:
    """Nobody can reach the entries of an unmade block. Of a large tensor that is mostly 0, its entries are kept."""
    if isinstance(tensor, Entries):
        return tensor
    if tensor.numel() < 2**20 or 4 * tensor.count_nonzero() > tensor.numel():
        return tensor.detach().clone()
    places = (flat := tensor.detach().reshape(-1)).nonzero()[:, 0]
    return Entries(tuple(tensor.shape), places.cpu().numpy(), flat[places])


def _in_numpy(tensor: Held) -> np.ndarray | Sparse:
    values = _values(tensor).cpu().numpy()
    return Sparse.listed(tensor.shape, tensor.places, values) if isinstance(tensor, Entries) else values


def _same(old: Held, new: Held) -> bool:
    if old is new:
        return True
    kinds = [(tuple(t.shape), _values(t).dtype, _values(t).device, _values(t).layout) for t in (old, new)]
    if kinds[0] != kinds[1]:
        return False
    if not isinstance(old, Entries):
        return isinstance(new, Tensor) and torch.equal(old, new)
    if isinstance(new, Entries):
        return old.places is new.places and torch.equal(old.value, new.value)
    kept = new.detach().reshape(-1)[torch.as_tensor(old.places, device=new.device)]
    return torch.equal(kept, old.value) and bool(new.count_nonzero() == kept.count_nonzero())
