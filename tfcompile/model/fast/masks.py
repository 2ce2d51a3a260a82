"""Verifies, while a model runs, that masks do silence the tokens that the engine skips."""

import torch
from torch import Tensor

from tfcompile.model.block import ROOM
from tfcompile.model.fast.layout import Tokens

_FEW, _MANY = 4, 64  # readers or keys: up to which every pair is scored, at first and on a second look
_WAITING = 32  # steps whose readers are scored in one product
_ROUNDING = 1.001


def scores(q: Tensor | None, k: Tensor) -> Tensor:
    """(batch, readers, keys), in the order of operands that is fastest for the shapes. A q of None is 1."""
    if q is None:
        return k.mT
    if q.shape[2] == 1:
        return q * k.mT
    return (k @ q.mT).mT if k.shape[1] == 1 else q @ k.mT


class Watch:
    """Keeps how far each masked token's loudest score is past its mask. It never waits for the device.

    Between many readers and many keys it takes the Cauchy–Schwarz bound, which is linear in n. `coarse` then says
    whether a `careful` watch would have scored some of those pairs.
    """

    def __init__(self, batch: int, m: int, device: torch.device, careful: bool = False) -> None:
        self.batch, self.m, self.device, self.few, self.coarse = batch, m, device, _MANY if careful else _FEW, False
        self._excess: dict[Tokens, Tensor] = {}
        self._waiting: dict[tuple[Tokens, int, float], tuple[Tensor, list[Tensor]]] = {}

    def note(self, tokens: Tokens, readers: Tensor | None, keys: Tensor, limit: float) -> None:
        """Scores of the readers with these tokens' keys must be within the limit. With None, the keys must be."""
        if readers is None:
            self._keep(tokens, keys.detach().abs().amax(dim=2) - limit)
        elif readers.shape[1] <= _FEW:
            place = tokens, id(keys), limit
            if (waiting := self._waiting.get(place)) is None:
                waiting = self._waiting[place] = keys, []
            waiting[1].append(readers)
            if max(len(waiting[1]), len(self._waiting)) >= _WAITING:
                self.settle()
        elif (pairs := min(readers.shape[1], keys.shape[1])) <= self.few:
            self._score(tokens, readers.detach(), keys.detach(), limit)
        else:
            longest = torch.linalg.vector_norm(readers.detach(), dim=2).amax(dim=1, keepdim=True) * _ROUNDING
            self._keep(tokens, longest * torch.linalg.vector_norm(keys.detach(), dim=2) - limit)
            self.coarse |= pairs <= _MANY

    def settle(self) -> None:
        """Scores the readers that wait."""
        for (tokens, _, limit), (keys, readers) in self._waiting.items():
            batch = max(reader.shape[0] for reader in readers)
            together = torch.cat([r if r.shape[0] == batch else r.expand(batch, -1, -1) for r in readers], dim=1)
            self._score(tokens, together.detach(), keys.detach(), limit)
        self._waiting.clear()

    def _score(self, tokens: Tokens, readers: Tensor, keys: Tensor, limit: float) -> None:
        for part in readers.split(max(1, ROOM // 16 // (self.batch * keys.shape[1])), dim=1):
            self._keep(tokens, scores(part, keys).abs().amax(dim=1) - limit)

    def _keep(self, tokens: Tokens, excess: Tensor) -> None:
        """In place, so that a CUDA graph can replay it."""
        if (known := self._excess.get(tokens)) is None:
            known = self._excess[tokens] = excess.new_zeros(self.batch, excess.shape[1])
        torch.maximum(known, excess, out=known)

    def leaks(self) -> Tensor:
        """(batch, m): the queries whose result may be wrong, because a score got past a mask."""
        self.settle()
        leaks = torch.zeros(self.batch, self.m, dtype=torch.bool, device=self.device)
        for tokens, excess in self._excess.items():
            loud, context = excess != 0, excess.shape[1] - self.m * tokens.query
            leaks |= loud[:, :context].any(dim=1, keepdim=True)
            if tokens.query:
                leaks |= loud[:, context:]
        return leaks
