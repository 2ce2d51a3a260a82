import textwrap
from pathlib import Path
from typing import Annotated

import typer

from tfcompile.cli import options
from tfcompile.cli.output import say, say_json


def command(
    model: options.Model,
    to: Annotated[str, typer.Option(help="torch, onnx, transformer-lens or coq.", metavar="FORMAT")],
    output: Annotated[Path, typer.Option("-o", "--output", help="Where to write it; for coq, a folder.")],
    json: options.Json = False,
) -> None:
    """Write a model for another tool, and say what becomes of standardization and of the bound."""
    from tfcompile.interop.exports import export
    from tfcompile.model.transformer import load

    if to != "coq":  # which is a folder, and so never the model
        options.keep(model, output)
    notes = export(load(model), output, to)
    if json:
        say_json({"format": to, "output": str(output)} | notes)
    else:
        say(*(textwrap.fill(f"{key}: {text}", 100, subsequent_indent="  ") for key, text in notes.items()))
        say(f"wrote {output}")
