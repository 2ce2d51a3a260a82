"""What an export says about standardization and about the bound."""

import json

from tfcompile.model.transformer import Transformer

_STANDARDIZATION = {
    "torch": "tfc.load standardizes the features as before. The tensors alone expect standardized ones.",
    "onnx": "The graph standardizes the features by the context rows, in float64. Give it raw ones.",
    "transformer-lens": "The bridge expects features that are standardized by the context rows: mean 0, variance 1.",
}
_BOUND = {
    "torch": "tfc.load keeps it while the tensors are unedited, and tfcompile audit checks this file.",
    "onnx": "It holds for a runtime that keeps to {arithmetic}. Only the checkpoint can be audited.",
    "transformer-lens": "It holds for an unedited bridge that keeps to {arithmetic}, without weight processing. "
    "Only the checkpoint can be audited.",
}


def carried(model: Transformer) -> dict[str, str]:
    """The circuit as GraphML, if the model carries one; and in JSON, for each layer, the names of its heads."""
    graph, names = model.graphml(), model.head_names
    return ({} if graph is None else {"circuit": graph.decode()}) | {"head_names": json.dumps(names)}


def of(model: Transformer, to: str) -> dict[str, str]:
    metadata, certificate = model.metadata, model.certificate
    arithmetic = f"IEEE {model.weights().embed.dtype.name}"
    if ulps := metadata.target.exp_ulps:
        arithmetic += f" and to an exp within {ulps} units in the last place"
    arithmetic += " and to what the audit assumes of silu, exp and rsqrt" * metadata.target.llama
    return {
        "standardization": _STANDARDIZATION[to] if metadata.standardize else "Features are used as they are.",
        "bound": "The model has no certificate."
        if certificate is None
        else f"{certificate.in_full} {_BOUND[to].format(arithmetic=arithmetic)}",
        "assumptions": str(model.assumptions),
    }
