"""What the page shows of the model itself: measured errors, heads' weights, and the residual stream."""

from typing import Any

import numpy as np

from tfcompile.audit.report import pictures
from tfcompile.audit.verification import Audit
from tfcompile.format.sparse import Sparse, held
from tfcompile.ir.circuit import Average
from tfcompile.kernel.weights.layout import writes_by_layer

_BLOCKS, _LAYERS = 4, 14  # the most that are drawn
_WORK = 4000  # in heads of a small ReLU model, past which no errors are measured


def measured(audit: Audit) -> dict[str, Any]:
    """Running a large model would take far longer than checking it."""
    if work(audit) > _WORK:
        return {"plots": [], "sample": None}
    from tfcompile.audit.convergence import convergence  # only this needs torch

    loops, count = convergence(audit)
    plots = [
        {
            "name": loop.name,
            "measures": loop.measures,
            "uri": pictures.error_plot(loop.layers, loop.bounds, loop.errors, loop.measures),
        }
        for loop in loops
    ]
    return {"plots": plots, "sample": count}


def work(audit: Audit) -> float:
    """Roughly: of a forward pass, of making data for it, and of finding the exact fixed points."""
    weights, metadata = audit.checkpoint.weights, audit.checkpoint.metadata
    n, d = metadata.assumptions.n, metadata.assumptions.d
    heads = np.array([len(held(block).get("q", ())) for block in weights.blocks], float)
    each = 1 + n * d * (d + n * metadata.target.softmax) / 2e5
    running = float((1 + heads / 4)[weights.schedule].sum()) * each
    planning = float(heads.sum()) * 3 + sum(len(held(block).get("w1", ())) for block in weights.blocks) / 20
    return running + planning + (100 + n * d * d / 5e3) * len(audit.analysis.setting.graph.loops)


def head_pictures(audit: Audit) -> list[dict[str, str]]:
    """The first head of each of the first blocks."""
    found, names = [], audit.checkpoint.metadata.heads
    for index, block in [pair for pair in enumerate(audit.checkpoint.weights.blocks) if "q" in pair[1]][:_BLOCKS]:
        q, k, v, o = (Sparse.of(held(block)[part])[0] for part in "qkvo")
        scores = q.dense().T @ k.dense(), "qᵀk", "attending channel", "attended channel"
        values = o.dense() @ v.dense(), "o·v", "channel written", "channel read"
        label = f": {names[index][0]}" if index < len(names) and names[index] else ""
        caption = f"Block {index}, head 0 of {len(held(block)['q'])}{label}"
        found.append({"caption": caption, "uri": pictures.matrices([scores, values])})
    return found


def stream_map(audit: Audit) -> dict[str, Any]:
    """Who reads and writes each register, in each distinct layer."""
    ids, every = writes_by_layer(audit.circuit)
    first, counts = np.unique(ids, return_index=True, return_counts=True)[1:]
    first, counts = np.sort(first), counts[np.argsort(first)]
    sets = [every[kind] for kind in ids[first]]
    flags, cells = dict(audit.circuit.outside), []
    for register in audit.circuit.registers:
        row = []
        for writes in sets[:_LAYERS]:
            halves = {write.piece.attends for write in writes if write.target is register}
            masks = [flags.get(write.piece.rows) for write in writes if isinstance(write.piece, Average)]
            read = register in masks or any(register in write.touches for write in writes)
            row.append("both" if len(halves) > 1 else "heads" if True in halves else "MLP" if halves else "read" * read)
        cells.append(row)
    stride = audit.checkpoint.metadata.target.stride
    columns = [
        {"first": (int(at) + 1) * stride - 1, "count": int(count)} for at, count in zip(first, counts, strict=True)
    ]
    return {"columns": columns[:_LAYERS], "hidden": max(len(columns) - _LAYERS, 0), "cells": cells, "stride": stride}
