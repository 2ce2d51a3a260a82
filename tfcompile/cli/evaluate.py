from pathlib import Path
from typing import Annotated

import typer

from tfcompile.cli import options
from tfcompile.cli.data import named_models
from tfcompile.cli.output import aligned, say, say_json
from tfcompile.errors import InputError


def command(
    checkpoints: Annotated[list[Path] | None, typer.Argument(help="Any checkpoints.", metavar="MODEL...")] = None,
    task: Annotated[list[str] | None, typer.Option(help=f"{options.TASKS} Repeat it for more.")] = None,
    baseline: Annotated[
        list[str] | None,
        typer.Option(help="Such as ridge:0.1 or bayes; repeat it. By default those that suit; or none."),
    ] = None,
    d: options.D = None,
    n: Annotated[list[int] | None, typer.Option("--n", help="Context rows; repeat it for a curve.")] = None,
    episodes: options.Episodes = 2000,
    seed: int = 0,
    plot: Annotated[Path | None, typer.Option("-o", "--plot", help="Where to write a .png, .svg or .pdf.")] = None,
    device: options.Device = None,
    json: options.Json = False,
) -> None:
    """Compare checkpoints and classical estimators on the same episodes.

    Each checkpoint runs at its own number of rows, and the baselines at all of those and at each --n. A decoder
    runs at each --n that it takes, or else at lengths from 1 to its longest. The ± is one standard error, and
    `inside` is the share of episodes that meet a certificate's assumptions.
    """
    from tfcompile.experiments import baselines, evaluation, figures, results, tasks

    if plot is not None:
        figures.ending_of(plot)
        for path in (None, *(checkpoints or ())):
            options.keep(path, plot)
    models = named_models(checkpoints or [], options.device(device))
    width = next((model.assumptions.d for _, model in models), 20) if d is None else d
    own_counts = (rows for _, model in models if not (n and model.causal) for rows in evaluation.lengths(model))
    counts, scores = sorted({*(n or ()), *own_counts}), []
    for name, model in models:
        if not any(evaluation.takes_rows(model, rows) for rows in counts):
            raise InputError(f"{name} takes at most {model.assumptions.n} rows, and each --n is more")
    if not models and baseline == ["none"]:
        raise InputError("there is nothing to evaluate", "give a checkpoint or a baseline")
    for text in task or ["linear"]:
        usual = tasks.task(text, width, counts[0] if len(counts) == 1 else None)
        names = (
            baselines.usual(usual, curve=len(counts) > 1)
            if baseline is None
            else [name for name in baseline if name != "none"]
        )
        for rows in counts or [usual.n]:
            own = {name: model for name, model in models if evaluation.takes_rows(model, rows)}
            suited = [name for name in names if baseline or rows >= 5 or name not in ("holdout", "cv")]
            scores += evaluation.evaluate(usual.with_rows(rows), own, suited, episodes, seed)
    if json:
        say_json(results.records(scores))
    else:
        say(*aligned([results.HEADER, *results.rows(scores)], indent=""), *results.notes(scores))
    if plot is not None:
        figures.save(figures.of_scores(scores), plot)
