"""A model as an ONNX graph, operation by operation as docs/checkpoint.md defines it. Long loops stay loops.

ONNX Runtime rewrites a graph as it loads it. It folds scalars into attributes, which are float32, so no arithmetic here
takes a scalar. It folds a swap of the last two axes into a product that some releases lack for float64, so no
transpose here is such a swap.
"""

import itertools
import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfcompile.errors import InputError
from tfcompile.format.weights import Array
from tfcompile.interop import notes
from tfcompile.interop.extras import require
from tfcompile.model.fast.replay import segments
from tfcompile.model.standardization import NOISE
from tfcompile.model.transformer import Transformer

_OPSET, _IR_VERSION = 18, 8
_INPUTS = ("X", "y", "X_query")
_LARGEST = 2**31 - 2**24  # bytes of weights that one protocol buffer holds


def to_bytes(model: Transformer) -> bytes:
    if model.metadata.target.llama:
        cause = "a Llama has no ONNX export, since its bound does not cover the runtime's fused norms and sigmoid"
        raise InputError(cause, "transformers opens its folder as it is")
    onnx = require("onnx", "exporting to ONNX")
    if (size := sum(tensor.nbytes for tensor in model.weights().named().values())) > _LARGEST:
        raise InputError(f"the weights take {size:,} bytes, and an ONNX file holds {_LARGEST:,}")
    given = [output.name for output in model.metadata.outputs]
    outputs = _output_names(given)
    proto = onnx.helper.make_model(
        _Builder(onnx, model, outputs).graph(),
        producer_name="tfcompile",
        opset_imports=[onnx.helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
    )
    names = {"channel_names": model.metadata.channels, "channels": model.channels}
    texts = {key: json.dumps(value) for key, value in names.items()} | notes.of(model, "onnx") | notes.carried(model)
    texts["outputs"] = json.dumps(dict(zip(given, outputs, strict=True)))
    onnx.helper.set_model_props(proto, {key: _storable(text) for key, text in texts.items()})
    return bytes(proto.SerializeToString())


def _storable(text: str) -> str:
    """Strings must be UTF-8, and a runtime in C ends them at a NUL."""
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")


def _output_names(given: Sequence[str]) -> list[str]:
    """Each output keeps its name if it can. Else it gets one that no input and no other output has."""
    names: list[str] = []
    for wanted in given:
        name = _storable(wanted)
        while name in ("", *_INPUTS, *names) or (name != wanted and name in given):
            name += "_output"
        names.append(name)
    return names


class _Builder:
    """Values go by name. The stream is (batch, m, tokens, width); the prefix keeps names apart from the outputs'."""

    def __init__(self, onnx: Any, model: Transformer, outputs: Sequence[str]) -> None:
        self.onnx, self.metadata, self.weights, self.outputs = onnx, model.metadata, model.weights(), outputs
        prefixes = (f"tfcompile{count or ''}/" for count in itertools.count())
        self.prefix = next(prefix for prefix in prefixes if not any(name.startswith(prefix) for name in outputs))
        self.type = onnx.helper.np_dtype_to_tensor_dtype(self.weights.embed.dtype)
        self.nodes: list[Any] = []
        self.constants: dict[str, Any] = {}
        self.names = (f"{self.prefix}{count}" for count in itertools.count())
        self.places = self.seen = self.divisor = ""  # a decoder's tokens from 0, its causal mask, and its tokens from 1

    def op(self, kind: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        output = output or next(self.names)
        self.nodes.append(self.onnx.helper.make_node(kind, inputs, [output], **attributes))
        return output

    def constant(self, name: str, array: Array) -> str:
        if (name := self.prefix + name) not in self.constants:
            self.constants[name] = self.onnx.numpy_helper.from_array(array, name)
        return name

    def whole(self, *values: int) -> str:
        return self.constant(str(values), np.array(values, np.int64))

    def number(self, value: float, dtype: Any) -> str:
        array = np.array(value, dtype)
        return self.constant(f"{array.dtype} {value}", array)

    def each_token(self, value: float) -> str:
        """A number for arithmetic. There are at least two tokens, so no optimizer takes it for a scalar."""
        return self.by_token(f"each {value}", np.full((len(self.weights.roles), 1), value, self.weights.embed.dtype))

    def by_token(self, name: str, array: Array) -> str:
        """A row for each token. A decoder takes the first ones, at run time, so it has no scalar either."""
        whole = self.constant(name, array)
        if not self.metadata.target.causal:
            return whole
        return self.op("Gather", whole, self.places, axis=0)

    def graph(self) -> Any:
        helper, assumed, double = self.onnx.helper, self.metadata.assumptions, self.onnx.TensorProto.DOUBLE
        rows: int | str = "t" if self.metadata.target.causal else assumed.n
        labels = [rows, *[assumed.k] * (assumed.k > 1)]
        shapes: list[Sequence[int | str]] = [[rows, assumed.d], labels, ["m", assumed.d]]
        h = self._embedded()
        for blocks, count in segments(self.weights.schedule):
            h = self._layers(h, blocks) if count == 1 else self._loop(h, blocks, count)
        last, row, outputs = self.op("Gather", h, self.number(-1, np.int64), axis=2), 0, list[Any]()
        for name, output in zip(self.outputs, self.metadata.outputs, strict=True):
            part, row = self.weights.readout[row : row + output.width], row + output.width
            value = self.op("MatMul", last, self.constant(f"readout {len(outputs)}", part.T))
            if output.scalar:
                self.op("Squeeze", value, self.whole(2), output=name)
            elif output.columns is None:
                self.op("Identity", value, output=name)
            else:
                by_columns = self.op("Reshape", value, self.whole(0, 0, *output.shape[::-1]))
                self.op("Transpose", by_columns, perm=[0, 1, 3, 2], output=name)
            outputs.append(helper.make_tensor_value_info(name, self.type, ["batch", "m", *output.shape]))
        inputs = [
            helper.make_tensor_value_info(name, double, ["batch", *shape])
            for name, shape in zip(_INPUTS, shapes, strict=True)
        ]
        title = _storable(self.metadata.program) or "program"
        return helper.make_graph(self.nodes, title, inputs, outputs, list(self.constants.values()))

    def _embedded(self) -> str:
        op, whole, weights, assumed = self.op, self.whole, self.weights, self.metadata.assumptions
        n, d, k = assumed.n, assumed.d, assumed.k
        x, queries = self._standardized() if self.metadata.standardize else ("X", "X_query")
        rows = op("Concat", x, "y" if k > 1 else op("Unsqueeze", "y", whole(2)), axis=2)
        rows, queries = op("Unsqueeze", rows, whole(1)), op("Unsqueeze", queries, whole(2))
        if self.metadata.target.causal:  # every token gets the query
            rows = op("Pad", rows, whole(0, 0, 0, 0, 0, 0, 0, d))
            queries = op("Pad", queries, whole(0, 0, 0, d + k, 0, 0, 0, 0))
            count = op("Gather", op("Shape", "X"), self.number(1, np.int64))
            self.places = op("Range", self.number(0, np.int64), count, self.number(1, np.int64))
            self.seen = op("GreaterOrEqual", op("Unsqueeze", self.places, whole(1)), self.places)
            self.divisor = self.by_token("positions", np.arange(1, n + 1, dtype=weights.embed.dtype)[:, None])
        else:
            rows, queries = (
                op("Pad", rows, whole(0, 0, 0, 0, 0, 0, 1, 0)),
                op("Pad", queries, whole(0, 0, n, 0, 0, 0, 0, k)),
            )
        h = op("MatMul", op("Cast", op("Add", rows, queries), to=self.type), self.constant("embed", weights.embed.T))
        return op("Add", h, self.by_token("roles", weights.role_embed[weights.roles]))

    def _standardized(self) -> tuple[str, str]:
        """As `model.standardization` does it for float64."""
        op, rows, zero, one = self.op, self.whole(1), self.number(0, np.float64), self.number(1, np.float64)
        origin = op("Slice", "X", self.whole(0), rows, rows)
        low, high = op("ReduceMin", "X", rows), op("ReduceMax", "X", rows)
        fractions = {part: op("Abs", op("Sub", part, op("Round", part))) for part in ("X", origin, "X_query")}
        feature = self._differ(low, high, op("ReduceMax", fractions["X"], rows))
        apart = self._differ(origin, "X_query", op("Max", fractions[origin], fractions["X_query"]))
        x = op("Where", feature, op("Sub", "X", origin), zero)
        queries = op("Where", op("Or", feature, apart), op("Sub", "X_query", origin), zero)
        mean = op("ReduceMean", x, rows)
        x, queries = (op("Sub", part, mean) for part in (x, queries))
        varies = op("Greater", peak := op("ReduceMax", op("Abs", x), rows), zero)
        scaled = op("Div", x, unit := op("Where", varies, peak, one))
        scale = op("Mul", unit, op("Sqrt", op("Where", varies, op("ReduceMean", op("Mul", scaled, scaled), rows), one)))
        return op("Div", x, scale), op("Div", queries, scale)

    def _differ(self, a: str, b: str, fraction: str) -> str:
        """By more than rounding. `fraction` is 0 where all the values are whole."""
        op, spacing = self.op, float(np.finfo(np.float64).eps)
        zero, exact, noise = (self.number(value, np.float64) for value in (0, 2 / spacing, NOISE * spacing))
        size = op("Max", op("Abs", a), op("Abs", b))
        rounded = op("Or", op("Greater", fraction, zero), op("Greater", size, exact))
        spread = op("Div", op("Abs", op("Sub", a, b)), size)  # NaN for two zeros, which is greater than nothing
        return op("Greater", spread, op("Where", rounded, noise, zero))

    def _loop(self, h: str, blocks: list[int], count: int) -> str:
        helper, kinds, outer, self.nodes = self.onnx.helper, self.onnx.TensorProto, self.nodes, []
        step, going, state = itertools.islice(self.names, 3)
        results = self.op("Identity", going), self.op("Identity", self._layers(state, blocks))
        inputs = zip((step, going, state), (kinds.INT64, kinds.BOOL, self.type), ([], [], [None] * 4), strict=True)
        outputs = zip(results, (kinds.BOOL, self.type), ([], [None] * 4), strict=True)
        ends = ([helper.make_tensor_value_info(*value) for value in values] for values in (inputs, outputs))
        body, self.nodes = helper.make_graph(self.nodes, "step", *ends), outer
        return self.op("Loop", self.number(count, np.int64), self.number(True, np.bool_), h, body=body)

    def _layers(self, h: str, blocks: list[int]) -> str:
        op = self.op
        for index in blocks:
            block = self.weights.blocks[index]
            stored = {part: np.concatenate(block[part]) if part == "k" else block[part] for part in block}
            w = {part: self.constant(f"blocks.{index}.{part}", stored[part].swapaxes(-1, -2)) for part in block}
            if "q" in block:
                each = op("Unsqueeze", h, self.whole(2))
                q, v = (op("MatMul", each, w[part]) for part in "qv")
                # The keys are (batch, m, tokens, heads, r). Einsum would do, but can kill the process on no queries.
                k = op("Reshape", op("MatMul", h, w["k"]), self.whole(0, 0, 0, *block["k"].shape[:2]))
                scores = op("MatMul", q, op("Transpose", k, perm=[0, 1, 3, 4, 2]))
                if self.metadata.target.softmax:
                    pattern = op("Softmax", scores, axis=-1)
                elif self.metadata.target.causal:
                    scores = op("Where", self.seen, scores, self.number(0, self.weights.embed.dtype))
                    pattern = op("Div", op("Relu", scores), self.divisor)
                else:
                    pattern = op("Div", op("Relu", scores), self.each_token(len(self.weights.roles)))
                added = op("MatMul", op("MatMul", pattern, v), w["o"])
                h = self._normed(op("Add", h, op("ReduceSum", added, self.whole(2), keepdims=0)))
            if "w1" in block:
                h = self._normed(op("Add", h, op("MatMul", op("Relu", op("MatMul", h, w["w1"])), w["w2"])))
        return h

    def _normed(self, h: str) -> str:
        if not self.metadata.layer_norm:
            return h
        op, last = self.op, self.whole(-1)
        h = op("Sub", h, op("ReduceMean", h, last))
        return op("Div", h, op("Sqrt", op("Add", op("ReduceMean", op("Mul", h, h), last), self.each_token(1e-5))))
