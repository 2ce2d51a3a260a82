"""A Llama as a folder that transformers opens; docs/checkpoint.md describes the layout."""

import hashlib
import json
import math
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from tfcompile.errors import InputError
from tfcompile.format import checkpoint as files
from tfcompile.format import limits, llama
from tfcompile.format.files import first_bytes
from tfcompile.format.folders import folder_to_write, write_folder
from tfcompile.format.sparse import Sparse, held, sparse
from tfcompile.format.weights import Array, Weights

CONFIG, TENSORS, OURS = FILES = "config.json", "model.safetensors", "tfcompile.json"
GRAPH, _TOKENIZER = "circuit.graphml", ("tokenizer.json", "tokenizer_config.json")
_PARTS = {
    "q": "self_attn.q_proj", "k": "self_attn.k_proj", "v": "self_attn.v_proj", "o": "self_attn.o_proj",
    "w1": "mlp.gate_proj", "up": "mlp.up_proj", "w2": "mlp.down_proj",
    "norm1": "input_layernorm", "norm2": "post_attention_layernorm",
}  # fmt: skip
_EMBED, _NORM, _HEAD = "model.embed_tokens.weight", "model.norm.weight", "lm_head.weight"


class Altered(files.Unread):
    """The folder describes another kind of model than the one that was compiled. To an audit, that is a failure."""


def is_folder(path: str | os.PathLike[str]) -> bool:
    """Whether the path is a folder with any of a Llama's files."""
    return isinstance(path, str | os.PathLike) and any(os.path.exists(os.path.join(path, name)) for name in FILES)


def config(weights: Weights) -> dict[str, Any]:
    """The content of config.json."""
    first = held(weights.blocks[0]) if weights.blocks else None
    heads, neurons = (first["q"].shape, len(first["w1"])) if first else ((1, 2, weights.width), 1)
    vocabulary = max(1 + weights.embed.shape[1], len(weights.readout))
    return llama.config(vocabulary, len(weights.roles), len(weights.schedule), heads, neurons)


def tensors(weights: Weights) -> dict[str, Array]:
    """By the names of transformers. Tied layers share their arrays."""
    assert weights.final_norm is not None
    if weights.embed.dtype != np.float32 or len(weights.role_embed) != 1:
        raise InputError("a Llama is saved in float32, with the same constants at every token", "call model.float()")
    limits.dense(len(weights.schedule) * weights.size // max(len(weights.blocks), 1))
    rows = config(weights)["vocab_size"]
    ends = {_EMBED: np.vstack([weights.role_embed, weights.embed.T]), _HEAD: weights.readout}
    named = {name: np.pad(matrix, ((0, rows - len(matrix)), (0, 0))) for name, matrix in ends.items()}
    named = {name: np.ascontiguousarray(matrix) for name, matrix in named.items()} | {_NORM: weights.final_norm}
    flat = [{part: _flat(part, tensor.dense()) for part, tensor in sparse(block).items()} for block in weights.blocks]
    for layer, block in enumerate(weights.schedule.tolist()):
        named |= {_name(layer, part): tensor for part, tensor in flat[block].items()}
    return named


def _name(layer: int, part: str) -> str:
    return f"model.layers.{layer}.{_PARTS[part]}.weight"


def _flat(part: str, tensor: Array) -> Array:
    """With the heads side by side."""
    if part == "o":
        return np.ascontiguousarray(tensor.transpose(1, 0, 2)).reshape(tensor.shape[1], -1)
    return tensor.reshape(-1, tensor.shape[-1]) if part in "qkv" else tensor


def to_write(path: str | os.PathLike[str]) -> Path:
    """Refuses what can be seen to fail, so that long work need not come first."""
    return folder_to_write(path, [OURS])


def write(checkpoint: files.Checkpoint, path: str | os.PathLike[str], graph: bytes | None = None) -> None:
    """`graph` is the circuit as GraphML."""
    to_write(path)
    weights = checkpoint.weights
    ours = {"metadata": json.loads(files.metadata_text(checkpoint.metadata)), "schedule": weights.schedule.tolist()}
    contents = {
        TENSORS: safetensors.numpy.save(tensors(weights), {"format": "pt"}),
        CONFIG: json.dumps(config(weights), indent=2).encode() + b"\n",
        OURS: json.dumps(ours, separators=(",", ":")).encode(),
        GRAPH: graph,
    } | {name: json.dumps(content, indent=2).encode() for name, content in _tokenizer(config(weights)).items()}
    write_folder(path, contents, [OURS])


def _tokenizer(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The model reads no text, but some libraries open no folder without a tokenizer. Its words number the rows."""
    words = {str(row): row for row in range(settings["vocab_size"])}
    model = {"type": "WordLevel", "vocab": words, "unk_token": "0"}
    marks = dict.fromkeys(("bos_token", "eos_token", "pad_token", "unk_token"), "0")
    contents = (
        {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "WhitespaceSplit"}, "model": model},
        {"tokenizer_class": "PreTrainedTokenizerFast"} | marks,
    )
    return dict(zip(_TOKENIZER, contents, strict=True))


def digest(path: str | os.PathLike[str]) -> str:
    """The SHA-256 of the three files, one after the other."""
    total = hashlib.sha256()
    for name in FILES:
        with files.reading(Path(path, name)), open(Path(path, name), "rb") as file:
            hashlib.file_digest(file, lambda: total)
    return total.hexdigest()


def read(path: str | os.PathLike[str]) -> files.Checkpoint:
    """The weights are the folder's own. Our file only says which layers may be tied, as they are if they are equal."""
    for name in FILES:
        first_bytes(Path(path, name), 0)
    if Path(path, "adapter_config.json").exists():
        raise Altered(f"{path} holds an adapter, which transformers would add to the model")
    with files.reading(Path(path, OURS)):
        ours = json.loads(Path(path, OURS).read_bytes())
        metadata, order = files.metadata_of(json.dumps(ours["metadata"])), list(map(int, ours["schedule"]))
    with files.reading(Path(path, CONFIG)):
        settings = dict(json.loads(Path(path, CONFIG).read_bytes()))
    with files.reading(Path(path, TENSORS)), safetensors.safe_open(Path(path, TENSORS), framework="numpy") as file:
        named, origins = _named(file, metadata, order, settings.get("num_attention_heads"))
        heads = tuple(metadata.heads[block] for block in origins if block in range(len(metadata.heads)))
        checkpoint = files.assemble(named, replace(metadata, heads=heads if len(heads) == len(origins) else ()))
    if cause := llama.difference(settings, config(checkpoint.weights)):
        raise Altered(f"{Path(path, CONFIG)} was edited: {cause}", "tfcompile runs and bounds only the compiled config")
    return checkpoint


def _named(file: Any, metadata: files.Metadata, order: list[int], heads: Any) -> tuple[dict[str, Any], list[int]]:
    """The tensors by our names; and for each of their blocks, the block that it was compiled as."""
    wanted = {_EMBED, _NORM, _HEAD, *(_name(layer, part) for layer in range(len(order)) for part in _PARTS)}
    if odd := wanted.symmetric_difference(file.keys()):
        raise Altered(f"the tensor {min(odd)!r} is {'missing' if min(odd) in wanted else 'no part of the model'}")
    slices = {name: file.get_slice(name) for name in wanted}
    limits.dense(sum(math.prod(stored.get_shape()) for stored in slices.values()) // 2)
    if name := min((name for name, stored in slices.items() if stored.get_dtype() != "F32"), default=None):
        raise Altered(f"the tensor {name} holds {slices[name].get_dtype()}, and a compiled Llama is in float32")
    if order and (type(heads) is not int or heads < 1 or slices[_name(0, "q")].get_shape()[0] % heads):
        raise Altered(f"its heads do not fit the config's num_attention_heads, {heads!r:.60}")

    assumed, outputs = metadata.assumptions, sum(output.width for output in metadata.outputs)
    inputs = 1 + metadata.target.inputs(assumed.d, assumed.k)
    embed, head = file.get_tensor(_EMBED), file.get_tensor(_HEAD)
    if embed.shape != head.shape or len(embed) != max(inputs, outputs) or embed[inputs:].any() or head[outputs:].any():
        raise Altered("the embedding or lm_head has other rows than those of the inputs and the outputs")
    named: dict[str, Any] = {"embed": embed[1:inputs].T.copy(), "role_embed": embed[:1], "readout": head[:outputs]}
    named |= {"final_norm": file.get_tensor(_NORM), "roles": np.zeros(assumed.n, np.int64)}
    blocks: dict[tuple[int, bytes], int] = {}
    schedule = []
    for layer, origin in enumerate(order):
        stored = {part: file.get_tensor(_name(layer, part)) for part in _PARTS}
        if (key := (origin, _content(stored))) not in blocks:
            named |= {f"blocks.{len(blocks)}.{part}": _stacked(part, each, heads) for part, each in stored.items()}
            blocks[key] = len(blocks)
        schedule.append(blocks[key])
    return named | {"schedule": np.array(schedule, np.int64)}, [origin for origin, _ in blocks]


def _content(stored: Mapping[str, Array]) -> bytes:
    return hashlib.sha256(b"".join(repr(each.shape).encode() + each.tobytes() for each in stored.values())).digest()


def _stacked(part: str, tensor: Array, heads: int) -> Sparse:
    if part == "o":
        return Sparse.of(tensor.reshape(len(tensor), heads, -1).transpose(1, 0, 2))
    return Sparse.of(tensor.reshape(heads, -1, tensor.shape[-1]) if part in "qkv" else tensor)
