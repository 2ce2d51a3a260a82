from pathlib import Path
from typing import Annotated

import typer

from tfcompile.cli import options
from tfcompile.cli.data import named_models
from tfcompile.cli.output import aligned, say, say_json, warn


def command(
    checkpoints: Annotated[list[Path] | None, typer.Argument(help="Trained models to add.", metavar="MODEL...")] = None,
    output: Annotated[Path, typer.Option("-o", "--output", help="The folder for figures and tables.")] = Path(
        "results"
    ),
    d: Annotated[int, typer.Option("--d", help="The number of features; the rows scale with it.")] = 20,
    episodes: options.Episodes = 4000,
    seed: int = 0,
    device: options.Device = None,
    json: options.Json = False,
) -> None:
    """Run the paper's three comparisons with compiled models in them, and plot error against examples and depth."""
    from tfcompile.experiments import paper, results

    chosen = options.device(device)
    scores = paper.reproduce(output, named_models(checkpoints or [], chosen), chosen, d, episodes, seed, warn)
    if json:
        say_json(results.records(scores))
    else:
        say(*aligned([results.HEADER, *results.rows(scores)], indent=""), *results.notes(scores))
        say("", f"wrote figures and tables to {output}")
