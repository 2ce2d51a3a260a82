"""The forward pass by its definition: every query is a sequence of its own, and every token attends to every token."""

from collections.abc import Iterator, Mapping, Sequence

import torch
from torch import Tensor

from tfcompile.progress import progress

ROOM = 2**24  # entries in one intermediate tensor


def sequences(x: Tensor, y: Tensor, queries: Tensor, chosen: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """One data set with one query, for each chosen place in the flattened (batch, m) queries."""
    owner = chosen // queries.shape[1]
    return x[owner], y[owner], queries.flatten(0, 1)[chosen, None]


def tokens(x: Tensor, y: Tensor, queries: Tensor) -> Tensor:
    labels = torch.nn.functional.pad(y, (0, 0, 0, queries.shape[1]))
    return torch.cat([torch.cat([x, queries], dim=1), labels], dim=2)


def attend(h: Tensor, block: Mapping[str, Tensor]) -> Tensor:
    count, length = h.shape[:2]
    readers = max(1, min(length, ROOM // (count * length)))
    heads = max(1, ROOM // (count * length * max(readers, block["q"].shape[1], block["v"].shape[1])))
    total = torch.zeros_like(h)
    for q, k, v, o in zip(*(block[part].split(heads) for part in "qkvo"), strict=True):
        queries, keys, values = (torch.einsum("btd,hrd->bhtr", h, matrix) for matrix in (q, k, v))
        mixed = [torch.relu(part @ keys.mT) @ values / length for part in queries.split(readers, dim=2)]
        total = total + torch.einsum("bhts,hds->btd", torch.cat(mixed, dim=2), o)
    return total


def mlp(h: Tensor, block: Mapping[str, Tensor]) -> Tensor:
    rows = h.flatten(0, 1).split(max(1, ROOM // len(block["w1"])))
    return torch.cat([torch.relu(part @ block["w1"].T) @ block["w2"].T for part in rows]).view_as(h)


def stream(
    tensors: Mapping[str, Tensor],
    blocks: Sequence[Mapping[str, Tensor]],
    x: Tensor,
    y: Tensor,
    query: Tensor,
    *,
    layer_norm: bool = False,
) -> Iterator[Tensor]:
    """The residual stream (batch, tokens, width) of one query a data set: at first, and after each half of a layer."""
    yield (h := tokens(x, y, query) @ tensors["embed"].T + tensors["role_embed"][tensors["roles"]])
    for block in map(blocks.__getitem__, tensors["schedule"].tolist()):
        for part, half in (("q", attend), ("w1", mlp)):
            if part in block:
                h = h + half(h, block)
                h = torch.nn.functional.layer_norm(h, h.shape[-1:]) if layer_norm else h
            yield h


def forward(
    tensors: Mapping[str, Tensor],
    blocks: Sequence[Mapping[str, Tensor]],
    x: Tensor,
    y: Tensor,
    queries: Tensor,
    *,
    layer_norm: bool = False,
) -> Tensor:
    """The readout, (batch, m, outputs)."""
    length, results = len(tensors["roles"]), []
    size = max(1, ROOM // (length * max(length, len(tensors["embed"]))))
    chunks = torch.arange(len(x) * queries.shape[1], device=x.device).split(size)
    with progress("running", len(chunks) * len(tensors["schedule"])) as advance:
        for chosen in chunks:
            for half, h in enumerate(stream(tensors, blocks, *sequences(x, y, queries, chosen), layer_norm=layer_norm)):
                advance(half % 2)
                last = h[:, -1]
            results.append(last @ tensors["readout"].T)
    return torch.cat(results).view(*queries.shape[:2], -1)
