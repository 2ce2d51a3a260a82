"""Softmax models in TransformerLens, as native bridges.

A bridge takes a float input as the tokens' embeddings, and adds its position embedding, which holds the roles here.
"""

import functools
import io
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tfcompile.errors import InputError
from tfcompile.format import limits
from tfcompile.format.weights import Array
from tfcompile.interop import notes
from tfcompile.interop.extras import require
from tfcompile.model.dense import sequences, tokens
from tfcompile.model.precision import full_precision
from tfcompile.model.transformer import Transformer, require_model
from tfcompile.model.unmade import plain_tensors

_SCALE = 2.0  # a bridge divides its scores, and refuses to divide by 1; q makes up for this power of two exactly


@dataclass(frozen=True)
class Lens:
    """`bridge(inputs)[:, -1]` holds the outputs, the prediction first. Its weights are frozen, like the model's."""

    bridge: Any
    model: Transformer

    @property
    def channels(self) -> dict[str, list[int]]:
        return self.model.channels

    def inputs(self, X: Any, y: Any, X_query: Any) -> Tensor:
        """(sequences, n + 1, width), with a sequence for each query of each data set; standardized if need be."""
        batch, embed = self.model.batch(X, y, X_query), self.model.dense_engine().embed
        chosen = torch.arange(len(batch.x) * batch.queries.shape[1], device=embed.device)
        with full_precision(embed.device):
            return tokens(*sequences(batch.x, batch.y, batch.queries, chosen)).to(embed) @ embed.T


def to_transformer_lens(model: Transformer) -> Lens:
    config, state = _converted(model)
    bridges = require("transformer_lens.model_bridge", "a TransformerLens bridge")
    with torch.random.fork_rng(devices=[]), torch.device("cpu"), plain_tensors():  # it draws weights first
        bridge = bridges.TransformerBridge.boot_native(config, dtype=config["dtype"], device=model.device)
        bridge.load_state_dict(state)
    return Lens(bridge.requires_grad_(False), model)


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
    torch.save(content, file := io.BytesIO())
    return file.getvalue()


def _converted(model: Transformer) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Every layer of a bridge has one size, so smaller ones are padded with zeros."""
    require_model("a bridge", model)
    if not model.metadata.target.softmax or model.metadata.layer_norm:
        raise InputError(
            f"TransformerLens runs only softmax attention, and this model has {model.metadata.attention}",
            "compile it with attention='softmax', or --attention softmax",
        )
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
