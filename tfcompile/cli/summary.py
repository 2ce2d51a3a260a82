"""A model's sizes and certificate, as `compile` and `inspect` print them."""

from __future__ import annotations

import textwrap
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from tfcompile.cli.output import aligned

if TYPE_CHECKING:
    from tfcompile.model.transformer import Transformer


def fields(model: Transformer) -> dict[str, Any]:
    certificate, metadata = model.certificate, model.metadata
    return {
        "program": metadata.program,
        "params": metadata.params,
        "layers": model.layers,
        "heads": model.heads,
        "width": model.width,
        "neurons": model.neurons,
        "dtype": model.weights().embed.dtype.name,
        "attention": metadata.attention,
        "causal": model.causal,
        "target": metadata.target.kind,
        "standardize": metadata.standardize,
        "assumptions": metadata.assumptions.to_json(),
        "claim": certificate and certificate.claim,
        "statement": certificate and certificate.statement,
        "bound": certificate and certificate.value,
        "hypotheses": certificate and list(certificate.hypotheses),
        "formula": certificate and str(certificate.formula),
        "substitutions": certificate and {symbol.name: symbol.value for symbol in certificate.stored.symbols},
        "budget": certificate and asdict(certificate.budget),
    }


def lines(model: Transformer) -> list[str]:
    found, certificate = fields(model), model.certificate
    text = [
        f"{found['program']}({', '.join(f'{name}={value}' for name, value in found['params'].items())})",
        "layers {layers:,}, heads {heads:,}, neurons {neurons:,}, width {width:,}, {dtype}, {attention}".format(**found)
        + ", causal" * model.causal
        + ", Llama" * model.metadata.target.llama,
        f"assumes {model.assumptions}" + ", of standardized features" * found["standardize"],
        "",
    ]
    if certificate is None:
        if (training := model.metadata.training) is not None:
            text[-1:-1] = [f"trained on {training.get('task')} for {training.get('steps')} steps"]
        edited = model.metadata.certificate is not None
        return [*text, "No certificate" + ": it was edited after it was certified" * edited + "."]
    text += [*textwrap.wrap(f"{certificate.in_full} This does not say how well the program predicts.", 100), ""]
    if certificate.stored.by_residual:
        return [*text, f"bound: computed for each query  (claim: {certificate.claim})"]
    return [
        *text,
        f"bound = {certificate.formula}",
        f"      = {certificate.value:.6g}  (claim: {certificate.claim})",
        *aligned([(s.name, f"{s.value:.6g}", s.about) for s in certificate.stored.symbols]),
    ]
