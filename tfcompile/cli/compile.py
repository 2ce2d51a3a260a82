from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from tfcompile.cli import options, summary
from tfcompile.cli.output import say, say_json, warn
from tfcompile.errors import InputError

_DEEP = 300  # layers from which a rewritten form is worth a word


def command(
    program: options.Program,
    output: Annotated[Path, typer.Option("-o", "--output", help="Where to write the checkpoint, or a Llama's folder.")],
    params: options.Params = None,
    like: Annotated[Path | None, typer.Option(help="A table to measure the assumptions on.")] = None,
    label: options.Label = None,
    standardize: Annotated[bool, typer.Option("--standardize", help="Scale each feature by the context rows.")] = False,
    headroom: Annotated[float, typer.Option(help="The factor that widens each measured assumption.")] = 1.25,
    d: options.D = None,
    n: options.N = None,
    k: Annotated[int | None, typer.Option("--k", help="The number of label columns.")] = None,
    x_norm: options.XNorm = None,
    y_abs: options.YAbs = None,
    spectrum: options.Spectrum = None,
    w_norm: options.WNorm = None,
    eps: Annotated[float, typer.Option(help="The tolerance, in the claim's units.")] = 1e-3,
    uncertified: Annotated[bool, typer.Option("--uncertified", help="Build it without a bound.")] = False,
    optimize: Annotated[bool, typer.Option("--optimize", help="Rewrite loops to far fewer layers.")] = False,
    dtype: Annotated[str | None, typer.Option(help="float64, the default; or float32, which a Llama has.")] = None,
    attention: Annotated[str | None, typer.Option(help="relu, the default; or softmax, which a Llama has.")] = None,
    functions: options.Functions = "mlp",
    reuse: Annotated[bool, typer.Option(help="Let values that never meet share channels.")] = True,
    json: options.Json = False,
    ignore: options.Ignore = None,
    categorical: options.Categorical = None,
    drop_missing: options.DropMissing = False,
    target: options.Target = "encoder",
    min_rows: Annotated[int, typer.Option(help="The shortest prefix that a decoder's assumptions should admit.")] = 1,
    decoys: Annotated[int, typer.Option(help="How many heads and neurons of a Llama should not reach the output.")] = 0,
    seed: Annotated[int, typer.Option(help="Decides the decoys.")] = 0,
) -> None:
    """Compile a program to a checkpoint with a certificate.

    Without --like, the assumptions default to those that Gaussian data with d = 20 and n = 40 meets.
    """
    columns = None
    if like is not None:
        from tfcompile.interop.tables.columns import Wishes, of_context
        from tfcompile.interop.tables.table import read_table

        # Before torch is loaded, so that a table that cannot be read is refused at once.
        wishes = Wishes(ignore or (), categorical or (), drop_missing)
        columns = of_context(read_table(like), label, len(label) if label else k or 1, wishes=wishes)
    elif label or ignore or categorical or drop_missing:
        given_flag = (
            "--label" if label else "--ignore" if ignore else "--categorical" if categorical else "--drop-missing"
        )
        raise InputError(f"{given_flag} speaks of the table that --like gives")

    from tfcompile.cli.like import compile_like
    from tfcompile.compiler import gaussian, pipeline, prefixes
    from tfcompile.compiler.job import Job
    from tfcompile.compiler.optimize import estimated_layers
    from tfcompile.compiler.style import Style
    from tfcompile.ir.storage import graph_of

    function = options.program(program)
    values = options.parameters(function, params)
    build = partial(pipeline.compile, params=values, eps=None if uncertified else eps, dtype=dtype, reuse=reuse)
    build = partial(build, standardize=standardize, attention=attention, functions=functions, optimize=optimize)
    build = partial(build, target=target, min_rows=min_rows, decoys=decoys, seed=seed)
    style = Style.of(dtype, attention, functions, reuse, target)
    shortest = prefixes.check_min_rows(min_rows, True) if style.causal else None
    given = options.stated(d, n, x_norm, y_abs, spectrum, w_norm) | ({} if k is None else {"k": k})
    for source in (like, Path(file) if (file := program.rpartition(":")[0]) else None):
        options.keep(source, output, style.target.spec.llama)
    if columns is not None:
        build = partial(build, assume=given, headroom=headroom)
        model = compile_like(build, function, values, columns, standardize, drop_missing)
    else:
        model = build(function, assume=gaussian.for_program(function, values, given, shortest))
    model.save(output)
    if json:
        say_json(summary.fields(model))
    else:
        say(*summary.lines(model), "", f"wrote {output}")
    graph = graph_of(model.metadata)
    aims = {loop.aim.target.loop for loop in graph.loops if loop.aim}
    for loop in (loop for loop in graph.loops if optimize and loop.endless and not loop.aim and loop not in aims):
        warn(f"no rewrite certifies in fewer layers for the loop at {graph.sources.get(loop)}")
    if model.layers > _DEEP and not (optimize or uncertified):
        layers = estimated_layers(graph, Job(model.assumptions, style), eps)
        if layers is not None and layers < 0.8 * model.layers:
            warn(f"--optimize would take about {layers:,} layers in place of {model.layers:,}")
