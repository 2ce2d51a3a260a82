"""Typeset summaries for notebooks. They are MathML, so they need no script."""

from collections.abc import Iterable, Sequence
from html import escape

import sympy
from sympy import Expr

from tfcompile.format.certificate import Claim
from tfcompile.format.checkpoint import Metadata
from tfcompile.ir.typeset import mathml


def _table(rows: Iterable[Sequence[str]]) -> str:
    cells = ("".join(f'<td style="text-align:left;padding:2px 10px">{cell}</td>' for cell in row) for row in rows)
    return "<table>" + "".join(f"<tr>{row}</tr>" for row in cells) + "</table>"


def certificate_html(claim: Claim, statement: str, formula: Expr) -> str:
    symbols = ((mathml(sympy.Symbol(s.name)), f"{s.value:.4g}", escape(s.about)) for s in claim.symbols)
    return (
        f"<div><p>{escape(statement)} This does not say how well the program predicts.</p>"
        f"<p>{mathml(formula)} = {claim.bound:.4g} (claim: {escape(claim.claim)})</p>"
        f"<details><summary>symbols</summary>{_table(symbols)}</details></div>"
    )


def model_html(metadata: Metadata, layers: int, width: int, heads: int, neurons: int, certificate: str | None) -> str:
    """`certificate` is HTML already."""
    call = f"{metadata.program}({', '.join(f'{name}={value}' for name, value in metadata.params.items())})"
    rows = [
        (
            "size",
            f"{layers:,} layers of width {width:,}, with {metadata.attention} attention"
            + ", causal" * metadata.target.causal,
        ),
        ("most in a layer", f"{heads:,} heads, {neurons:,} neurons"),
        ("assumes", f"{metadata.assumptions}" + ", of standardized features" * metadata.standardize),
        ("outputs", ", ".join(output.name for output in metadata.outputs)),
    ]
    bound = certificate or "<p>No certificate.</p>"
    return f"<div><b>{escape(call)}</b>{_table((name, escape(text)) for name, text in rows)}{bound}</div>"
