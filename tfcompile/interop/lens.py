"""Softmax encoders and Llamas in TransformerLens. An encoder becomes a native bridge, whose positions hold the roles.

TransformerLens patches and decomposes by token ids. So each distinct token of the data gets a row in the embedding.
"""

import functools
import io
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tfcompile.errors import InputError
from tfcompile.format import limits, llama_folder
from tfcompile.format.weights import Array
from tfcompile.interop import notes
from tfcompile.interop.extras import require
from tfcompile.model.dense import sequences, tokens
from tfcompile.model.pairs import warn_of_pairs
from tfcompile.model.precision import full_precision
from tfcompile.model.transformer import Transformer, require_model
from tfcompile.model.unmade import plain_tensors

_SOURCES = "transformer_lens.model_bridge.sources"
_SCALE = 2.0  # a bridge divides its scores, and refuses to divide by 1; q makes up for this power of two exactly


@dataclass(frozen=True)
class Lens:
    """`bridge(inputs)[:, -1]` starts with the outputs, the prediction first. Its weights are frozen."""

    bridge: Any
    model: Transformer
    _ids: dict[bytes, int] = field(default_factory=dict, repr=False, compare=False)

    @property
    def channels(self) -> dict[str, list[int]]:
        return self.model.channels

    def inputs(self, X: Any, y: Any, X_query: Any) -> Tensor:
        """Token ids (sequences, tokens) of this bridge, with a sequence for each query of each data set."""
        embedded, table = self.embeddings(X, y, X_query).detach(), self.bridge.embed.original_component
        rows, ids, new = embedded.flatten(0, 1), list[int](), list[int]()
        for place, row in enumerate(map(np.ndarray.tobytes, rows.cpu().numpy())):
            if row not in self._ids:
                self._ids[row] = len(table.weight) + len(new)
                new.append(place)
            ids.append(self._ids[row])
        if new:
            with plain_tensors():
                grown = torch.cat([table.weight.detach(), rows[new].to(table.weight)])
                table.weight, table.num_embeddings = torch.nn.Parameter(grown, table.weight.requires_grad), len(grown)
        return torch.tensor(ids, dtype=torch.int64, device=table.weight.device).view(embedded.shape[:2])

    def embeddings(self, X: Any, y: Any, X_query: Any) -> Tensor:
        """The same tokens as vectors (sequences, tokens, width), which the bridge takes too. They carry gradients."""
        batch, engine = self.model.batch(X, y, X_query), self.model.dense_engine()
        chosen = torch.arange(len(batch.x) * batch.queries.shape[1], device=engine.embed.device)
        x, labels, queries = sequences(*batch.typed(engine.dtype), chosen)
        if self.model.causal:
            return engine.embedded(x, labels, queries)
        with full_precision(engine.embed.device):
            return tokens(x, labels, queries) @ engine.embed.T


def to_transformer_lens(model: Transformer) -> Lens:
    """The bridge is in evaluation mode."""
    config, state = _converted(model)
    warn_of_pairs(model.metadata, 3)
    bridges = require("transformer_lens.model_bridge", "a TransformerLens bridge")
    with torch.random.fork_rng(devices=[]), torch.device("cpu"), plain_tensors():  # it draws weights first
        if model.metadata.target.llama:
            bridge = _llama(config, state, model.device)
        else:
            bridge = bridges.TransformerBridge.boot_native(config, dtype=config["dtype"], device=model.device)
            bridge.load_state_dict(state)
    return Lens(bridge.requires_grad_(False).eval(), model)


def _llama(config: dict[str, Any], state: dict[str, Tensor], device: torch.device) -> Any:
    """The library's own model, in TransformerLens's own adapter for it."""
    library, sources = (require(name, "a TransformerLens bridge") for name in ("transformers", _SOURCES))
    llama = library.LlamaForCausalLM(library.LlamaConfig(**config, attn_implementation="eager")).float()
    llama.load_state_dict(state)
    return sources.build_bridge_from_module(llama.to(device), "LlamaForCausalLM", hf_config=llama.config)


def to_bytes(model: Transformer) -> bytes:
    """Tied layers share their tensors in the file."""
    config, state = _converted(model)
    content = {
        "config": config,
        "state_dict": state,
        "channel_names": list(model.metadata.channels),
        "channels": model.channels,
        "outputs": {output.name: output.width for output in model.metadata.outputs},
        "standardize": model.metadata.standardize,
        "notes": notes.of(model, "transformer-lens"),
    }
    torch.save(content | notes.carried(model), file := io.BytesIO())
    return file.getvalue()


def _converted(model: Transformer) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Every layer of a bridge has one size, so smaller ones are padded with zeros."""
    require_model("a bridge", model)
    if not model.metadata.target.softmax or model.metadata.layer_norm:
        raise InputError(
            f"TransformerLens runs only softmax attention, and this model has {model.metadata.attention}",
            "compile it with the target llama"
            + ", or with attention='softmax' or --attention softmax" * (not model.causal),
        )
    if model.metadata.target.llama:
        arrays = llama_folder.tensors(weights := model.weights())
        shared = {id(array): torch.tensor(array, device="cpu") for array in arrays.values()}
        return llama_folder.config(weights), {name: shared[id(array)] for name, array in arrays.items()}
    weights, width = model.weights(), model.width
    heads, neurons = max(weights.heads, 1), max(weights.neurons, 1)
    rank = max((block[part].shape[1] for block in weights.blocks for part in "qv" if part in block), default=1)
    if model.layers * width * (4 * heads * rank + 2 * neurons) > limits.WEIGHTS:
        cause = f"its {model.layers:,} layers would have more than {limits.WEIGHTS:,} weights, which is the limit"
        raise InputError(cause, "raise eps, or optimize")

    def padded(array: Array | None, *shape: int) -> Tensor:
        whole = np.zeros(shape, weights.embed.dtype)
        if array is not None:
            whole[tuple(map(slice, array.shape))] = array
        return torch.from_numpy(whole)

    @functools.cache
    def layer(index: int) -> dict[str, Tensor]:
        block = weights.blocks[index]
        matrices = {f"attn.{part}": padded(block.get(part), heads, rank, width).flatten(0, 1) for part in "qkv"}
        matrices["attn.q"] *= _SCALE
        matrices["attn.o"] = padded(block.get("o"), heads, width, rank).transpose(0, 1).flatten(1)
        matrices["mlp.in"] = padded(block.get("w1"), neurons, width)
        matrices["mlp.out"] = padded(block.get("w2"), width, neurons)
        biases = {f"{name}.bias": padded(None, len(matrix)) for name, matrix in matrices.items()}
        return {f"{name}.weight": matrix for name, matrix in matrices.items()} | biases

    state = {
        "embed.weight": torch.tensor(weights.embed.T, device="cpu"),
        "pos_embed.weight": torch.tensor(weights.role_embed[weights.roles], device="cpu"),
        "unembed.weight": torch.tensor(weights.readout, device="cpu"),
        "unembed.bias": padded(None, len(weights.readout)),
    }
    for place, index in enumerate(weights.schedule.tolist()):
        state |= {f"blocks.{place}.{name}": tensor for name, tensor in layer(index).items()}
    config = {
        "n_layers": model.layers,
        "d_model": width,
        "n_heads": heads,
        "d_head": rank,
        "d_mlp": neurons,
        "n_ctx": len(weights.roles),
        "d_vocab": weights.embed.shape[1],
        "d_vocab_out": len(weights.readout),
        "act_fn": "relu",
        "normalization_type": None,
        "attention_dir": "bidirectional",
        "attn_scale": _SCALE,
        "init_weights": False,
        "dtype": state["embed.weight"].dtype,
    }
    return config, state
