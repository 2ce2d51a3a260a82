"""Models in the formats of other tools."""

import os
from collections.abc import Callable

from tfcompile.errors import InputError
from tfcompile.format.files import file_to_write, write_whole
from tfcompile.interop import coq_folder, lens, notes, onnx_graph
from tfcompile.model import state_dicts
from tfcompile.model.pairs import warn_of_pairs
from tfcompile.model.transformer import Transformer

_WRITERS: dict[str, Callable[[Transformer], bytes]] = {
    "torch": lambda model: state_dicts.to_bytes(model.checkpoint(), notes.carried(model)),
    "onnx": onnx_graph.to_bytes,
    "transformer-lens": lens.to_bytes,
}


def export(model: Transformer, path: str | os.PathLike[str], to: str) -> dict[str, str]:
    """Writes "torch", "onnx", "transformer-lens" or "coq". Returns what becomes of standardization and of the bound."""
    if not isinstance(model, Transformer):
        raise InputError(f"export needs a model, not {model!r}", "open a checkpoint with tfc.load")
    if not isinstance(to, str) or to not in (*_WRITERS, "coq"):
        raise InputError(f"there is no format {to!r}; they are {', '.join([*_WRITERS, 'coq'])}")
    if to == "coq":
        return coq_folder.write(model, path)
    write_whole(file_to_write(path), _WRITERS[to](model))
    warn_of_pairs(model.metadata, 3)
    return notes.of(model, to)
