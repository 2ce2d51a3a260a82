"""Verifies, while a model runs, that masks do silence the tokens that the engine skips."""

from typing import Any

import torch
from torch import Tensor

from tfcompile.model.block import ROOM
from tfcompile.model.fast.layout import scores

_MANY = 64  # readers and keys, beyond which not every pair is scored
_ROUNDING = 1.001


class Watch:
    """Keeps the loudest score of each masked token. It updates in place, and never waits for the device."""

    def __init__(self, batch: int, m: int, device: torch.device) -> None:
        self.batch, self.m, self.device = batch, m, device
        self._peaks: dict[Any, tuple[Tensor, float, bool]] = {}

    def note(self, owner: Any, readers: Tensor | None, keys: Tensor, limit: float, query: bool) -> None:
        """Scores of `readers` with `keys` must be within the limit. With `query`, the last m keys are the queries'."""
        if owner not in self._peaks:
            self._peaks[owner] = keys.new_zeros(self.batch, 1, keys.shape[1]), limit, query
        peak, few = self._peaks[owner][0], readers is None or readers.shape[1] == 1
        if readers is not None and min(readers.shape[1], keys.shape[1]) > _MANY:
            # Cauchy–Schwarz is linear in n. Where it is too coarse, the queries run again in full.
            longest = readers.detach().norm(dim=2, keepdim=True).amax(dim=1, keepdim=True)
            torch.maximum(peak, longest * keys.detach().norm(dim=2)[:, None] * _ROUNDING, out=peak)
            return
        for part in [readers] if readers is None or few else readers.split(max(1, ROOM // peak.numel()), dim=1):
            loud = scores(part, keys).detach().abs()
            torch.maximum(peak, loud if few else loud.amax(dim=1, keepdim=True), out=peak)

    def leaks(self) -> Tensor:
        """(batch, m): the queries whose result is wrong, because a score got past a mask."""
        leaks = torch.zeros(self.batch, self.m, dtype=torch.bool, device=self.device)
        for peak, limit, query in self._peaks.values():
            loud = ~(peak[:, 0] <= limit)
            context = loud.shape[1] - self.m * query
            leaks |= loud[:, :context].any(dim=1, keepdim=True)
            if query:
                leaks |= loud[:, context:]
        return leaks
