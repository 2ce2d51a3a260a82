"""Arguments that several commands share."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tfcompile.cli.literals import literal
from tfcompile.errors import Error, InputError, ProgramError
from tfcompile.format.files import file_to_write, first_bytes
from tfcompile.language import programs

if TYPE_CHECKING:
    import torch


def _readable(path: Path) -> Path:
    """Before the names of other files are derived from it."""
    if not os.path.isdir(path) or not _is_llama(path):
        first_bytes(path, 0)
    return path


def _is_llama(path: Path) -> bool:
    from tfcompile.format.llama_folder import is_folder  # only a folder needs NumPy this early

    return is_folder(path)


Program = Annotated[str, typer.Argument(help="A shipped program's name, or file.py:function.", metavar="PROGRAM")]
Model = Annotated[Path, typer.Argument(help="A checkpoint, or a Llama's folder.", metavar="MODEL", callback=_readable)]
Params = Annotated[
    list[str] | None, typer.Option("-p", "--param", help="A parameter of the program: -p lam=0.1, -p P=P.npy.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Label = Annotated[list[str] | None, typer.Option(help="The label's column, by default the last; repeat it for more.")]
Ignore = Annotated[list[str] | None, typer.Option(help="A column to leave out; repeat it for more.")]
Categorical = Annotated[list[str] | None, typer.Option(help="A column whose values are levels; repeat it for more.")]
DropMissing = Annotated[bool, typer.Option("--drop-missing", help="Leave out context rows that have a missing cell.")]
Device = Annotated[str | None, typer.Option(help="Where the model runs; by default the GPU, if there is one.")]
Dtype = Annotated[str, typer.Option(help="float64 or float32.")]
Functions = Annotated[str, typer.Option(help="Where sums of ReLUs go: mlp, or heads for one layer a step.")]
Target = Annotated[str, typer.Option(help="encoder; or decoder or llama, which are causal and take up to n rows.")]
D = Annotated[int | None, typer.Option("--d", help="The number of features.")]
N = Annotated[int | None, typer.Option("--n", help="The number of context rows.")]
XNorm = Annotated[float | None, typer.Option(help="Bounds the norm of every row's features.")]
YAbs = Annotated[float | None, typer.Option(help="Bounds the magnitude of every label.")]
WNorm = Annotated[float | None, typer.Option(help="Bounds the norm of each minimizer.")]
Episodes = Annotated[int, typer.Option(help="How many episodes to draw.")]
TASKS = "linear, noisy:SIGMA, sparse, classification, mixed_noise or mixed_tasks."
Spectrum = Annotated[
    tuple[float, float] | None, typer.Option(metavar="LOW HIGH", help="Bounds each fit's eigenvalues.")
]


def program(name: str) -> Callable[..., Any]:
    file, _, function = name.rpartition(":")
    if name in programs.names():
        return programs.shipped(name)
    if not file.endswith(".py"):
        known = ", ".join(programs.names())
        raise InputError(f"there is no program {name!r}", f"give file.py:function, or one of {known}")
    found: Callable[..., Any] | None = getattr(_run_file(Path(file)), function, None)
    if not callable(found):
        raise InputError(f"{file} defines no function {function!r}")
    return found


def _run_file(path: Path) -> Any:
    from tfcompile.language.tracing import origin

    spec = importlib.util.spec_from_file_location(f"_program_{path.stem}", path)
    first_bytes(path, 0)
    if spec is None or spec.loader is None:
        raise InputError(f"cannot read {path} as a Python file")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.resolve().parent))  # so that it can import the programs beside it
    try:
        spec.loader.exec_module(module)
    except SyntaxError as error:
        raise ProgramError(
            f"{path.name}:{error.lineno}  {(error.text or '').strip()}\n  SyntaxError: {error.msg}"
        ) from None
    except Exception as error:
        cause = error.cause if isinstance(error, Error) else f"{type(error).__name__}: {error}"
        raise ProgramError(cause, source=origin(error)) from None
    return module


def parameters(function: Callable[..., Any], given: list[str] | None) -> dict[str, Any]:
    known, found = inspect.signature(function).parameters, {}
    for entry in given or ():
        name, equals, text = (part.strip() for part in entry.partition("="))
        if not (name and equals and text):
            raise InputError(f"a parameter is written name=value, not {entry!r}")
        if text.lower().endswith(".npy"):
            found[name] = _array(Path(text))
            continue
        values = tuple(literal(part.strip(), name) for part in text.removesuffix(",").split(","))
        several = "," in text or (name in known and isinstance(known[name].default, tuple | list))
        found[name] = values if several else values[0]
    return found


def _array(path: Path) -> Any:
    import numpy as np

    try:
        array = np.load(path, allow_pickle=False)
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"cannot read {path} as a NumPy array: {getattr(error, 'strerror', None) or error}") from None
    if not isinstance(array, np.ndarray) or array.dtype.kind not in "biuf" or not np.isfinite(array).all():
        raise InputError(f"{path} must hold one array of finite real numbers")
    return array.item() if array.ndim == 0 else array


def device(name: str | None) -> torch.device:
    import torch

    try:
        chosen = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.zeros(1, dtype=torch.float64, device=chosen).cpu()
    except Exception as error:  # torch signals a missing backend in many ways
        raise InputError(f"the device {name!r} is not available: {''.join(str(error).splitlines()[:1])}") from None
    return chosen


def stated(d: Any, n: Any, x_norm: Any, y_abs: Any, spectrum: Any, w_norm: Any) -> dict[str, Any]:
    """The assumptions that were given as options."""
    given = {"d": d, "n": n, "x_norm": x_norm, "y_abs": y_abs, "spectrum": spectrum, "w_norm": w_norm}
    return {name: value for name, value in given.items() if value is not None}


def keep(source: Path | None, output: Path, folder: bool = False) -> None:
    """Refuses, before the work, an output that cannot be written or that is this input. `folder` is for a Llama."""
    inputs = [] if source is None else [source]
    if folder or any(map(os.path.isdir, inputs)):
        from tfcompile.format.llama_folder import FILES, to_write

        inputs += [given / name for given in inputs for name in FILES]
    exists = (to_write(output) if folder else file_to_write(output)).exists()
    if exists and any(os.path.exists(given) and output.samefile(given) for given in inputs):
        raise InputError(f"-o {output} would overwrite an input")
