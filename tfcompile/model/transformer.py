"""A checkpoint as a torch module."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from tfcompile.errors import InputError
from tfcompile.format import checkpoint as files
from tfcompile.format.assumptions import Assumptions
from tfcompile.format.weights import Weights
from tfcompile.model import edits, state_dicts
from tfcompile.model.block import Block, is_hooked
from tfcompile.model.certificate import Certificate
from tfcompile.model.dense import DenseEngine
from tfcompile.model.fast.engine import Engine
from tfcompile.model.inputs import Batch, prepare
from tfcompile.model.precision import full_precision
from tfcompile.model.snapshot import Snapshot, plain_tensors

if TYPE_CHECKING:
    from tfcompile.model.check import Check
    from tfcompile.model.probes import Activations
    from tfcompile.model.values import Values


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
        softmax = self.metadata.attention == "softmax"
        self.blocks = nn.ModuleList(Block(block, softmax, self.metadata.layer_norm) for block in weights.blocks)
        self._snapshot: Snapshot | None = None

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
        """By output. Empty once the weights, the claims or the assumptions have been edited."""
        evidence = self.metadata.certificate
        try:
            if (
                evidence is None
                or self.metadata.fingerprint_with(self._current().fingerprint) != self.metadata.fingerprint
            ):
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
        """Every named output."""
        batch, chosen = self.batch(X, y, X_query), self.engine(engine)
        with full_precision(self.embed.device):
            if batch.queries.numel() == 0:
                values = self.embed.new_zeros(*batch.queries.shape[:2], len(self.readout))
            else:
                values = chosen(*(part.to(self.embed.dtype) for part in (batch.x, batch.y, batch.queries)))
        values = values.reshape(*batch.shape, *values.shape[1:]) + 0.0  # no -0
        parts = zip(
            self.metadata.outputs, values.split([out.width for out in self.metadata.outputs], dim=-1), strict=True
        )
        return {output.name: part[..., 0] if output.scalar else part for output, part in parts}

    def check(self, X: Any, y: Any, X_query: Any) -> Check:
        """Which assumptions hold, for each query; true when all do."""
        from tfcompile.model.check import check

        return check(self.metadata, self.batch(X, y, X_query), lambda: self.run(X, y, X_query))

    def weights(self) -> Weights:
        """The tensors as they are now, in NumPy."""
        return self._current().weights

    def engine(self, kind: str = "auto") -> Engine | DenseEngine:
        """For the tensors as they are now. "auto" is "fast" where that applies, and else "dense"."""
        if kind not in ("auto", "fast", "dense"):
            raise InputError(f"engine must be 'auto', 'fast' or 'dense', not {kind!r}")
        if kind == "dense":
            return self.dense_engine()
        metadata = self.metadata
        unsupported = "LayerNorm" * metadata.layer_norm or "softmax" * (metadata.attention == "softmax")
        if unsupported := unsupported or "hooks" * is_hooked(self.blocks):
            if kind == "fast":
                raise InputError(f"the fast engine does not run {unsupported}")
            return self.dense_engine()
        training = torch.is_grad_enabled() and any(weight.requires_grad for weight in self.parameters())
        unstructured = training or metadata.training is not None or metadata.circuit is None
        return self.dense_engine() if kind == "auto" and unstructured else self._current().engine()

    def dense_engine(self) -> DenseEngine:
        return DenseEngine(self.embed, self.role_embed[self.roles], self.blocks, self.schedule.tolist(), self.readout)

    def checkpoint(self) -> files.Checkpoint:
        return files.Checkpoint(
            self.weights(), self.metadata if self.certificates else replace(self.metadata, certificate=None)
        )

    def untie(self) -> Transformer:
        """A copy in which each layer has weights of its own. It keeps its certificate."""
        return Transformer(edits.untied(self.checkpoint())).to(self.embed.device)

    @property
    def channels(self) -> dict[str, list[int]]:
        """The channels of each value that the model stores, by name."""
        return {name: self._values.channels(name) for name in self._values.views}

    @property
    def head_groups(self) -> dict[str, list[tuple[int, int]]]:
        """The (layer, head) pairs that write each value."""
        return self._values.head_groups(self.weights())

    def steps(self, name: str) -> list[range]:
        """The layers of each step of the loop that carries this value."""
        return self._values.steps(name)

    def activations(
        self,
        X: Any,
        y: Any,
        X_query: Any,
        names: str | Iterable[str] | None = None,
        layers: float | Iterable[float] | None = None,
    ) -> Activations:
        """Values by name and layer, with gradients. `names` and `layers` limit what is kept."""
        from tfcompile.model.probes import activations

        return activations(self.dense_engine(), self._values, self.batch(X, y, X_query), names, layers)

    def patterns(self, X: Any, y: Any, X_query: Any, layer: int) -> Tensor:
        """The attention weights of one layer, (..., m, heads, attending token, attended token)."""
        from tfcompile.model.probes import patterns

        return patterns(self.dense_engine(), self.batch(X, y, X_query), layer)

    def ablate(self, name: str, layers: int | Iterable[int] | None = None, part: str = "both") -> Transformer:
        """An uncertified copy in which these layers, or all, do not write this value: by "heads", "mlp" or "both"."""
        writing = self._values.writing(name, layers, part)
        edited = edits.silenced(self.checkpoint(), self._values.own_channels(name), writing, name)
        return Transformer(edited).to(self.embed.device)

    def save(self, path: str | os.PathLike[str]) -> None:
        files.write(self.checkpoint(), path)

    def extra_repr(self) -> str:
        return f"{self.metadata.program}: {self.layers} layers of width {self.width}"

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in self.__dict__.items() if key != "_values"} | {"_snapshot": None}

    def _repr_html_(self) -> str:
        from tfcompile.model.display import model_html

        return model_html(self)

    def batch(self, X: Any, y: Any, X_query: Any) -> Batch:
        """The inputs, checked, standardized if the model asks for it, and on its device."""
        if X_query is None:
            raise InputError("X_query must have the shape (..., m, d), not be None")
        return prepare(X, y, X_query, self.assumptions, self.metadata.standardize, self.embed.device)

    @cached_property
    def _values(self) -> Values:
        from tfcompile.model.values import Values

        return Values(self.metadata, self.layers)

    def _current(self) -> Snapshot:
        with plain_tensors():
            named = [(name, getattr(self, name)) for name in ("embed", "role_embed", "readout", "roles", "schedule")]
            for index, block in enumerate(self.blocks):  # quicker than the state dict, which visits every hook point
                named += [(f"blocks.{index}.{part}", weight) for part, weight in block.named_parameters(recurse=False)]
            tensors = {name: tensor.detach() for name, tensor in named}
        if self._snapshot is None or not self._snapshot.matches(tensors):
            self._snapshot = Snapshot(tensors)
        return self._snapshot


def load(path: str | os.PathLike[str]) -> Transformer:
    """Opens a checkpoint or a `torch` export. It believes the certificate while the tensors are unedited."""
    return Transformer(state_dicts.read(path) if files.is_archive(path) else files.read(path))
