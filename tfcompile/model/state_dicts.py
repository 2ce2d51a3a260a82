"""A checkpoint as a plain torch state dict. The metadata rides in the attribute `_metadata`, which torch saves too."""

import io
import os
import zipfile
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import torch

from tfcompile.errors import InputError
from tfcompile.format import checkpoint as files
from tfcompile.format import limits


def to_bytes(checkpoint: files.Checkpoint, beside: Mapping[str, str]) -> bytes:
    """`beside` goes next to the metadata, for other tools to read."""
    state: Any = OrderedDict((name, torch.tensor(array)) for name, array in checkpoint.weights.named().items())
    state._metadata = {"tfcompile": {"json": files.metadata_text(checkpoint.metadata), **beside}}
    torch.save(state, content := io.BytesIO())
    return content.getvalue()


def read(path: str | os.PathLike[str]) -> files.Checkpoint:
    with files.reading(path):
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > 9 * limits.WEIGHTS:
                raise InputError(f"it holds more than {limits.WEIGHTS:,} weights, which is the limit")
        state = torch.load(path, map_location="cpu", weights_only=True)
        if not (text := getattr(state, "_metadata", {}).get("tfcompile", {}).get("json")):
            raise InputError("its state dict has no metadata; save the very object that torch.load returns")
        if sum(tensor.numel() for tensor in state.values()) > limits.WEIGHTS:
            raise InputError(f"its tensors declare more than {limits.WEIGHTS:,} entries, which is the limit")
        for name, tensor in state.items():
            files.check_dtype(name, str(tensor.dtype).removeprefix("torch."))
        return files.assemble(
            {name: tensor.detach().numpy() for name, tensor in state.items()}, files.metadata_of(text)
        )
