"""One layer by its definition, as a torch module whose parts take ordinary hooks."""

from collections.abc import Callable, Mapping
from typing import Any, cast

import torch
from torch import Tensor, nn

from tfcompile.format.llama import NORMS
from tfcompile.format.sparse import Sparse, held, sparse
from tfcompile.format.weights import Array
from tfcompile.model.changes import Original, has_hooks
from tfcompile.model.effective import effective
from tfcompile.model.unmade import Entries, Unmade, unmade

ROOM = 2**24  # entries in one intermediate tensor
CACHED = 2**18  # softmax passes over its scores several times, so they should stay in the cache
PARTS = ("q", "k", "v", "o", "w1", "w2", "up", *NORMS)
_OF_HEADS = ("queries", "keys", "values", "pattern", "results")
POINTS = (*_OF_HEADS, "attention", "middle", "neurons", "mlp")


class Block(nn.Module):
    """Its input and output are the residual stream, (sequences, tokens, width). `block["q"]` is a weight.

    Its `POINTS` pass their input on, for hooks to read or replace. `queries`, `keys`, `values`, `pattern` and `results`
    (what each head adds) are (sequences, heads, tokens, ·). Then come `attention` (what all heads add), `middle` (the
    stream after that), `neurons` and `mlp` (what they add). `middle` alone runs always.
    """

    def __init__(
        self, weights: Mapping[str, Array], softmax: bool, layer_norm: bool, total: int = 0, causal: bool = False
    ) -> None:
        """Sparse weights become parameters when first asked for, if the model's `total` of weights allows it."""
        super().__init__()
        self.softmax, self.layer_norm, self.causal = softmax, layer_norm, causal
        if any(isinstance(tensor, Sparse) for tensor in held(weights).values()):
            self._parameters = Unmade(self, sparse(weights), total)  # type: ignore[assignment]
        else:
            for part, array in weights.items():
                self.register_parameter(part, frozen(array))
        self.queries, self.keys, self.values, self.pattern, self.results = (nn.Identity() for _ in _OF_HEADS)
        self.attention, self.middle, self.neurons, self.mlp = (nn.Identity() for _ in range(4))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """`Module.to` and its kin convert the entries alone. Shared memory needs the very parameters."""
        parameters = self._parameters
        sparse_still = bool(unmade(self)) and not (
            (probe := fn(torch.zeros(1, device="cpu"))).is_cpu and probe.is_shared()
        )
        if sparse_still:
            cast(Unmade, parameters).convert(fn)
            self._parameters = {}
        try:
            return super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        finally:
            if sparse_still:
                self._parameters = parameters

    def __contains__(self, part: str) -> bool:
        if part in self._parameters:
            return part in unmade(self) or self._parameters[part] is not None
        # prune leaves an attribute, and parametrize a property
        return part in PARTS and (part in vars(self) or part in self._buffers or hasattr(type(self), part))

    def __getitem__(self, part: str) -> Tensor:
        return effective(self, part)

    def forward(self, h: Tensor) -> Tensor:
        h = self.middle(self._normed(h + self.attention(self._attend(h))) if "q" in self else h)
        return self._normed(h + self.mlp(self._mlp(h))) if "w1" in self else h

    def _normed(self, h: Tensor) -> Tensor:
        return nn.functional.layer_norm(h, h.shape[-1:]) if self.layer_norm else h

    def _attend(self, h: Tensor) -> Tensor:
        (count, length), (heads, rank), readers = h.shape[:2], self["q"].shape[:2], h.shape[1]
        if not (whole := any(is_observed(getattr(self, point)) for point in _OF_HEADS)):
            room = CACHED if self.softmax and h.is_cpu else ROOM
            readers = max(1, min(length, max(room // (count * length), 32), ROOM // (count * length)))
            heads = max(1, room // (count * length * max(readers, rank, self["v"].shape[1])))
        total = torch.zeros_like(h)
        for q, k, v, o in zip(*(self[part].split(heads) for part in "qkvo"), strict=True):
            queries, keys, values = (torch.einsum("btd,hrd->bhtr", h, matrix) for matrix in (q, k, v))
            queries, keys, values = *self._placed(self.queries(queries), self.keys(keys)), self.values(values)
            parts = enumerate(queries.split(readers, dim=2))
            mixed = [self._mixed(part @ keys.mT, values, whole, i * readers) for i, part in parts]
            if is_observed(self.results):
                return self.results(torch.einsum("bhts,hds->bhtd", mixed[0], o)).sum(dim=1)  # type: ignore[no-any-return]
            total = total + torch.einsum("bhts,hds->btd", torch.cat(mixed, dim=2), o)
        return total

    def _placed(self, queries: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
        """The queries and keys as their positions change them."""
        return queries, keys

    def _mixed(self, scores: Tensor, values: Tensor, shown: bool, first: int) -> Tensor:
        """The scores are those of the attending tokens from `first` on."""
        seen: Tensor | int = scores.shape[-1]
        if self.causal and self.softmax:
            later = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).triu(first + 1)
            scores = scores.masked_fill(later, -torch.inf)
        elif self.causal:
            scores = scores.tril(first)
            seen = torch.arange(first + 1, first + 1 + scores.shape[-2], device=scores.device)[:, None]
        if not (self.softmax or shown):  # dividing last is cheaper
            return scores.relu() @ values / seen
        pattern: Tensor = self.pattern(scores.softmax(dim=-1) if self.softmax else scores.relu() / seen)
        return pattern @ values

    def _mlp(self, h: Tensor) -> Tensor:
        w2 = self["w2"]
        rows = [h] if is_observed(self.neurons) else h.flatten(0, 1).split(max(1, ROOM // w2.shape[1]))
        return torch.cat([self.neurons(self._fired(part)) @ w2.T for part in rows]).view(h.shape)

    def _fired(self, h: Tensor) -> Tensor:
        return torch.relu(h @ self["w1"].T)


BLOCK = Original(
    Block, "forward", "__getitem__", "__contains__", "_normed", "_attend", "_placed", "_mixed", "_mlp", "_fired"
)
POINT = Original(nn.Identity, "forward")


def weight_of(block: Block, part: str) -> Tensor | Entries:
    """Without making it dense."""
    return unmade(block).get(part) or block[part]


def frozen(array: Array) -> nn.Parameter:
    return nn.Parameter(torch.tensor(array, device="cpu"), requires_grad=False)


def is_observed(point: Any) -> bool:
    """Whether a hook or a replacement is there to see its value, which must then be computed, and in one piece."""
    return POINT.difference(point) is not None or has_hooks(point)


def block_within(module: nn.Module) -> Block | None:
    """The module itself, or the block that a replacement wraps."""
    return next((part for part in module.modules() if isinstance(part, Block)), None)
