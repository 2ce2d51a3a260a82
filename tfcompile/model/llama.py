"""A Llama's layer as transformers computes it."""

import torch
from torch import Tensor

from tfcompile.format.llama import EPSILON, ROPE_BASE
from tfcompile.model.block import BLOCK, Block
from tfcompile.model.changes import Original


def rms_norm(h: Tensor, weight: Tensor) -> Tensor:
    return weight * (h * torch.rsqrt(h.pow(2).mean(dim=-1, keepdim=True) + EPSILON))


class LlamaBlock(Block):
    """It also has the weights `up`, `norm1` and `norm2`, and `w1` is its gate. Hooks see q and k before they turn."""

    def forward(self, h: Tensor) -> Tensor:
        return self.feed(self.middle(h + self.attention(self._attend(rms_norm(h, self["norm1"])))))

    def feed(self, h: Tensor) -> Tensor:
        """The second half of the layer."""
        return h + self.mlp(self._mlp(rms_norm(h, self["norm2"])))  # type: ignore[no-any-return]

    def _placed(self, queries: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
        """Rotary positions: coordinates i and i + size/2 turn together, by an angle that grows with the position."""
        length, size = keys.shape[-2:]
        places, pairs = (torch.arange(count, device=keys.device, dtype=keys.dtype) for count in (length, size // 2))
        angles = places[:, None] * ROPE_BASE ** (-2 * pairs / size)
        cos, sin = angles.cos(), angles.sin()
        halves = (side.chunk(2, dim=-1) for side in (queries, keys))
        queries, keys = (torch.cat([a * cos - b * sin, b * cos + a * sin], dim=-1) for a, b in halves)
        return queries * size**-0.5, keys

    def _fired(self, h: Tensor) -> Tensor:
        return torch.nn.functional.silu(h @ self["w1"].T) * (h @ self["up"].T)


LLAMA_BLOCK = Original(LlamaBlock, *BLOCK.methods, "feed")
