"""A transformer's tensors, by the names of the checkpoint format."""

import hashlib
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tfcompile.errors import InputError
from tfcompile.format import limits
from tfcompile.format.llama import NORMS
from tfcompile.format.sparse import Array as Array
from tfcompile.format.sparse import LazyBlock, Sparse, held, sparse

DTYPES = ("float64", "float32")


@dataclass(frozen=True)
class Weights:
    embed: Array
    roles: Array
    role_embed: Array
    blocks: tuple[Mapping[str, Array], ...]
    schedule: Array
    readout: Array
    final_norm: Array | None = None  # only a Llama has it. Its blocks also have `up`, `norm1` and `norm2`

    @property
    def width(self) -> int:
        return int(self.embed.shape[0])

    @property
    def heads(self) -> int:
        return max((len(held(block)["q"]) for block in self.blocks if "q" in block), default=0)

    @property
    def neurons(self) -> int:
        return max((len(held(block)["w1"]) for block in self.blocks if "w1" in block), default=0)

    @property
    def size(self) -> int:
        """The weights of all blocks, zeros included."""
        return sum(tensor.size for block in self.blocks for tensor in held(block).values())

    def named(self) -> dict[str, Array]:
        limits.dense(self.size)
        tensors = {name: getattr(self, name) for name in ("embed", "roles", "role_embed", "schedule", "readout")}
        tensors |= {} if self.final_norm is None else {"final_norm": self.final_norm}
        for index, block in enumerate(self.blocks):
            tensors |= {f"blocks.{index}.{part}": tensor for part, tensor in block.items()}
        return tensors

    def sparse(self) -> dict[str, Sparse]:
        """As `named`, but without making any tensor dense."""
        tensors = {name: Sparse.of(tensor) for name, tensor in replace(self, blocks=()).named().items()}
        for index, block in enumerate(self.blocks):
            tensors |= {f"blocks.{index}.{part}": tensor for part, tensor in sparse(block).items()}
        return tensors

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for name, tensor in sorted(self.sparse().items()):
            digest.update(f"{name} {tensor.dtype} {tensor.shape} {len(tensor.index)}".encode())
            digest.update(tensor.index.astype("<i8").tobytes() + tensor.value.astype("<f8").tobytes())
        return digest.hexdigest()

    def norm(self) -> float:
        """The weight norm of Bai et al., equation 2: the largest, over layers, of a sum of operator norms."""
        largest, blocks = 0.0, map(sparse, self.blocks)
        for ceiling, block in sorted(((_ceiling(block), block) for block in blocks), key=lambda pair: -pair[0]):
            largest = largest if ceiling < largest else max(_block_norm(block), largest)
        return largest


def _ceiling(block: Mapping[str, Sparse]) -> float:
    """A block's norm with Frobenius norms, which are no smaller and far cheaper."""
    sizes = {
        part: np.sqrt(np.bincount(t.index // math.prod(t.shape[-2:]), t.value.astype(np.float64) ** 2, len(t)))
        for part, t in block.items()
        if part not in NORMS
    }
    heads = max(sizes["q"].max(), sizes["k"].max()) + sizes["o"] @ sizes["v"] if "q" in block else 0.0
    return float(heads + sum(np.linalg.norm(sizes[part]) for part in ("w1", "up", "w2") if part in block))


def _used(matrix: Sparse, every_row: bool = False) -> Array:
    """Without the rows and columns of zeros, which are nearly all of a compiled matrix."""
    (rows, i), (columns, j) = (np.unique(side, return_inverse=True) for side in matrix.places)
    used = np.zeros((len(matrix) if every_row else len(rows), len(columns)))
    used[matrix.places[0] if every_row else i, j] = matrix.value
    return used


def _norm(used: Array) -> float:
    used = used[used.any(axis=1)][:, used.any(axis=0)]
    if np.count_nonzero(used) == max(used.shape):  # its rows or its columns share no place, so they are orthogonal
        return float(np.linalg.norm(used, axis=int(len(used) < used.shape[1])).max(initial=0))
    gram = used @ used.T if len(used) < used.shape[1] else used.T @ used
    return float(np.sqrt(np.linalg.eigvalsh(gram).max(initial=0)))


def _block_norm(block: Mapping[str, Sparse]) -> float:
    total = sum(_norm(_used(block[part])) for part in ("w1", "up", "w2") if part in block)
    if "q" in block:
        total += max(_norm(_used(matrix)) for matrix in (*block["q"], *block["k"]))
        pairs = zip(block["o"].transposed(), block["v"], strict=True)
        total += sum(_norm(_used(o, every_row=True).T @ _used(v, every_row=True)) for o, v in pairs)
    return total


def from_named(tensors: Mapping[str, Array | Sparse]) -> Weights:
    """Arrange tensors into a model, refusing any set that the forward pass could not run."""
    rest = dict(tensors)

    def take(name: str, dtype: Any, *shape: int | None) -> Any:
        if name not in rest:
            raise InputError(f"the tensor {name} is missing")
        tensor = rest.pop(name)
        if len(tensor.shape) != len(shape) or any(a not in (None, b) for a, b in zip(shape, tensor.shape, strict=True)):
            wanted = ", ".join("any" if size is None else str(size) for size in shape)
            raise InputError(f"the tensor {name} has the shape {tensor.shape}, not ({wanted})")
        if tensor.dtype != dtype:
            raise InputError(f"the tensor {name} holds {tensor.dtype}, not {np.dtype(dtype)}")
        values = tensor.value if isinstance(tensor, Sparse) else tensor
        if not np.isfinite(values).all() or (tensor.size == 0 and name != "schedule"):
            raise InputError(f"the tensor {name} is empty or holds a value that is not finite")
        return tensor.dense() if isinstance(tensor, Sparse) and not name.startswith("blocks.") else tensor

    dtype = np.float32 if "embed" in rest and rest["embed"].dtype == np.float32 else np.float64
    embed = take("embed", dtype, None, None)
    limits.within(limits.WIDTH, width := len(embed), "the model has", "channels")
    role_embed, readout = take("role_embed", dtype, None, width), take("readout", dtype, None, width)
    roles, schedule = take("roles", np.int64, None), take("schedule", np.int64, None)
    if roles.min() < 0 or roles.max() >= len(role_embed):
        raise InputError(f"roles must give each token one of the {len(role_embed)} roles")
    limits.within(limits.LAYERS, len(schedule), "the schedule has", "layers")
    numbered = [int(found[1]) for name in rest if (found := re.match(r"blocks\.(\d{1,9})\.", name))]
    count = max(max(numbered, default=-1), int(schedule.max(initial=-1))) + 1
    # One block may be empty, and so have no tensors.
    if schedule.min(initial=0) < 0 or count > len(set(numbered)) + 1:
        raise InputError("the schedule names a block that the file does not hold")
    blocks: list[LazyBlock] = []
    final_norm = take("final_norm", dtype, width) if "final_norm" in rest else None
    for index in range(count):
        block, prefix = {}, f"blocks.{index}."
        if prefix + "q" in rest or final_norm is not None:
            q = block["q"] = take(prefix + "q", dtype, None, None, width)
            block["k"] = take(prefix + "k", dtype, *q.shape)
            v = block["v"] = take(prefix + "v", dtype, len(q), None, width)
            block["o"] = take(prefix + "o", dtype, len(q), width, v.shape[1])
        if prefix + "w1" in rest or final_norm is not None:
            block["w1"] = take(prefix + "w1", dtype, None, width)
            block["w2"] = take(prefix + "w2", dtype, width, len(block["w1"]))
        if final_norm is not None:
            block["up"] = take(prefix + "up", dtype, *block["w1"].shape)
            block |= {part: take(prefix + part, dtype, width) for part in NORMS}
            shapes = [[each[part].shape for part in ("q", "v", "w1")] for each in (block, *map(held, blocks[:1]))]
            if shapes[0] != shapes[-1] or block["q"].shape != block["v"].shape or block["q"].shape[1] % 2:
                raise InputError("a Llama's layers must have one shape, and its heads one even size")
        blocks.append(LazyBlock(block))
    if rest:
        raise InputError(f"the tensor {min(rest)!r} is no part of a model")
    return Weights(embed, roles, role_embed, tuple(blocks), schedule, readout, final_norm)
