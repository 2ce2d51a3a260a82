"""Verifies, while a model runs, that masks do silence the tokens that the engine skips."""

from collections.abc import Hashable

import torch
from torch import Tensor

from tfcompile.model.block import ROOM
from tfcompile.model.fast.layout import Tokens

_FEW, _MANY = 4, 64  # readers or keys: up to which every pair is scored, at first and on a second look
_ROUNDING = 1.001


def scores(q: Tensor | None, k: Tensor) -> Tensor:
    """(batch, readers, keys), in the order of operands that is fastest for the shapes. A q of None is 1."""
    if q is None:
        return k.mT
    if q.shape[2] == 1:
        return q * k.mT
    return (k @ q.mT).mT if k.shape[1] == 1 else q @ k.mT


class _Peak:
    """The greatest magnitude that each entry of a value has had."""

    def __init__(self, batch: int, like: Tensor) -> None:
        self.value, self.last = like.new_zeros(batch, *like.shape[1:]), like[:0]

    def note(self, value: Tensor) -> None:
        if value is not self.last:
            torch.maximum(self.value, value.detach().abs(), out=self.value)
            self.last = value


class Watch:
    """Keeps how far each masked token's loudest score may be past its mask. It never waits for the device.

    It bounds many scores at once: over the steps of a loop by each coordinate's peak, and between many tokens by
    Cauchy–Schwarz. `coarse` then says whether a `careful` watch would have scored some of those one by one.
    """

    def __init__(self, batch: int, m: int, device: torch.device, careful: bool = False) -> None:
        self.batch, self.m, self.device, self.careful, self.coarse = batch, m, device, careful, False
        self._excess: dict[Tokens, Tensor] = {}
        self._peaks: dict[tuple[Hashable, Tokens, float], tuple[_Peak, _Peak]] = {}

    def note(self, tokens: Tokens, readers: Tensor | None, keys: Tensor, limit: float) -> None:
        """Scores of the readers with these tokens' keys must be within the limit. With None, the keys must be."""
        if readers is None:
            self._keep(tokens, keys.detach().abs().amax(dim=2) - limit)
        elif (pairs := min(readers.shape[1], keys.shape[1])) <= (_MANY if self.careful else _FEW):
            self._score(tokens, readers.detach(), keys.detach(), limit)
        else:
            longest = torch.linalg.vector_norm(readers.detach(), dim=2).amax(dim=1, keepdim=True) * _ROUNDING
            self._keep(tokens, longest * torch.linalg.vector_norm(keys.detach(), dim=2) - limit)
            self.coarse |= pairs <= _MANY

    def note_again(self, owner: Hashable, tokens: Tokens, readers: Tensor | None, keys: Tensor, limit: float) -> None:
        """As `note`, for an owner that calls in each step of a loop, with readers of one shape."""
        if self.careful:
            return self.note(tokens, readers, keys, limit)
        if (peaks := self._peaks.get((owner, tokens, limit))) is None:
            first = keys[:, :0] if readers is None else readers
            peaks = self._peaks[owner, tokens, limit] = _Peak(self.batch, first), _Peak(self.batch, keys)
        if readers is not None:
            peaks[0].note(readers)
            self.coarse = True
        return peaks[1].note(keys)

    def _score(self, tokens: Tokens, readers: Tensor, keys: Tensor, limit: float) -> None:
        for part in readers.split(max(1, ROOM // (self.batch * keys.shape[1])), dim=1):
            self._keep(tokens, scores(part, keys).abs().amax(dim=1) - limit)

    def _keep(self, tokens: Tokens, excess: Tensor) -> None:
        """In place, so that a CUDA graph can replay it."""
        if (known := self._excess.get(tokens)) is None:
            known = self._excess[tokens] = excess.new_zeros(self.batch, excess.shape[1])
        torch.maximum(known, excess, out=known)

    def leaks(self) -> Tensor:
        """(batch, m): the queries whose result may be wrong, because a score got past a mask."""
        for (_, tokens, limit), (readers, keys) in self._peaks.items():
            self.note(tokens, readers.value * _ROUNDING if readers.value.numel() else None, keys.value, limit)
        leaks = torch.zeros(self.batch, self.m, dtype=torch.bool, device=self.device)
        for tokens, excess in self._excess.items():
            loud, context = excess != 0, excess.shape[1] - self.m * tokens.query
            leaks |= loud[:, :context].any(dim=1, keepdim=True)
            if tokens.query:
                leaks |= loud[:, context:]
        return leaks
