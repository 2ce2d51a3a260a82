"""Reading and writing checkpoints; docs/checkpoint.md describes the layout."""

import contextlib
import hashlib
import json
import math
import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from tfcompile.errors import InputError
from tfcompile.format import limits
from tfcompile.format.assumptions import Assumptions
from tfcompile.format.attention import STRIDES
from tfcompile.format.certificate import Evidence
from tfcompile.format.files import write_whole
from tfcompile.format.records import Json, decode, encode
from tfcompile.format.weights import Array, Weights, from_named

VERSION = 1
_NORMALIZED = "schedule_with_layer_norm"  # so that a reader of the plain forward pass fails, and does not misread


@dataclass(frozen=True)
class Output:
    """A named output, which takes `width` rows of the readout."""

    name: str
    width: int
    scalar: bool


@dataclass(frozen=True)
class TableLayout:
    """What the command line learned from the table that a model was compiled like."""

    labels: tuple[int, ...] = ()  # the places of their columns
    classes: tuple[str, ...] = ()  # the two that became 0 and 1
    unread: tuple[int, ...] = ()  # features that were constant, and that the model does not read


@dataclass(frozen=True)
class Metadata:
    attention: str
    program: str
    source: str
    params: dict[str, str]
    assumptions: Assumptions
    standardize: bool
    columns: tuple[str, ...] | None  # the features' headers, then the labels', if compiled from a table
    outputs: tuple[Output, ...]
    channels: tuple[str, ...]
    heads: tuple[tuple[str, ...], ...]
    graph: Json
    circuit: Json
    certificate: Evidence | None
    fingerprint: str  # as compiled: it tells `load` of an edit, and the checker never reads it
    training: dict[str, str] | None = None  # the task and the regime, if it was trained
    layer_norm: bool = False
    table: TableLayout = TableLayout()

    def fingerprint_with(self, tensors: str) -> str:
        """Of the tensors' own fingerprint, and of what says how they run and what is claimed of them."""
        claims = [(c.output, c.claim, c.value) for c in self.certificate.claims] if self.certificate else []
        said = [tensors, self.attention, self.standardize, self.assumptions.to_json(), claims]
        return hashlib.sha256(json.dumps(said).encode()).hexdigest()


@dataclass(frozen=True)
class Checkpoint:
    weights: Weights
    metadata: Metadata

    @property
    def is_unedited(self) -> bool:
        return self.metadata.fingerprint == self.metadata.fingerprint_with(self.weights.fingerprint())

    def sealed(self) -> "Checkpoint":
        fingerprint = self.metadata.fingerprint_with(self.weights.fingerprint())
        return replace(self, metadata=replace(self.metadata, fingerprint=fingerprint))


def write(checkpoint: Checkpoint, path: str | os.PathLike[str]) -> None:
    tensors: dict[str, Array] = {}
    for name, tensor in checkpoint.weights.named().items():
        index = np.flatnonzero(tensor)
        if tensor.dtype.kind == "f" and 4 * len(index) < tensor.size:
            tensors[f"{name}.shape"] = np.array(tensor.shape, np.int64)
            tensors[f"{name}.index"] = index.astype(np.int64)
            tensors[f"{name}.value"] = tensor.ravel()[index]
        else:
            tensors[name] = np.ascontiguousarray(tensor)
    if checkpoint.metadata.layer_norm:
        tensors[_NORMALIZED] = tensors.pop("schedule")
    write_whole(path, safetensors.numpy.save(tensors, {"tfcompile": metadata_text(checkpoint.metadata)}))


def read(path: str | os.PathLike[str]) -> Checkpoint:
    if not os.path.isfile(path):
        raise InputError(f"cannot read {path}: there is no such file")
    try:
        with safetensors.safe_open(os.fspath(path), framework="numpy") as file:
            metadata = metadata_of((file.metadata() or {}).get("tfcompile"))
            sizes = (math.prod(file.get_slice(name).get_shape()) for name in file.keys())  # noqa: SIM118
            limits.within(limits.WEIGHTS + limits.LAYERS + limits.ROWS, sum(sizes), "its tensors declare", "entries")
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if metadata.layer_norm and _NORMALIZED in tensors and "schedule" not in tensors:
            tensors["schedule"] = tensors.pop(_NORMALIZED)
        return assemble(_densify(tensors), metadata)
    except (safetensors.SafetensorError, OSError, TypeError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged or is no tfcompile checkpoint: {error}") from None


def is_archive(path: str | os.PathLike[str]) -> bool:
    """Whether it starts as the zip archives that torch writes do."""
    if os.path.isfile(path):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            return file.read(4) == b"PK\x03\x04"
    return False


def assemble(tensors: dict[str, Array], metadata: Metadata) -> Checkpoint:
    _check_sizes(checkpoint := Checkpoint(from_named(tensors), metadata))
    return checkpoint


def metadata_text(metadata: Metadata) -> str:
    return json.dumps({"format": VERSION} | encode(metadata), separators=(",", ":"), allow_nan=False)


def metadata_of(text: str | None) -> Metadata:
    fields: Any = json.loads(text) if text else None
    if not isinstance(fields, dict):
        raise InputError("it has no metadata under the key tfcompile")
    if (version := fields.pop("format", None)) != VERSION:
        raise InputError(f"its format is {version!r}, and this release reads format {VERSION}")
    metadata = decode(Metadata, fields, "metadata")
    if metadata.layer_norm and metadata.certificate is not None:
        raise InputError("it has LayerNorm and a certificate")
    if metadata.attention not in STRIDES:
        raise InputError(f"its attention is {metadata.attention!r}, not {' or '.join(map(repr, STRIDES))}")
    return metadata


def _densify(tensors: dict[str, Array]) -> dict[str, Array]:
    room = limits.WEIGHTS
    for name in [key.removesuffix(".value") for key in tensors if key.endswith(".value")]:
        if name in tensors or not {f"{name}.shape", f"{name}.index"} <= tensors.keys():
            raise InputError(f"the sparse tensor {name} lacks its shape or index, or is stored twice")
        shape, index, value = (tensors.pop(f"{name}.{part}") for part in ("shape", "index", "value"))
        if not (shape.dtype == index.dtype == np.int64 and shape.ndim == index.ndim == 1 and len(shape) <= 3):
            raise InputError(f"the shape and index of {name} must be lists of int64")
        size = math.prod(shape.tolist())
        room -= abs(size)
        if room < 0:
            raise InputError(f"its tensors declare more than {limits.WEIGHTS:,} entries, which is the limit")
        if value.shape != index.shape or len(np.unique(index[(index >= 0) & (index < size)])) != len(index):
            raise InputError(f"the index of {name} does not give each value a place of its own")
        flat = np.zeros(size, value.dtype)
        flat[index] = value
        tensors[name] = flat.reshape(shape)
    return tensors


def _check_sizes(checkpoint: Checkpoint) -> None:
    weights, metadata = checkpoint.weights, checkpoint.metadata
    inputs, n, outputs = metadata.assumptions.d + metadata.assumptions.k, metadata.assumptions.n, metadata.outputs
    if not outputs or any(out.width < 1 or (out.scalar and out.width != 1) for out in outputs):
        raise InputError("its outputs are malformed")
    table, d = metadata.table, metadata.assumptions.d
    if len(table.labels) not in (0, inputs - d) or len(table.classes) not in (0, 2) or {*table.unread} - {*range(d)}:
        raise InputError("the layout of its table is malformed")
    for what, declared, stored in (
        ("features and labels", inputs, weights.embed.shape[1]),
        ("tokens", n + 1, len(weights.roles)),
        ("channels", len(metadata.channels), weights.width),
        ("outputs", sum(output.width for output in outputs), len(weights.readout)),
        ("columns", len(metadata.columns or range(inputs)), inputs),
    ):
        if declared != stored:
            raise InputError(f"the metadata declares {declared} {what}, and the tensors have {stored}")
