"""Reading and writing checkpoints; docs/checkpoint.md describes the layout."""

import contextlib
import hashlib
import json
import math
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from tfcompile.errors import InputError, memory_for
from tfcompile.format import limits
from tfcompile.format.assumptions import Assumptions
from tfcompile.format.certificate import Evidence
from tfcompile.format.files import first_bytes, write_whole
from tfcompile.format.layout import TableLayout as TableLayout
from tfcompile.format.layout import coded_names
from tfcompile.format.records import Json, added_later, decode, encode
from tfcompile.format.sparse import Sparse
from tfcompile.format.targets import TargetSpec, spec_of
from tfcompile.format.weights import DTYPES, Array, Weights, from_named

VERSION = 2  # the latest. A model that version 1 can hold is written as that
_KINDS = {"F": "float", "BF": "bfloat", "C": "complex", "I": "int", "U": "uint"}
_NORMALIZED = "schedule_with_layer_norm"  # so that a reader of the plain forward pass fails, and does not misread


@dataclass(frozen=True)
class Output:
    """A named output, which takes `width` rows of the readout. Those of a matrix run down each column in turn."""

    name: str
    width: int
    scalar: bool
    columns: int | None = added_later()

    @property
    def shape(self) -> tuple[int, ...]:
        if self.columns is not None:
            return self.width // self.columns, self.columns
        return () if self.scalar else (self.width,)

    def shaped(self, flat: Any) -> Any:
        """From an array or a tensor (..., width) to (..., *shape)."""
        values = flat.reshape((*flat.shape[:-1], *self.shape[::-1]))
        return values if self.columns is None else values.swapaxes(-1, -2)

    def flat(self, values: Any) -> Any:
        """From (..., *shape) to (..., width)."""
        batch = values.shape[: values.ndim - len(self.shape)]
        return (values if self.columns is None else values.swapaxes(-1, -2)).reshape((*batch, self.width))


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
    causal: bool | None = added_later()  # version 1 lacks it

    @property
    def target(self) -> TargetSpec:
        """The facts of the target that `attention` and `causal` name."""
        return spec_of(self.attention, bool(self.causal))

    def fingerprint_with(self, tensors: str) -> str:
        """Of the tensors' own fingerprint, and of what says how they run and what is claimed of them."""
        claims = [(c.output, c.claim, c.value) for c in self.certificate.claims] if self.certificate else []
        said = [
            tensors,
            self.attention,
            self.standardize,
            self.assumptions.to_json(),
            claims,
            *["causal"] * bool(self.causal),
        ]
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
    for name, tensor in checkpoint.weights.sparse().items():
        if tensor.dtype.kind == "f" and 4 * len(tensor.index) < tensor.size:
            tensors[f"{name}.shape"] = np.array(tensor.shape, np.int64)
            tensors[f"{name}.index"], tensors[f"{name}.value"] = tensor.index.astype(np.int64), tensor.value
        else:
            tensors[name] = tensor.dense()
    if checkpoint.metadata.layer_norm:
        tensors[_NORMALIZED] = tensors.pop("schedule")
    write_whole(path, safetensors.numpy.save(tensors, {"tfcompile": metadata_text(checkpoint.metadata)}))


@contextlib.contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[None]:
    """Says why a file could not be read as a checkpoint."""
    first_bytes(path, 0)
    with memory_for(f"read {path}"):
        try:
            yield
        except Unread as error:
            raise type(error)(f"{path}: {error.cause}", error.hint) from None
        except Exception as error:  # the libraries signal a damaged file in many ways
            cause = str(error) if isinstance(error, InputError) else str(error).partition("\n")[0][:200]
            raise InputError(f"{path} is damaged or is no tfcompile checkpoint: {cause}") from None


class Unread(InputError):
    """The file is whole, but it holds something that no model has."""


def check_dtype(name: str, dtype: str) -> None:
    """Before NumPy sees the tensor, since it lacks some of torch's types."""
    if dtype.partition(" ")[0] not in (*DTYPES, "int64"):
        hint = "weights are float64 or float32, and indices int64; a certificate holds only for the compiled type"
        raise Unread(f"the tensor {name} holds {dtype}, which tfcompile does not read", hint)


def _spelled(code: str) -> str:
    """A type of safetensors, such as F8_E4M3, as torch would name it, and by its code."""
    kind = re.split(r"\d", code)[0]
    return f"{code.replace(kind, _KINDS.get(kind, kind), 1).lower()} ({code})"


def read(path: str | os.PathLike[str]) -> Checkpoint:
    with reading(path):
        with safetensors.safe_open(os.fspath(path), framework="numpy") as file:
            slices = {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118
            if "lm_head.weight" in slices and "tfcompile" not in (file.metadata() or {}):
                raise Unread("it holds only the tensors of a Llama", "give the folder that it lies in")
            metadata = metadata_of((file.metadata() or {}).get("tfcompile"))
            for name, stored in slices.items():
                check_dtype(name, _spelled(stored.get_dtype()))
            sizes = (math.prod(stored.get_shape()) for stored in slices.values())
            limits.within(limits.WEIGHTS + limits.LAYERS + limits.ROWS, sum(sizes), "its tensors declare", "entries")
            tensors = {name: file.get_tensor(name) for name in slices}
        if metadata.layer_norm and _NORMALIZED in tensors and "schedule" not in tensors:
            tensors["schedule"] = tensors.pop(_NORMALIZED)
        return assemble(_joined(tensors), metadata)


def is_archive(path: str | os.PathLike[str]) -> bool:
    """Whether it starts as the zip archives that torch writes do."""
    return first_bytes(path, 4) == b"PK\x03\x04"


def assemble(tensors: Mapping[str, Array | Sparse], metadata: Metadata) -> Checkpoint:
    _check_sizes(checkpoint := Checkpoint(from_named(tensors), metadata))
    return checkpoint


def metadata_text(metadata: Metadata) -> str:
    return json.dumps(
        {"format": 1 if metadata.causal is None else 2} | encode(metadata), separators=(",", ":"), allow_nan=False
    )


def metadata_of(text: str | None) -> Metadata:
    fields: Any = json.loads(text) if text else None
    if not isinstance(fields, dict):
        raise InputError("it has no metadata under the key tfcompile")
    if (version := fields.pop("format", None)) not in range(1, VERSION + 1):
        raise InputError(f"its format is {version!r}, and this release reads formats up to {VERSION}")
    metadata = decode(Metadata, fields, "metadata")
    if (version == 1) != (metadata.causal is None):
        raise InputError("format 2 must say whether the model is causal, and format 1 cannot")
    if metadata.layer_norm and metadata.certificate is not None:
        raise InputError("it has LayerNorm and a certificate")
    spec_of(metadata.attention, bool(metadata.causal))
    return metadata


def _joined(tensors: dict[str, Any]) -> dict[str, Array | Sparse]:
    """The three parts of each sparse tensor become one."""
    room = limits.WEIGHTS
    for name in [key.removesuffix(".value") for key in tensors if key.endswith(".value")]:
        if name in tensors or not {f"{name}.shape", f"{name}.index"} <= tensors.keys():
            raise InputError(f"the sparse tensor {name} lacks its shape or index, or is stored twice")
        shape, index, value = (tensors.pop(f"{name}.{part}") for part in ("shape", "index", "value"))
        if not (shape.dtype == index.dtype == np.int64 and shape.ndim == index.ndim == 1 and len(shape) <= 3):
            raise InputError(f"the shape and index of {name} must be lists of int64")
        if (shape < 0).any():
            raise InputError(f"the shape of {name} has a negative size")
        size = math.prod(shape.tolist())
        sizes = shape.tolist()
        if name.startswith("blocks.") and len(sizes) > 1:  # only those stay sparse
            width = sizes[-2 if name.endswith((".o", ".w2")) else -1]
            room -= limits.stored(size, size // min(max(width, 1), limits.WIDTH), len(index))
        else:
            room -= size
        if room < 0:
            raise InputError(f"its tensors declare more than {limits.WEIGHTS:,} entries, which is the limit")
        if value.shape != index.shape or len(np.unique(index[(index >= 0) & (index < size)])) != len(index):
            raise InputError(f"the index of {name} does not give each value a place of its own")
        tensors[name] = Sparse.listed(tuple(shape.tolist()), index, value)
    return tensors


def _check_sizes(checkpoint: Checkpoint) -> None:
    weights, metadata = checkpoint.weights, checkpoint.metadata
    inputs, n, outputs = metadata.assumptions.d + metadata.assumptions.k, metadata.assumptions.n, metadata.outputs
    if not outputs or any(out.width < 1 or (out.scalar and out.width != 1) for out in outputs):
        raise InputError("its outputs are malformed")
    if any(out.columns is not None and (out.scalar or out.columns < 1 or out.width % out.columns) for out in outputs):
        raise InputError("its outputs are malformed")
    if metadata.target.llama != (weights.final_norm is not None):
        raise InputError("a causal model with softmax attention must have a Llama's norms, and no other may")
    table, d = metadata.table, metadata.assumptions.d
    if len(table.labels) not in (0, inputs - d) or len(table.classes) not in (0, 2) or {*table.unread} - {*range(d)}:
        raise InputError("the layout of its table is malformed")
    if table.features is not None and (
        len(coded_names(table.features)) != d or any(f.levels == () for f in table.features)
    ):
        raise InputError("the levels of its table do not give its features")
    for what, declared, stored in (
        ("features and labels", metadata.target.inputs(d, inputs - d), weights.embed.shape[1]),
        ("tokens", metadata.target.tokens(n), len(weights.roles)),
        ("channels", len(metadata.channels), weights.width),
        ("outputs", sum(output.width for output in outputs), len(weights.readout)),
        ("columns", len(metadata.columns or range(inputs)), inputs),
    ):
        if declared != stored:
            raise InputError(f"the metadata declares {declared} {what}, and the tensors have {stored}")
