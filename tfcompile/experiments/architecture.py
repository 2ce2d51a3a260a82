"""A transformer of the compiled kind, with random weights."""

import math
from dataclasses import dataclass

import numpy as np

from tfcompile.compiler.gaussian import gaussian
from tfcompile.errors import InputError
from tfcompile.format import limits
from tfcompile.format.checkpoint import Checkpoint, Metadata, Output
from tfcompile.format.weights import DTYPES, Array, Weights
from tfcompile.ir.program import Graph
from tfcompile.ir.storage import store_graph
from tfcompile.model.transformer import Transformer


@dataclass(frozen=True)
class Architecture:
    layers: int
    width: int
    heads: int
    layer_norm: bool
    dtype: str = "float32"
    causal: bool = False

    def __post_init__(self) -> None:
        if min(self.layers, self.width, self.heads) < 1 or self.width % self.heads:
            raise InputError(
                f"a model needs layers, and a width that its heads divide; not {self.layers} layers of width "
                f"{self.width} with {self.heads} heads"
            )
        limits.within(limits.WEIGHTS, 6 * self.layers * self.width**2, "the model would have", "weights")
        if self.dtype not in DTYPES:
            raise InputError(f"dtype must be 'float32' or 'float64', not {self.dtype!r}")


def random_model(shape: Architecture, d: int, n: int, seed: int) -> Transformer:
    """What a layer adds starts small, so that a deep model without norms is stable."""
    random, width, rank = np.random.default_rng(seed), shape.width, shape.width // shape.heads

    def draw(*sizes: int, gain: float = 1.0) -> Array:
        return (random.standard_normal(sizes) * gain / math.sqrt(sizes[-1])).astype(shape.dtype)

    def block() -> dict[str, Array]:
        small = 0.5 / math.sqrt(shape.layers)
        reads = {part: draw(shape.heads, rank, width, gain=1 if part == "v" else rank**-0.25) for part in "qkv"}
        writes = {"o": draw(shape.heads, width, rank, gain=small / math.sqrt(shape.heads))}
        return reads | writes | {"w1": draw(width, width), "w2": draw(width, width, gain=small)}

    # A decoder learns a vector for each position, and an encoder one for the rows and one for the query.
    roles = np.arange(n) if shape.causal else (np.arange(n + 1) == n).astype(np.int64)
    blocks, inputs = tuple(block() for _ in range(shape.layers)), d + 1 + d * shape.causal
    constants, readout = draw(roles.max() + 1, width, gain=math.sqrt(width) / 2), draw(1, width, gain=0.1)
    constants[1:] = constants[0] if shape.causal else constants[1:]
    weights = Weights(draw(width, inputs), roles, constants, blocks, np.arange(shape.layers), readout)
    metadata = Metadata(
        attention="relu",
        program="trained",
        source="",
        params={},
        assumptions=gaussian(d, n),
        standardize=False,
        columns=None,
        outputs=(Output("prediction", 1, True),),
        channels=tuple(f"h[{i}]" for i in range(width)),
        heads=(),
        graph=store_graph(Graph(d, n, 1, (), {})),
        circuit=None,
        certificate=None,
        fingerprint="",
        layer_norm=shape.layer_norm,
        causal=shape.causal or None,
    )
    return Transformer(Checkpoint(weights, metadata))
