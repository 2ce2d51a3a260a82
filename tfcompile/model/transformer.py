"""A checkpoint as a torch module."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from tfcompile.errors import InputError
from tfcompile.format import checkpoint as files
from tfcompile.format import limits, llama_folder
from tfcompile.format.arguments import shown
from tfcompile.format.assumptions import Assumptions
from tfcompile.format.weights import Array, Weights
from tfcompile.model import bound, edits, prefixes, state_dicts, structure
from tfcompile.model.block import PARTS, block_within, frozen, weight_of
from tfcompile.model.certificate import Certificate
from tfcompile.model.changes import Original, has_hooks, is_followed
from tfcompile.model.dense import DenseEngine, blocks_of
from tfcompile.model.effective import effective
from tfcompile.model.engines import AnyEngine
from tfcompile.model.flow import TooLarge
from tfcompile.model.inputs import Batch, prepare
from tfcompile.model.precision import full_precision, supported
from tfcompile.model.snapshot import Held, Snapshot
from tfcompile.model.unmade import plain_tensors, unmade

if TYPE_CHECKING:
    import networkx as nx

    from tfcompile.model.check import Check
    from tfcompile.model.probes import Activations
    from tfcompile.model.values import Values


class _Kept:
    """What is derived from a model between calls. A copy starts empty."""

    snapshot: Snapshot | None = None
    values: tuple[files.Metadata, Values] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Kept, ()


class Transformer(nn.Module):
    """Its state dict has the checkpoint's names. The weights are frozen: call `requires_grad_()` to train them."""

    roles: Tensor
    schedule: Tensor

    def __init__(self, checkpoint: files.Checkpoint) -> None:
        super().__init__()
        if not isinstance(checkpoint, files.Checkpoint):
            raise InputError(
                f"a model is built from a checkpoint, not {shown(checkpoint)}", "use tfc.compile or tfc.load"
            )
        weights, self.metadata = checkpoint.weights, checkpoint.metadata
        with plain_tensors():
            self.embed, self.role_embed = frozen(weights.embed), frozen(weights.role_embed)
            self.readout = frozen(weights.readout)
            self.register_buffer("roles", torch.tensor(weights.roles, device="cpu"))
            self.register_buffer("schedule", torch.tensor(weights.schedule, device="cpu"))
            self.blocks = blocks_of(weights, self.metadata.target, self.metadata.layer_norm)
            self.final_norm = None if weights.final_norm is None else frozen(weights.final_norm)
        self._built_with, self._built_blocks, self._kept = self.metadata, len(self.blocks), _Kept()
        self._ablated: str | None = None  # the weights' fingerprint, if they only lack some of the compiled writes

    @property
    def assumptions(self) -> Assumptions:
        return self.metadata.assumptions

    @property
    def causal(self) -> bool:
        """Whether it is a decoder or a Llama, which takes any number of rows up to n."""
        return self.metadata.target.causal

    @property
    def layers(self) -> int:
        return len(self.schedule) + len(self._appended())

    @property
    def device(self) -> torch.device:
        return self.schedule.device

    @property
    def heads(self) -> int:
        """The most in one layer."""
        return self._most("q")

    @property
    def neurons(self) -> int:
        """The most in one layer."""
        return self._most("w1")

    @property
    def width(self) -> int:
        return len(self.embed)

    @property
    def certificates(self) -> dict[str, Certificate]:
        """By output. Empty once the weights, the modules, the claims or the assumptions have been edited."""
        metadata, evidence = self.metadata, self.metadata.certificate
        if evidence is None or metadata.layer_norm or not structure.means_the_same(metadata, self._built_with):
            return {}
        try:
            if metadata.fingerprint_with(self._current().fingerprint) != metadata.fingerprint:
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
        x, labels, queries = batch.typed(chosen.dtype)
        values = chosen(x, labels, queries) if queries.numel() else x.new_zeros(*queries.shape[:2], len(self.readout))
        return self._named(values, batch)

    def prefixes(self, X: Any, y: Any, X_query: Any, engine: str = "auto") -> Tensor:
        """A decoder's predictions (..., t): entry i answers query i from rows 0 to i. X and X_query are (..., t, d)."""
        return self.run_prefixes(X, y, X_query, engine)[self.metadata.outputs[0].name]

    def run_prefixes(self, X: Any, y: Any, X_query: Any, engine: str = "auto") -> dict[str, Tensor]:
        """Every named output of `prefixes`."""
        batch = prefixes.paired(self.metadata, self._prepared(X, y, X_query, standardize=False))
        return self._named(prefixes.readouts(self.engine(engine), batch, self.metadata), batch)

    def _named(self, values: Tensor, batch: Batch) -> dict[str, Tensor]:
        values = values.reshape(*batch.shape, *values.shape[1:]) + 0.0  # no -0
        parts = zip(
            self.metadata.outputs, values.split([out.width for out in self.metadata.outputs], dim=-1), strict=True
        )
        return {output.name: output.shaped(part) for output, part in parts}

    @np.errstate(all="ignore")
    def check(self, X: Any, y: Any, X_query: Any) -> Check:
        """Which assumptions hold, for each query; true when all do."""
        from tfcompile.model.check import check

        return check(self.metadata, self.batch(X, y, X_query), lambda: self.run(X, y, X_query))

    def error_bound(self, X: Any, y: Any, X_query: Any) -> Array:
        """For each query (..., m), how far the prediction may be from the program's; NaN where nothing says.

        It does not say how well the program predicts. It warns if the bound rests on a hypothesis of the user's.
        """
        batch = self.batch(X, y, X_query)
        shape = (*batch.shape, batch.queries.shape[1])
        return bound.error_bound(
            self, self.certificate, shape, lambda: self.check(X, y, X_query).holds, lambda: self.run(X, y, X_query)
        )

    def weights(self) -> Weights:
        """The tensors as they are now, in NumPy. It refuses a model that they do not describe."""
        return self._current().weights()

    def engine(self, kind: str = "auto") -> AnyEngine:
        """For the tensors as they are now. "auto" is "fast" where that applies, and else "dense"."""
        if not isinstance(kind, str) or kind not in ("auto", "fast", "dense"):
            raise InputError(f"engine must be 'auto', 'fast' or 'dense', not {shown(kind)}")
        if kind == "dense":
            return self.dense_engine()
        metadata, change = self.metadata, self._change()
        unsupported = "LayerNorm" * metadata.layer_norm or "hooks" * has_hooks(self.blocks)
        if unsupported := (change and f"a model in which {change}") or unsupported:
            if kind == "fast":
                raise InputError(f"the fast engine does not run {unsupported}")
            return self.dense_engine()
        if kind == "auto" and (metadata.training is not None or metadata.circuit is None or _is_differentiated(self)):
            return self.dense_engine()
        return self._snapshot().engine(metadata.target, self.assumptions.d)

    def dense_engine(self) -> DenseEngine:
        with full_precision(self.device):
            embed, role_embed, readout = (effective(self, name) for name in ("embed", "role_embed", "readout"))
            norm = effective(self, "final_norm")
        constants = role_embed[structure.roles(self.roles, len(role_embed), self._tokens)]
        order = structure.order(self.schedule, len(self.blocks), self._built_blocks)
        at_once = has_hooks(self.blocks) or self._change() is not None
        return DenseEngine(embed, constants, self.blocks, order, readout, at_once, self.causal, norm)

    def checkpoint(self) -> files.Checkpoint:
        return files.Checkpoint(
            self.weights(), self.metadata if self.certificates else replace(self.metadata, certificate=None)
        )

    def untie(self) -> Transformer:
        """A copy in which each layer has weights of its own. It keeps its certificate."""
        return Transformer(edits.untied(self.checkpoint())).to(self.device)

    @property
    def channels(self) -> dict[str, list[int]]:
        """The channels of each value that the model stores, by name."""
        return {name: self._values.channels(name) for name in self._values.views}

    @property
    def head_groups(self) -> dict[str, list[tuple[int, int]]]:
        """The (layer, head) pairs that write each value. It is empty once the model has been edited or trained."""
        return self._values.head_groups(self.weights()) if self._is_known() else {}

    @property
    def head_names(self) -> list[tuple[str, ...]]:
        """For each layer, what each of its heads computes. It is empty once the model has been edited or trained."""
        names = self.metadata.heads
        return [names[block] for block in self.schedule.tolist()] if names and self._is_known() else []

    def circuit(self) -> nx.DiGraph:
        """The heads and MLPs on a path to the readout. An edge u → v says that v reads what u wrote."""
        from tfcompile.model import circuits

        if not self._is_known():
            raise InputError("the model was edited or trained, so nothing says what its heads and neurons write")
        return circuits.circuit(self.weights(), self.metadata, self._values)

    def small_circuit(self, edges: int) -> nx.DiGraph | None:
        """`circuit()`, or None if the model was edited or the circuit has more edges."""
        from tfcompile.model import circuits

        with contextlib.suppress(TooLarge):
            if self._is_known():
                return circuits.circuit(self.weights(), self.metadata, self._values, edges)
        return None

    def graphml(self) -> bytes | None:
        """The circuit as exports carry it, if there is one of at most 65,536 edges."""
        from tfcompile.model import circuits

        return None if (graph := self.small_circuit(limits.CARRIED)) is None else circuits.graphml(graph)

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

    def ablate(self, name: Any, layers: int | Iterable[int] | None = None, part: str = "both") -> Transformer:
        """An uncertified copy in which these layers, or all, do not write this value: by "heads", "mlp" or "both".

        In place of a value's name it takes a head, as (layer, head) or as a node of `circuit()`, or a list of those.
        """
        if isinstance(name, str) or not isinstance(name, Iterable):
            writing = self._values.writing(name, layers, part)
            edited = edits.silenced(self.checkpoint(), self._values.own_channels(name), writing, name)
        elif layers is not None or part != "both":
            raise InputError("layers and part go with a value's name, and a head has its own layer")
        else:
            edited = edits.without_nodes(self.checkpoint(), edits.nodes(name, self.weights()))
        copy = Transformer(edited).to(self.device)
        copy._ablated = edited.weights.fingerprint() if self._is_known() else None
        return copy

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a checkpoint: one file, or for a Llama a folder."""
        if self.metadata.target.llama:
            llama_folder.write(self.checkpoint(), path, self.graphml())
        else:
            files.write(self.checkpoint(), path)

    def extra_repr(self) -> str:
        return f"{self.metadata.program}: {self.layers} layers of width {self.width}"

    def _repr_html_(self) -> str:
        from tfcompile.model.display import model_html

        html = None if (certificate := self.certificate) is None else certificate._repr_html_()
        return model_html(self.metadata, self.layers, self.width, self.heads, self.neurons, html)

    def batch(self, X: Any, y: Any, X_query: Any) -> Batch:
        """The inputs, checked, standardized if the model asks for it, and on its device."""
        return self._prepared(X, y, X_query, self.metadata.standardize)

    def _prepared(self, X: Any, y: Any, X_query: Any, standardize: bool) -> Batch:
        if X_query is None:
            raise InputError("X_query must have the shape (..., m, d), not be None")
        metadata, device = self.metadata, supported(self.device)
        layout = metadata.table if metadata.columns or metadata.table.features else None
        return prepare(X, y, X_query, metadata.assumptions, standardize, device, metadata.columns, layout, self.causal)

    @property
    def _values(self) -> Values:
        from tfcompile.model.values import Values

        kept = self._kept.values
        if kept is None or kept[0] is not self.metadata or kept[1].layers != self.layers:
            kept = self._kept.values = self.metadata, Values(self.metadata, self.layers)
        return kept[1]

    @property
    def _tokens(self) -> int:
        return self.metadata.target.tokens(self.assumptions.n)

    def _is_known(self) -> bool:
        """Whether the compiler's names still say what the heads and neurons write."""
        if self.metadata.circuit is None or self._change():
            return False
        found, built = self._snapshot().fingerprint, self._built_with
        return found == self._ablated or built.fingerprint_with(found) == built.fingerprint

    def _most(self, part: str) -> int:
        blocks = map(block_within, self.blocks)
        return max((weight_of(block, part).shape[0] for block in blocks if block and part in block), default=0)

    def _appended(self) -> list[int]:
        return structure.appended(self.schedule, len(self.blocks), self._built_blocks)

    def _change(self) -> str | None:
        """Why the model is not the one that its tensors and its metadata describe."""
        if method := _TRANSFORMER.patched(self):
            return f"{method} was replaced"
        if len(self.blocks) < self._built_blocks and (self.schedule >= len(self.blocks)).any():
            return "a block that the schedule names was removed"
        if appended := self._appended():
            return f"blocks[{appended[0]}] was appended, outside the schedule"
        return structure.replaced(self.blocks, self.metadata)

    def _tensors(self) -> dict[str, Held]:
        """By the checkpoint's names. It is quicker than the state dict, which visits every hook point."""
        with full_precision(self.device), plain_tensors():
            names = "embed", "role_embed", "readout", "roles", "schedule", *["final_norm"] * self.metadata.target.llama
            tensors: dict[str, Held] = {name: effective(self, name) for name in names}
            blocks: Iterable[Any] = self.blocks
            for index, block in enumerate(blocks):
                tensors |= {f"blocks.{index}.{part}": weight_of(block, part) for part in PARTS if part in block}
        return tensors

    def _snapshot(self) -> Snapshot:
        tensors = self._tensors()
        if (snapshot := self._kept.snapshot) is None or not snapshot.matches(tensors):
            structure.order(self.schedule, len(self.blocks), self._built_blocks)
            structure.roles(self.roles, len(self.role_embed), self._tokens)
            snapshot = self._kept.snapshot = Snapshot(tensors)
        return snapshot

    def _current(self) -> Snapshot:
        if change := self._change():
            raise InputError(f"{change}, so the weights no longer describe the model", "undo that, or edit the weights")
        return self._snapshot()


_TRANSFORMER = Original(Transformer, "forward", "run", "prefixes", "run_prefixes", "engine", "dense_engine", "batch")


def _is_differentiated(module: nn.Module) -> bool:
    """Whether autograd or torch.func follows a weight, or what one is computed from. It makes no block dense."""
    own = () if unmade(module) else module._parameters.values()
    attributes = map(vars(module).get, (*PARTS, "embed", "role_embed", "readout", "final_norm"))
    tensors = (tensor for tensor in (*own, *module._buffers.values(), *attributes) if isinstance(tensor, Tensor))
    parts = (part for part in module._modules.values() if part is not None and type(part) is not nn.Identity)
    return any(map(is_followed, tensors)) or any(map(_is_differentiated, parts))


def load(path: str | os.PathLike[str]) -> Transformer:
    """Opens a checkpoint, a Llama's folder or a `torch` export. It believes an unedited model's certificate."""
    if llama_folder.is_folder(path):
        return Transformer(llama_folder.read(path))
    return Transformer(state_dicts.read(path) if files.is_archive(path) else files.read(path))


def require_model(user: str, model: Any) -> None:
    if not isinstance(model, Transformer):
        raise InputError(f"{user} needs a model, not {shown(model)}", "open a checkpoint with tfc.load")
