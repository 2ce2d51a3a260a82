"""The constants of a compiled Llama, and its config."""

from collections.abc import Mapping
from typing import Any

EPSILON = 1e-6  # of RMSNorm
ROPE_BASE = 10_000.0
OPEN = 32  # a gate at which silu is exactly its argument in float32
SHARPNESS = 2**20  # K, in relu(t) ≈ silu(K·t)/K
SILU_ROUNDINGS = 12  # silu(t) is taken to be within this many roundings of its value, or within 2⁻¹²⁰
NORMS = ("norm1", "norm2")  # of a block: before its heads, and before its MLP

# Keys of config.json that transformers may add when it saves a model, and that do not change the forward pass.
_IDLE = {"transformers_version", "_name_or_path", "initializer_range", "use_cache"}
_ROPE = {"rope_theta": ROPE_BASE, "rope_type": "default"}


def config(vocabulary: int, n: int, layers: int, heads: tuple[int, ...], neurons: int) -> dict[str, Any]:
    """The content of config.json. `heads` is the shape of q: heads, their size, and the width."""
    return {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "dtype": "float32",
        "vocab_size": vocabulary,
        "max_position_embeddings": n,
        "num_hidden_layers": layers,
        "num_attention_heads": heads[0],
        "num_key_value_heads": heads[0],
        "head_dim": heads[1],
        "hidden_size": heads[2],
        "intermediate_size": neurons,
        "hidden_act": "silu",
        "rms_norm_eps": EPSILON,
        "rope_parameters": _ROPE,
        "attention_bias": False,
        "attention_dropout": 0.0,
        "mlp_bias": False,
        "tie_word_embeddings": False,
        "pretraining_tp": 1,
        "bos_token_id": None,
        "eos_token_id": None,
        "pad_token_id": None,
        "use_cache": False,
    }


def difference(found: Mapping[str, Any], wanted: Mapping[str, Any]) -> str | None:
    """The first setting of a config that is not the compiled one."""
    for key in sorted((found.keys() | wanted.keys()) - _IDLE):
        if key not in wanted:
            return f"it sets {key!r:.60}, which a compiled Llama does not"
        if key not in found:
            return f"it lacks {key}"
        if found[key] != wanted[key]:
            return f"{key} is {found[key]!r:.60}, and not {wanted[key]!r}"
    return None
