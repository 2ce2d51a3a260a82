from pathlib import Path
from typing import Annotated, Any

import typer

from tfcompile.cli import options, summary
from tfcompile.cli.data import context, opened
from tfcompile.cli.output import aligned, say, say_json

_LISTED = 2_000  # edges, up to which the circuit is listed


def command(
    model: options.Model,
    like: Annotated[
        Path | None, typer.Option(help="A table on which to compare each value with the program's.")
    ] = None,
    label: options.Label = None,
    json: options.Json = False,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", help="Where to write the circuit: .graphml, .svg, .png or .pdf.")
    ] = None,
) -> None:
    """Show a model's layers, heads, channels and circuit, by name and source line.

    With --like, also run it on that table, with its first row as the query, beside the interpreter.
    """
    from tfcompile.audit.comparison import compare
    from tfcompile.interop import drawing
    from tfcompile.ir import outline
    from tfcompile.ir.naming import ExactNaming
    from tfcompile.ir.printer import Printer
    from tfcompile.ir.storage import circuit_of, graph_of
    from tfcompile.model.transformer import load

    if output is not None:
        drawing.ending_of(output)
        options.keep(model, output)
    loaded = load(model)
    if output is not None:
        drawing.write(loaded.circuit(), output)
    if loaded.metadata.circuit is None and like is None:  # it has no named parts
        say_json(summary.fields(loaded)) if json else say(*summary.lines(loaded))
        return
    compared = []
    if like is not None:
        from tfcompile.interop.tables.columns import Wishes

        X, y, _ = context(loaded, opened(like), label, Wishes())
        compared = compare(loaded, X, y, X[0])
    graph = graph_of(loaded.metadata)
    circuit = circuit_of(loaded.metadata, graph)
    naming, layers = ExactNaming(graph), outline.layers(circuit, graph, loaded.metadata.target.stride)
    heads = loaded.metadata.heads if loaded.head_names else ()  # nothing says what an edited model's heads do
    if json:
        names: dict[str, Any] = {"channels": loaded.metadata.channels, "head_names": heads}
        names |= {"values": [row.to_json() for row in compared]} if like else {}
        names |= {"graph": Printer(graph).listing(), "listing": naming.listing(), "names": naming.glossary()}
        say_json(summary.fields(loaded) | names | {"schedule": [row._asdict() for row in layers]})
        return
    say(*summary.lines(loaded), "", "program", *(f"  {line}" for line in naming.listing()))
    say("", "names in the certificate and in probes", *aligned(list(naming.glossary().items())), "", "channels")
    say(*aligned(outline.channels(circuit, loaded.metadata.channels)), "", "layers", *aligned(layers))
    say("", "heads", *aligned(outline.heads(heads)))
    if (flow := loaded.small_circuit(_LISTED)) is not None:
        say("", "circuit", *aligned([("part", "reads", "written by"), *drawing.rows(flow)]))
    if like is not None:
        rows = [
            (str(row.layer), row.name, row.step, f"{row.size:.3g}", f"{row.error:.3g}", row.source) for row in compared
        ]
        say("", "values", *aligned([("layers run", "value", "step", "size", "error", "source"), *rows]))
    if output is not None:
        say("", f"wrote {output}")
