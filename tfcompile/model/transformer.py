"""A checkpoint as a torch module."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from tfcompile.errors import InputError
from tfcompile.format import checkpoint as files
from tfcompile.format import limits
from tfcompile.format.assumptions import Assumptions
from tfcompile.format.weights import DTYPES, Weights, from_named
from tfcompile.model import dense
from tfcompile.model.certificate import Certificate
from tfcompile.model.fast.engine import Engine
from tfcompile.model.inputs import Batch, prepare
from tfcompile.model.precision import full_precision

if TYPE_CHECKING:
    from tfcompile.model.check import Check


class Transformer(nn.Module):
    """Its state dict has the checkpoint's names. The weights are frozen: call `requires_grad_()` to train them."""

    roles: Tensor
    schedule: Tensor

    def __init__(self, checkpoint: files.Checkpoint) -> None:
        super().__init__()
        weights, self.metadata = checkpoint.weights, checkpoint.metadata

        def frozen(array: Any) -> nn.Parameter:
            return nn.Parameter(torch.tensor(array), requires_grad=False)

        self.embed, self.role_embed, self.readout = map(frozen, (weights.embed, weights.role_embed, weights.readout))
        self.register_buffer("roles", torch.tensor(weights.roles))
        self.register_buffer("schedule", torch.tensor(weights.schedule))
        self.blocks = nn.ModuleList(
            nn.ParameterDict({part: frozen(block[part]) for part in block}) for block in weights.blocks
        )
        self._snapshot: _Snapshot | None = None

    @property
    def assumptions(self) -> Assumptions:
        return self.metadata.assumptions

    @property
    def layers(self) -> int:
        return len(self.schedule)

    @property
    def heads(self) -> int:
        """The most in one layer."""
        return self.weights().heads

    @property
    def neurons(self) -> int:
        """The most in one layer."""
        return self.weights().neurons

    @property
    def width(self) -> int:
        return len(self.embed)

    @property
    def certificates(self) -> dict[str, Certificate]:
        """By output. Empty unless the weights are exactly those that were certified."""
        evidence = self.metadata.certificate
        try:
            if evidence is None or self._current().fingerprint != self.metadata.fingerprint:
                return {}
        except InputError:
            return {}
        return {claim.output: Certificate(claim, evidence) for claim in evidence.claims}

    @property
    def certificate(self) -> Certificate | None:
        return self.certificates.get(self.metadata.outputs[0].name)

    def forward(self, X: Any, y: Any, X_query: Any, engine: str = "auto") -> Tensor:
        """Predictions (..., m), from X (..., n, d), y (..., n) or (..., n, k), and X_query (..., m, d)."""
        return self.run(X, y, X_query, engine)[self.metadata.outputs[0].name]

    def run(self, X: Any, y: Any, X_query: Any, engine: str = "auto") -> dict[str, Tensor]:
        """Every named output. `engine` is "fast" or "dense";

        "auto" is fast unless the weights are being trained, or were."""
        if engine not in ("auto", "fast", "dense"):
            raise InputError(f"engine must be 'auto', 'fast' or 'dense', not {engine!r}")
        batch = self._batch(X, y, X_query, self.embed.device)
        inputs = [part.to(self.embed.dtype) for part in (batch.x, batch.y, batch.queries)]
        training = torch.is_grad_enabled() and any(weight.requires_grad for weight in self.parameters())
        if engine == "fast" and self.metadata.layer_norm:
            raise InputError("the fast engine does not run LayerNorm")
        unstructured = training or self.metadata.training is not None or self.metadata.circuit is None
        with full_precision(self.embed.device):
            if batch.queries.numel() == 0:
                values = self.embed.new_zeros(*batch.queries.shape[:2], len(self.readout))
            elif engine == "dense" or (engine == "auto" and unstructured):
                blocks: Any = self.blocks
                values = dense.forward(
                    self.state_dict(keep_vars=True), blocks, *inputs, layer_norm=self.metadata.layer_norm
                )
            else:
                values = self.fast_engine()(*inputs)
        values = values.reshape(*batch.shape, *values.shape[1:]) + 0.0  # no -0
        parts = zip(
            self.metadata.outputs, values.split([out.width for out in self.metadata.outputs], dim=-1), strict=True
        )
        return {output.name: part[..., 0] if output.scalar else part for output, part in parts}

    def check(self, X: Any, y: Any, X_query: Any) -> Check:
        """Which assumptions hold, for each query; true when all do."""
        from tfcompile.model.check import check

        return check(self.metadata, self._batch(X, y, X_query, None), lambda: self.run(X, y, X_query))

    def weights(self) -> Weights:
        """The tensors as they are now, in NumPy."""
        return self._current().weights

    def fast_engine(self) -> Engine:
        """Planned for the tensors as they are now."""
        return self._current().engine()

    def checkpoint(self) -> files.Checkpoint:
        return files.Checkpoint(
            self.weights(), self.metadata if self.certificates else replace(self.metadata, certificate=None)
        )

    def untie(self) -> Transformer:
        """A copy in which each layer has weights of its own. It keeps its certificate."""
        checkpoint, order = self.checkpoint(), self.schedule.tolist()
        weights, metadata = checkpoint.weights, checkpoint.metadata
        if sum(tensor.size for index in order for tensor in weights.blocks[index].values()) > limits.WEIGHTS:
            raise InputError(
                f"its {len(order):,} layers would have more than {limits.WEIGHTS:,} weights, which is the limit"
            )
        places: dict[tuple[int, int], int] = {}  # empty layers still share a block, which has no tensors to name it
        schedule = [
            places.setdefault((i, layer * bool(weights.blocks[i])), len(places)) for layer, i in enumerate(order)
        ]
        weights = replace(
            weights, blocks=tuple(weights.blocks[i] for i, _ in places), schedule=np.array(schedule, np.int64)
        )
        heads = tuple(metadata.heads[i] for i, _ in places) if metadata.heads else ()
        metadata = replace(metadata, heads=heads, fingerprint=weights.fingerprint())
        return Transformer(files.Checkpoint(weights, metadata)).to(self.embed.device)

    def save(self, path: str | os.PathLike[str]) -> None:
        files.write(self.checkpoint(), path)

    def extra_repr(self) -> str:
        return f"{self.metadata.program}: {self.layers} layers of width {self.width}"

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_snapshot": None}

    def _batch(self, X: Any, y: Any, X_query: Any, device: torch.device | None) -> Batch:
        if X_query is None:
            raise InputError("X_query must have the shape (..., m, d), not be None")
        return prepare(X, y, X_query, self.assumptions, self.metadata.standardize, device)

    def _current(self) -> _Snapshot:
        with _plain_tensors():
            tensors = self.state_dict()
        if self._snapshot is None or not self._snapshot.matches(tensors):
            self._snapshot = _Snapshot(tensors)
        return self._snapshot


class _Snapshot:
    """What was derived from the weights. It compares contents: an edit through `.data` leaves no other trace."""

    def __init__(self, tensors: dict[str, Tensor]) -> None:
        if (dtype := str(tensors["embed"].dtype).removeprefix("torch.")) not in DTYPES:
            raise InputError(
                f"the weights are {dtype}; only engine='dense' runs other types than {' and '.join(DTYPES)}"
            )
        with _plain_tensors():
            self.tensors = {name: tensor.clone() for name, tensor in tensors.items()}
            self.weights = from_named({name: tensor.cpu().numpy() for name, tensor in self.tensors.items()})
        self.fingerprint = self.weights.fingerprint()
        self._engine: Engine | None = None

    def matches(self, tensors: dict[str, Tensor]) -> bool:
        return self.tensors.keys() == tensors.keys() and all(
            (old.dtype, old.device) == (new.dtype, new.device) and torch.equal(old, new)
            for old, new in zip(self.tensors.values(), tensors.values(), strict=True)
        )

    def engine(self) -> Engine:
        if self._engine is None:
            with _plain_tensors():
                self._engine = Engine(self.weights, self.tensors["embed"].device)
        return self._engine


@contextlib.contextmanager
def _plain_tensors() -> Iterator[None]:
    """What is kept between calls must not belong to the caller's inference mode or torch.func transform."""
    with torch.inference_mode(False), torch._C._DisableFuncTorch():
        yield


def load(path: str | os.PathLike[str]) -> Transformer:
    """Opens a checkpoint, and believes its certificate as long as the tensors are unedited. `audit` verifies it."""
    return Transformer(files.read(path))
