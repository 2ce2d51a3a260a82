import math
import os
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from tfcompile.cli import options
from tfcompile.cli.output import say, say_json
from tfcompile.errors import InputError
from tfcompile.format.targets import KINDS, is_causal, is_llama

Count = Annotated[int | None, typer.Option(help="In place of the setting's.")]


def command(
    output: Annotated[Path, typer.Option("-o", "--output", help="Where to write the checkpoint.")],
    task: Annotated[str, typer.Option(help=options.TASKS)] = "mixed_noise",
    setting: Annotated[str, typer.Option(help="small, for two CPU cores; or paper, for a GPU.")] = "small",
    start: Annotated[Path | None, typer.Option("--from", help="A checkpoint to start from; else random.")] = None,
    d: options.D = None,
    n: options.N = None,
    layers: Count = None,
    width: Count = None,
    heads: Count = None,
    layer_norm: Annotated[bool | None, typer.Option(help="Normalize after each attention and each MLP.")] = None,
    dtype: Annotated[str | None, typer.Option(help="float32 or float64.")] = None,
    steps: Count = None,
    batch: Annotated[int | None, typer.Option(help="Episodes a step, over all processes.")] = None,
    lr: Annotated[float | None, typer.Option(help="The learning rate.")] = None,
    seed: int = 0,
    save_every: Annotated[int, typer.Option(help="Steps between saves, from which a killed run goes on.")] = 200,
    device: options.Device = None,
    json: options.Json = False,
    target: Annotated[str | None, typer.Option(help="encoder; or decoder, which learns at every position.")] = None,
) -> None:
    """Train a transformer of the compiled kind on a task. The result has no certificate.

    The loss goes to OUTPUT.log.csv. After a kill, the same command goes on from OUTPUT.state. For several GPUs or
    machines, start it with torchrun: torchrun --nproc-per-node 4 -m -- tfcompile train ...
    """
    from tfcompile.compiler.style import one_of
    from tfcompile.experiments import tasks, training
    from tfcompile.experiments.architecture import random_model
    from tfcompile.model.transformer import load

    if setting not in training.SETTINGS:
        raise InputError(f"there is no setting {setting!r}; they are {' and '.join(training.SETTINGS)}")
    chosen, shape = (
        training.SETTINGS[setting],
        _given(layers=layers, width=width, heads=heads, layer_norm=layer_norm, dtype=dtype),
    )
    one_of("target", "encoder" if target is None else target, KINDS)
    regime = replace(chosen.regime, **_given(steps=steps, batch=batch, rate=lr, seed=seed))
    if start is None and is_llama(target):
        raise InputError("a Llama is trained from compiled weights", "give one with --from")
    if start is None:
        on = tasks.task(task, chosen.d if d is None else d, chosen.n if n is None else n)
        model = random_model(
            replace(chosen.architecture, **shape, causal=is_causal(target or "encoder")), on.d, on.n, seed
        )
    elif shape:
        raise InputError(f"--{min(shape).replace('_', '-')} is for random weights, and --from gives a model")
    else:
        model = load(start).untie()
        for ending in ("", ".log.csv", ".state"):
            options.keep(start, Path(f"{output}{ending}"), model.metadata.target.llama and not ending)
        if target not in (None, model.metadata.target.kind):
            raise InputError(f"{start} is no {target}, and training does not change that", "leave --target out")
        on = tasks.task(task, model.assumptions.d if d is None else d, model.assumptions.n if n is None else n)
        regime = replace(regime, rate=training.SETTINGS["paper"].regime.rate if lr is None else lr)
    training.train(model, on, regime, output, options.device(device), save_every)
    if os.environ.get("RANK", "0") == "0":
        log = output.with_name(output.name + ".log.csv")
        last = [float(line.partition(",")[2]) for line in log.read_text().splitlines()[1:][-100:]]
        loss = sum(last) / len(last)
        if json:
            finite = loss if math.isfinite(loss) else None
            say_json({"steps": regime.steps, "loss": finite, "model": str(output), "log": str(log)})
        else:
            say(f"the mean loss of the last {len(last)} steps is {loss:.4g}", f"wrote {output} and {log}")


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
